"""torch's build from 2.14, on the tiny project with a real nvcc 12."""

import copy
import json
import re
import shutil
import zipfile

import pytest
from official import official_wheel
from pipeline.upstream import TINY

from torchkiln.model.options import Options
from torchkiln.planning.resolver import resolve
from torchkiln.stages.patch import check_source_limits
from torchkiln.toolchains.gcc import provide_gcc
from torchkiln.toolchains.python import provide_python
from torchkiln.util.errors import Refused

pytestmark = pytest.mark.real_tools

RECIPE = """
extends = "maxwell-volta-2.16"
cudnn = "none"
blas = "none"
only = "torch"
toolchain.cuda_providers = ["installed"]

[projects.torch]
source.folder = "{tree}"
features = ["cuda"]
env.USE_NCCL = "0"
"""
PYPROJECT = """
[build-system]
requires = ["scikit-build-core>=1.0"]
build-backend = "scikit_build_core.build"

[project]
name = "torch"
version = "2.16.0+cu126"

[tool.scikit-build]
wheel.install-dir = "torch"
cmake.define.USE_CUDA = { env = "USE_CUDA" }
"""


@pytest.fixture
def new_kiln(kiln, cuda12, tmp_path):
    plan = resolve(Options(recipe="maxwell-volta-2.16"))
    for tool in (provide_gcc(plan.gcc).root, provide_python(plan.python).parents[1]):
        if not (kiln.home / "toolchains" / tool.name).exists():
            (kiln.home / "toolchains" / tool.name).symlink_to(tool)

    tree = shutil.copytree(TINY / "torch", tmp_path / "torch")
    shutil.copytree(TINY / "numbers", tree / "third_party/numbers")
    shutil.copytree(TINY / "factor", tree / "third_party/numbers/factor")
    (tree / "setup.py").unlink()
    (tree / "pyproject.toml").write_text(PYPROJECT)
    (tree / "torch/version.py").write_text("__version__ = '2.16.0+cu126'\ncuda = '12.6'\n")
    for name in ("one", "two"):
        (tree / f"csrc/{name}.cpp").write_text(f"int {name}() {{ return 1; }}\n")
    with (tree / "CMakeLists.txt").open("a") as file:
        file.write("target_sources(c10 PRIVATE csrc/one.cpp csrc/two.cpp)\n")
    other = copy.copy(kiln)
    other.recipe, other.wheelhouse, other.tree = tmp_path / "new.toml", tmp_path / "wheelhouse", tree
    other.recipe.write_text(RECIPE.format(tree=tree))
    other.env = kiln.env | {"CUDA_HOME": str(cuda12)}
    yield other
    for build in kiln.home.glob("builds/torch-2.16*"):
        shutil.rmtree(build)


def test_it_builds_in_unity_groups_resumes_and_uses_the_cache(new_kiln):
    kiln, late = new_kiln, new_kiln.tree / "csrc/one.cpp"
    good = late.read_text()
    late.write_text("#error planted\n")
    kiln.invoke("build", status=1)
    late.write_text(good)
    assert "nvcc 12.6" in kiln.invoke("build")
    assert ".unity.cpp.o" in kiln.last_log()
    report = json.loads(kiln.run([*kiln.program, "verify", kiln.wheelhouse, "--gpu", "GTX 1080", "--json"]))
    code = {each["path"]: each["sass"] for each in report["wheels"][0]["libraries"]}
    assert code["torch/lib/libtorch_cuda.so"] == ["5.0", "5.2", "6.0", "6.1", "7.0"]

    late.write_text(f"{good}int three;\n")
    kiln.invoke("wheel")
    assert kiln.last_log().count("] Building ") == 1

    (tree,) = kiln.home.glob("builds/torch-2.16*")
    shutil.rmtree(tree / "torch/build")
    (tree / "stamps/wheel-torch-for-3.12.json").unlink()
    kiln.invoke("wheel")
    assert "] Building " in kiln.last_log()
    assert re.search(r"^Cache misses +0$", kiln.last_log(), re.MULTILINE)


def test_a_source_that_needs_a_newer_cuda_is_refused_before_it_compiles(tmp_path):
    with zipfile.ZipFile(official_wheel("2.1.2")) as wheel:
        (tmp_path / "cmake/public").mkdir(parents=True)
        cmake = wheel.read("torch/share/cmake/Caffe2/public/cuda.cmake")
        (tmp_path / "cmake/public/cuda.cmake").write_bytes(cmake)
    check_source_limits(resolve(Options(cuda="11.4")), tmp_path, "9.5.0")
    with pytest.raises(Refused, match=r"needs CUDA 11\.0 or newer"):
        check_source_limits(resolve(Options(cuda="10.2", torch="1.10")), tmp_path, "7.5.0")
