"""What will fail does so at the start, and an optional part never costs the build."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from loopback import file_server
from pipeline.upstream import TINY

from torchkiln.model.options import Options
from torchkiln.model.workspace import Tool, Tools, Workspace
from torchkiln.planning.patches import read_patch
from torchkiln.planning.resolver import resolve
from torchkiln.platforms import platform_for
from torchkiln.stages.support.compile_order import (
    GENERATED,
    ORDERED_MANIFEST,
    wheel_objects,
    write_ordered_manifest,
)
from torchkiln.util.errors import Failed
from torchkiln.util.stamps import Stamp
from torchkiln.wheels.linux_repair import check_torch_loads

pytestmark = pytest.mark.real_tools

CHAIN = """
cmake_minimum_required(VERSION 3.20)
project(Chain C)
file(GLOB early early/*.c)
file(GLOB late late/*.c)
add_library(early SHARED ${early} made.h)
add_executable(generator generator.c z.c)
add_custom_command(OUTPUT made.h COMMAND touch made.h DEPENDS generator)
add_library(late SHARED ${late} "late/a kernel.cu" late/z.cu)
set_source_files_properties("late/a kernel.cu" late/z.cu PROPERTIES LANGUAGE C)
target_link_libraries(late early)
add_library(unused EXCLUDE_FROM_ALL unused.c)
"""
OPTIONAL = """
if(NOT "$ENV{USE_KINETO}" STREQUAL "0")
  add_subdirectory(third_party/kineto)
endif()
"""


@pytest.fixture
def pinned_tools(kepler_plan, tmp_path):
    """The order is that of the ninja that builds get."""
    pins = [pin for pin in kepler_plan.toolchain.build_requirements if pin.startswith(("cmake=", "ninja="))]
    install = ["install", "--quiet", "--no-compile", "--target", tmp_path / "tools", *pins]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return [tmp_path / "tools" / name / "data/bin" for name in ("cmake", "ninja")]


def test_one_object_of_each_target_and_the_patched_ones_come_first(pinned_tools, tmp_path):
    for target in ("early", "late"):
        (tmp_path / target).mkdir()
        for number in range(20):
            (tmp_path / target / f"{target}{number}.c").write_text(f"int {target}{number};\n")
    (tmp_path / "generator.c").write_text("int main() { return 0; }\n")
    (tmp_path / "z.c").touch()
    for name in ("a kernel.cu", "z.cu"):
        (tmp_path / "late" / name).touch()
    (tmp_path / "unused.c").write_text("#error\n")
    (tmp_path / "CMakeLists.txt").write_text(CHAIN)
    (tmp_path / "a.patch").write_text("--- a/late/late13.c\n+++ b/late/late13.c\n@@ -1 +1 @@\n-a\n+b\n")
    env = os.environ | {"PATH": os.pathsep.join([*map(str, pinned_tools), os.environ["PATH"]])}
    subprocess.run(["cmake", "-GNinja", "-S.", "-Bbuild"], cwd=tmp_path, env=env, check=True)
    build, patch = tmp_path / "build", read_patch(tmp_path / "a.patch", "a").patch
    write_ordered_manifest(build, env, [patch], wheel_objects(build, env))

    def made(*arguments):
        printed = subprocess.check_output(["ninja", "-j1", *arguments], cwd=build, env=env, text=True)
        return re.findall(r"(?m)^\[.*[/ ]([\w.]+?)(?:\.o)?$", printed)

    generated = {"generator.c", "z.c", "generator", "made.h"}
    assert set(made("-f", ORDERED_MANIFEST, "-n", GENERATED)) == generated
    order = made("-f", ORDERED_MANIFEST, "all")
    assert set(order[:8]) == generated | {"early9.c", "late13.c", "late9.c", "z.cu"}
    assert order[8] == "a_kernel.cu"
    assert order.index("libearly.so") < order.index("late0.c")
    assert made() == []


def test_a_part_that_fails_names_its_flag_and_the_rerun_keeps_the_rest(kiln, tmp_path):
    tree = shutil.copytree(TINY / "torch", tmp_path / "torch")
    shutil.copytree(TINY / "numbers", tree / "third_party/numbers")
    shutil.copytree(TINY / "factor", tree / "third_party/numbers/factor")
    (tree / "third_party/kineto").mkdir()
    (tree / "third_party/kineto/CMakeLists.txt").write_text("add_library(kineto a.c z.c)\n")
    (tree / "third_party/kineto/a.c").write_text("#error planted\n")
    (tree / "third_party/kineto/z.c").write_text("int z;\n")
    with (tree / "CMakeLists.txt").open("a") as file:
        file.write(OPTIONAL)
    kiln.set_recipe(torch='env.USE_KINETO = "1"')
    flags = ["--only", "torch", "--source", f"torch={tree}"]
    screen = kiln.invoke("wheel", *flags, status=1)
    assert "--without kineto" in screen and "Keep torchkiln's build folder" in screen
    kiln.invoke("wheel", *flags, "--without", "kineto")
    assert "Building CUDA object" not in kiln.last_log()


def test_a_download_for_an_optional_part_does_not_hold_up_torch(kiln, tmp_path):
    (tmp_path / "audio/third_party/sox").mkdir(parents=True)
    (tmp_path / "audio/setup.py").touch()
    with file_server(tmp_path / "audio") as url:
        declaration = f"FetchContent_Declare(sox_src URL {url}/sox.tar.bz2 URL_HASH SHA256={'0' * 64})"
        (tmp_path / "audio/third_party/sox/CMakeLists.txt").write_text(declaration)
        kiln.set_recipe()
        flags = ["--only", "torch,torchaudio", "--source", f"torchaudio={tmp_path / 'audio'}"]
        printed = kiln.invoke("wheel", *flags, status=1)
    assert printed.index("tried again in its turn") < printed.index("==> wheel torch for")
    assert "--without sox" in printed[printed.index("==> wheel torch for") :]


@pytest.mark.parametrize("name", ["libtorch.so", "libtorch_cuda.so"])
def test_a_torch_that_aborts_as_it_loads_is_refused(tmp_path, capsys, name):
    library = tmp_path / "tree/torch/lib" / name
    library.parent.mkdir(parents=True)

    def check(call):
        source = f"void abort(), absent(); __attribute__((constructor)) void start() {{ {call}; }}"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True
        )
        check_torch_loads(tmp_path / "tree", [])
        return capsys.readouterr().err

    assert check("") == ""
    assert "skipped" in check("absent()")  # this machine may lack a library that the user's has
    with pytest.raises(Failed, match="crashes as it loads"):
        check("abort()")


def test_torchvision_cannot_see_the_machines_ffmpeg(toolchain, tmp_path):
    space = Workspace(resolve(Options(recipe="kepler-1.13")), tmp_path)
    (space.packages / "bin").mkdir(parents=True)
    for name in ("ffmpeg", "neighbour"):
        shutil.copy("/bin/true", space.packages / "bin" / name)
    gcc, cuda = (Tool(root, "9.5.0", "") for root in (toolchain.gcc, toolchain.cuda))
    tools = Tools(toolchain.python, gcc, cuda, None, Stamp(inputs="", facts={}))
    path = platform_for(space.plan).extension_environment(space, tools, space.plan.projects[1])["PATH"]
    assert (shutil.which("ffmpeg", path=path), bool(shutil.which("neighbour", path=path))) == (None, True)
