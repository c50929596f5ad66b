"""`--bundle pypi`, on NVIDIA's real packages."""

import subprocess
import sys
import zipfile

import pytest
from verification.samples import make_wheel

from torchkiln.fetching.cache import accessing
from torchkiln.model.options import Options
from torchkiln.model.workspace import Workspace
from torchkiln.planning.resolver import resolve
from torchkiln.stages.support.nvidia_packages import check_nvidia_packages
from torchkiln.toolchains.python_packages import nvidia_wheels
from torchkiln.util.errors import Failed, Refused
from torchkiln.wheels.linux_repair import Repair
from torchkiln.wheels.packing import pack

pytestmark = pytest.mark.real_tools
RUNTIME, NVJPEG = "nvidia-cuda-runtime-cu11==11.8.89", "nvidia-nvjpeg-cu11==11.9.0.86"


@pytest.fixture(scope="module")
def plan():
    whole = resolve(Options(recipe="kepler-2.6", only="torch", bundle="pypi"))
    assert {RUNTIME, NVJPEG, "nvidia-cudnn-cu11==8.7.0.84", "nvidia-nccl-cu11==2.21.5"} < set(
        whole.nvidia_packages
    )
    return whole.model_copy(update={"nvidia_packages": (RUNTIME, NVJPEG)})  # the two small ones


@pytest.fixture
def repair(plan, toolchain, workshop, tmp_path):
    def needing(library):
        wheel = make_wheel(
            tmp_path, {"torch/lib/libc10.so": workshop.plain(library)}, tag="py3-none-linux_x86_64"
        )
        folders, tree = [toolchain.cuda / "lib64"], tmp_path / "tree"
        job = Repair(plan.platform_tag, False, "11.2", folders, [], None, tmp_path, None, nvidia_wheels(plan))
        assert job.run(wheel, tree, "torch/lib") == []
        pack(tree, wheel)
        return wheel

    return needing


def test_pip_brings_just_the_packages_that_the_wheel_loads_and_it_finds_them(repair, tmp_path):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site]
    subprocess.run([*pip, repair("libcudart.so.11.0")], check=True)
    assert [path.parent.name for path in site.glob("nvidia/*/lib")] == ["cuda_runtime"]
    found = subprocess.check_output(["ldd", site / "torch/lib/libc10.so"], text=True)
    assert f"libcudart.so.11.0 => {site}/torch/lib/../../nvidia/cuda_runtime/lib/" in found


def test_a_second_python_does_not_download_them_again(plan):
    first = nvidia_wheels(plan)
    with accessing(offline=True):
        assert nvidia_wheels(plan.model_copy(update={"python": "3.13"})) == first


def test_a_library_that_no_package_holds_is_not_left_out_silently(repair):
    with pytest.raises(Failed, match=r"libcurand\.so\.10, which none"):
        repair("libcurand.so.10")


def test_a_package_without_code_for_an_architecture_is_refused(plan, tmp_path):
    check_nvidia_packages(Workspace(plan, tmp_path))
    with pytest.raises(Refused, match=r"libnvjpeg.so.11 has no code for 3\.0"):
        check_nvidia_packages(Workspace(plan.model_copy(update={"archs": ("3.0",)}), tmp_path))


def test_cudnns_bare_name_for_nvrtc_leads_to_the_package(plan, toolchain, cudnn, workshop, tmp_path):
    """cuDNN's real package is too large for a test, so this one has only the real NVRTC."""
    names = [path.name for path in (*(cudnn / "lib").iterdir(), *toolchain.cuda.glob("lib64/libcublas*"))]
    files = {f"nvidia/lib/{name}": workshop.plain() for name in names}
    files |= {
        f"nvidia/lib/{path.name}": path.read_bytes()
        for path in toolchain.cuda.glob("lib64/libnvrtc*.so.11.2")
    }
    package, site = make_wheel(tmp_path, files, "nvidia-1"), tmp_path / "site"
    wheel = make_wheel(
        tmp_path, {"torch/lib/libtorch_cuda.so": workshop.plain("libcudnn.so.8")}, tag="py3-none-linux_x86_64"
    )
    folders = [cudnn / "lib", toolchain.cuda / "lib64"]
    job = Repair(
        plan.platform_tag,
        False,
        "11.2",
        folders,
        [],
        None,
        tmp_path,
        None,
        {"nvidia==1": package},
        toolchain.gcc / "bin/gcc",
    )
    job.run(wheel, site, "torch/lib")
    zipfile.ZipFile(package).extractall(site)
    program = """if True:
        import ctypes
        ctypes.CDLL("torch/lib/libtorch_cuda.so")
        major, minor = ctypes.c_int(), ctypes.c_int()
        ctypes.CDLL("libnvrtc.so").nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        print(major.value, minor.value)"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=site, text=True) == "11 2\n"
