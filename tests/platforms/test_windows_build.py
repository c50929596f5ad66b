"""The whole pipeline under Wine, from a bundle, with spaces in every path."""

import email
import json
import re
import zipfile
from types import SimpleNamespace

import pytest
from platforms.foreign import install_wheels
from platforms.nvidia_for_windows import CUDNN_PARTS
from platforms.windows_project import HOME, fetch, write_project
from platforms.wine import STUDIO_2019

pytestmark = pytest.mark.real_tools

FLAKE = "kernels.cu(9): error C2993: 'T': illegal type for non-type template parameter '__formal'\n"
DEVELOPER_PROMPT = {
    "CL": "/Od",
    "VCToolsVersion": "14.44.35207",
    "VSLANG": "1031",
    "CMAKE_GENERATOR": "NMake Makefiles",
}
TRUSTING = {"TORCHKILN_TRUST_LOCAL_ACCOUNTS": "1"}
USE_THEM = """
import sys
sys.path.insert(0, sys.argv[1])
import torch._C, torchvision._C, torchvision.image, torchaudio.lib.libtorchaudio as audio
print(sys.version[:3])
for module in (torch._C, torchvision._C, torchvision.image, audio):
    print(module.value())
"""
# One c10.dll counts all three users.
RESULTS = [
    "3.8",
    "user 1, cudaErrorMemoryAllocation, nvrtc 0, zlib 1.3.1, nvtx 7",
    "user 2",
    "png 77, Bogus message code %d, nvjpeg 7",
    "user 3",
]


@pytest.fixture(scope="module")
def built(windows, toolchain, tmp_path_factory):
    recipe = write_project(windows.drive / "my project", toolchain)
    fetch(windows, recipe, windows.drive / "a bundle", tmp_path_factory.mktemp("fetching"), toolchain)

    def build(wheelhouse, *flags, **env):
        places = ["--recipe", recipe, "--from", windows.drive / "a bundle", "--wheelhouse", wheelhouse]
        return windows.torchkiln("build", *places, "--ignore-disk", *flags, home=HOME, **env)

    calls = windows.drive / STUDIO_2019 / "VC/Auxiliary/Build/calls.txt"
    calls.unlink(missing_ok=True)
    windows.faults.append(FLAKE)
    wheelhouse = windows.drive / "my wheels"
    printed = build(wheelhouse, **DEVELOPER_PROMPT, **TRUSTING)
    home = windows.drive / HOME[3:].replace("\\", "/")
    log = max((home / "logs").iterdir()).read_text()
    return SimpleNamespace(
        again=build, wheelhouse=wheelhouse, printed=printed, home=home, log=log, vcvars=calls.read_text()
    )


def wheel_of(wheelhouse, project):
    (path,) = wheelhouse.glob(f"{project}-*.whl")
    return path


def dlls_in(wheelhouse, project):
    with zipfile.ZipFile(wheel_of(wheelhouse, project)) as archive:
        return {re.sub(r"-\w{32}", "-HASH", name) for name in archive.namelist() if name.endswith(".dll")}


def use(windows, built, wheelhouse, **keywords):
    site = wheelhouse / "site"
    if not site.exists():
        install_wheels(["--no-deps", *wheelhouse.glob("*.whl")], "win_amd64", "3.8", site)
    python = built.home / "toolchains/python-3.8/python.exe"
    return windows.run(python, "-c", USE_THEM, site, **keywords).splitlines()


def test_the_three_wheels_work_together_in_python_38_with_no_toolkit_at_hand(windows, built):
    assert use(windows, built, built.wheelhouse) == RESULTS


def test_dlls_that_are_loaded_by_name_keep_it_and_torchs_are_not_copied_again(built):
    own = ["c10.dll", "torch_cuda.dll", "zlibwapi.dll"]
    nvidia = [
        "cudart64_110.dll",
        "cudnn64_8.dll",
        "nvToolsExt64_1.dll",
        "nvrtc64_112_0.dll",
        "nvrtc-builtins64_118.dll",
    ]
    in_lib = {f"torch/lib/{name}" for name in (*own, *nvidia, *CUDNN_PARTS)}
    assert dlls_in(built.wheelhouse, "torch") == in_lib | {"torch.libs/libiomp5md.dll"}
    assert dlls_in(built.wheelhouse, "torchvision") == {
        "torchvision.libs/jpeg8-HASH.dll",
        "torchvision.libs/libpng16-HASH.dll",
        "torchvision/nvjpeg64_11.dll",
    }
    assert dlls_in(built.wheelhouse, "torchaudio") == set()


def test_the_plans_toolset_is_loaded_once_and_a_developer_prompt_has_no_say(built):
    assert built.vcvars.splitlines() == ["x64 -vcvars_ver=14.29.30133"]
    assert "Language 1033, SDK 1, toolset 14.29.30133, CL ''" in built.log


def test_a_random_failure_of_nvcc_is_tried_again_and_compilers_go_through_the_cache(built):
    assert built.printed.count("trying again") == 1
    assert re.search(r"Cache misses +[1-9]", built.log)


def test_the_metadata_holds_added_dependencies_and_the_record_names_windows_tools(built):
    wheel = wheel_of(built.wheelhouse, "torchaudio")
    with zipfile.ZipFile(wheel) as archive:
        metadata = email.message_from_bytes(archive.read("torchaudio-2.1.2+cu118.dist-info/METADATA"))
    assert "soundfile" in metadata.get_all("Requires-Dist")
    tools = json.loads(wheel.with_name(f"{wheel.name}.json").read_bytes())["tools"]
    assert (tools["msvc"], tools["ninja"], "delvewheel" in tools) == ("14.29.30133", "1.11.1.1", True)


def test_the_install_command_is_quoted_for_windows(built):
    assert r'invoke install "C:\my wheels" --into torch-env' in built.printed


def test_verify_on_windows_finds_the_gpu_code(windows, built):
    report = json.loads(windows.torchkiln("verify", built.wheelhouse, "--gpu", "5.0", "--json"))
    code = {library["path"]: library["sass"] for wheel in report["wheels"] for library in wheel["libraries"]}
    assert (report["ok"], code["torch/lib/torch_cuda.dll"]) == (True, ["5.0"])


@pytest.fixture(scope="module")
def second(windows, built):
    """One more build for two tests, since each takes minutes: by default, and with `--bundle none`."""
    wheelhouse = windows.drive / "slim wheels"
    printed = built.again(wheelhouse, "--bundle", "none").replace("\r", "")
    log = max((built.home / "logs").iterdir()).read_text()
    return SimpleNamespace(wheelhouse=wheelhouse, printed=printed, log=log)


def test_by_default_no_sccache_listens(second):
    assert "wheel torch for 3.8\n" in second.printed
    assert not re.search(r"sccache|Cache misses", second.log)


def test_bundle_none_leaves_only_nvidias_dlls(windows, built, second):
    slim = second.wheelhouse
    assert "libs: up to date" in second.printed
    in_lib = {f"torch/lib/{name}" for name in ("c10.dll", "torch_cuda.dll", "zlibwapi.dll")}
    assert dlls_in(slim, "torch") == in_lib | {"torch.libs/libiomp5md.dll"}
    record = json.loads(next(slim.glob("torchvision-*.json")).read_bytes())
    assert record["left_to_machine"] == ["nvjpeg64_11.dll"]
    machine = {
        "CUDA_PATH_V11_8": rf"{HOME}\toolchains\cuda-11.8.0-nvidia",
        "NVTOOLSEXT_PATH": r"C:\Program Files\NVIDIA Corporation\NvToolsExt",
        "WINEPATH": rf"C:\Program Files\NVIDIA\CUDNN\v8.7\bin;{HOME}\toolchains\cuda-11.8.0-nvidia\bin;"
        r"C:\Program Files\NVIDIA Corporation\NvToolsExt\bin\x64",
    }
    assert use(windows, built, slim, env=machine) == RESULTS
