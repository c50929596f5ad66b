"""Bills of materials from the real toolchains' packages. tests/pipeline checks those of whole builds."""

import shutil
import zipfile

import pytest
from publishing import made
from publishing.cyclonedx_check import checked_components

from torchkiln.model.record import Origin
from torchkiln.model.workspace import Tool, Tools, Workspace
from torchkiln.stages.sbom.document import add_bill_of_materials, revision
from torchkiln.stages.sbom.libraries import copy_licences
from torchkiln.stages.sbom.packages import packages_in
from torchkiln.util.locations import home
from torchkiln.util.stamps import ensure_cached

ADDED = ["libcublas.so.11", "libcudnn_ops_infer.so.8", "libgomp-0123abcd.so.1.0.0", "libstray-0123abcd.so.1"]


@pytest.fixture
def tools(toolchain, cudnn):
    return Tools(
        toolchain.python,
        Tool(toolchain.gcc, "9", ""),
        Tool(toolchain.cuda, "nvcc 11.2.152", ""),
        Tool(cudnn, "", ""),
        None,
    )


def describe(folder, plan, tools):
    space, tree = Workspace(plan, folder / "build"), folder / "tree"
    files = {tree / "torch/lib" / name: name for name in [*ADDED, "libc10.so"]}
    files[tree / "torch-1.dist-info/sboms/auditwheel.cdx.json"] = str(folder)
    for name in ("fmt", "miniz"):
        files[space.pristine(plan.projects[0]) / "third_party" / name / "LICENSE.txt"] = (
            f"The terms of {name}"
        )
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    with zipfile.ZipFile(folder / "unrepaired.whl", "w") as wheel:
        wheel.writestr("torch/lib/libc10.so", "")
    add_bill_of_materials(tree, folder / "unrepaired.whl", space, tools, plan.projects[0])
    return tree


def contents(tree):
    return {path.relative_to(tree): path.read_bytes() for path in tree.rglob("*") if path.is_file()}


@pytest.mark.real_tools
def test_each_library_has_its_packages_own_terms(tmp_path, kepler_plan, tools, capsys):
    found = checked_components(describe(tmp_path, kepler_plan, tools), "torch")
    assert {name: files for name, (files, _) in found.items() if files} == {
        "cuda-toolkit": ["libcublas.so.11"],
        "cudnn": ["libcudnn_ops_infer.so.8"],
        "libgomp": ["libgomp-0123abcd.so.1.0.0"],
        "libstray.so.1": ["libstray-0123abcd.so.1"],
    }
    assert "Attachment A" in found["cuda-toolkit"][1]
    assert "cuDNN SUPPLEMENT" in found["cudnn"][1]
    assert "GCC RUNTIME LIBRARY EXCEPTION" in found["libgomp"][1]
    assert "Version 3, 29 June 2007" in found["libgomp"][1]
    assert (found["fmt"][1], found["miniz"][1]) == ("The terms of fmt", "The terms of miniz")
    assert "no licence text was found for libstray.so.1" in capsys.readouterr().err


@pytest.mark.real_tools
def test_another_folder_and_cleaned_downloads_give_the_same_bytes(tmp_path, kepler_plan, tools, monkeypatch):
    first = describe(tmp_path / "one", kepler_plan, tools)
    copy_licences(Workspace(kepler_plan, tmp_path), tools)
    shutil.copytree(home() / "licences", tmp_path / "home/licences")
    monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path / "home"))
    assert contents(describe(tmp_path / "two", kepler_plan, tools)) == contents(first)


def test_a_toolkit_that_is_not_condas_does_not_make_each_run_check_condas_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path / "home"))
    ensure_cached(tmp_path / "cuda", "inputs", lambda folder: {"nvcc": "11.2.152"})
    assert packages_in(tmp_path / "cuda") == []
    assert not (home() / "conda").exists()


def test_windows_dlls_are_traced_to_nvidias_folders_and_the_venv(tmp_path, monkeypatch):
    plan = made.plan(recipe="windows-gt710")
    space, tree = Workspace(plan, tmp_path), tmp_path / "tree"
    dlls = ["cublas64_11.dll", "cudnn64_8.dll", "libiomp5md.dll", "nvToolsExt64_1.dll"]
    files = {tree / "torch/lib" / name: name for name in [*dlls, "c10.dll"]} | {
        tree / "torch-1.dist-info/WHEEL": ""
    }
    places = [
        "cuda/bin/cublas64_11.dll",
        "cuda/EULA.txt",
        "cudnn/bin/cudnn64_8.dll",
        "nvtx/bin/x64/nvToolsExt64_1.dll",
    ]
    files |= {tmp_path / name: name for name in [*places, "mine/bin/cudnn64_8.dll", "mine/LICENSE"]}
    for name, held in (("intel-openmp", "bin/libiomp5md.dll"), ("mkl-static", "lib/mkl_core.lib")):
        info = space.venv / f"Lib/site-packages/{name.replace('-', '_')}-2024.dist-info"
        files[space.venv / "Library" / held] = ""
        files[info / "RECORD"] = f"../../Library/{held},,\n{info.name}/METADATA,,\n"
        files |= {
            info / "METADATA": f"Name: {name}\nVersion: 2024\n",
            info / "LICENSE.txt": f"{name}'s terms",
        }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    with zipfile.ZipFile(tmp_path / "unrepaired.whl", "w") as wheel:
        wheel.writestr("torch/lib/c10.dll", "")
    monkeypatch.setenv("CUDNN_ROOT", str(tmp_path / "mine"))
    msvc, cuda, cudnn, nvtx = (
        Tool(tmp_path / name, "11.0", "") for name in ("msvc", "cuda", "cudnn", "nvtx")
    )
    tools = Tools(None, msvc, cuda, cudnn, None, nvtx)
    add_bill_of_materials(tree, tmp_path / "unrepaired.whl", space, tools, plan.projects[0])
    assert checked_components(tree, "torch") == {
        "cuda-toolkit": (["cublas64_11.dll", "nvToolsExt64_1.dll"], "cuda/EULA.txt"),
        "cudnn": (["cudnn64_8.dll"], "mine/LICENSE"),
        "intel-openmp": (["libiomp5md.dll"], "intel-openmp's terms"),
        "mkl-static": ([], "mkl-static's terms"),
    }


def test_a_sources_mirror_or_folder_is_not_named():
    assert revision(Origin(place="https://mirror.example/torch", commit="a" * 40)) == f"commit {'a' * 40}"
    assert revision(Origin(place="the folder /home/someone/torch")) == "a local source"
