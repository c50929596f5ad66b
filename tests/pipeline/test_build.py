"""The tiny project through every stage, with git and NVIDIA's layout on loopback and a real nvcc 11.2."""

import hashlib
import json
import re
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
from pipeline.upstream import TINY

from torchkiln.diagnosis import diagnose_log

pytestmark = pytest.mark.real_tools

STRAY_SETTINGS = {
    "CC": "/bin/false",
    "CXX": "/bin/false",
    "CXXFLAGS": "-DUSE_DOUBLING",
    "USE_CUDA": "0",
    "USE_DOUBLING": "1",
    "CMAKE_GENERATOR": "Unix Makefiles",
    "TORCH_CUDA_ARCH_LIST": "8.6",
    "TORCHVISION_USE_PNG": "0",
    "DEPLOY_TOKEN": "a-secret-of-the-shell",
}


@pytest.fixture(scope="module")
def built(kiln, tmp_path_factory):
    kiln.set_recipe()
    kiln.forget_compiled_work()
    screen = kiln.invoke("build", env=STRAY_SETTINGS)
    site = tmp_path_factory.mktemp("site")
    for project in ("torch", "torchvision"):
        zipfile.ZipFile(kiln.wheel(project)).extractall(site)
    return SimpleNamespace(screen=screen, site=site, log=max((kiln.home / "logs").iterdir()))


def output(*command):
    return subprocess.check_output(command, text=True)


def test_the_wheels_have_the_planned_names(kiln, built):
    assert sorted(path.name for path in kiln.wheelhouse.glob("*.whl")) == [
        "torch-1.13.1+cu112-cp38-cp38-manylinux_2_27_x86_64.whl",
        "torchvision-0.14.1+cu112-cp38-cp38-manylinux_2_27_x86_64.whl",
    ]
    assert f"invoke install {kiln.wheelhouse} --into torch-env" in built.screen


def test_they_install_into_a_new_venv(kiln, built, tmp_path):
    screen = kiln.run([*kiln.program, "install", kiln.wheelhouse, "--into", tmp_path / "venv"])
    assert "Its pip keeps these wheels" in screen
    frozen = kiln.run([tmp_path / "venv/bin/python", "-m", "pip", "list", "--format=freeze"])
    assert {"torch==1.13.1+cu112", "torchvision==0.14.1+cu112"} <= set(frozen.split())


def test_smoke_passes_in_a_fresh_venv_despite_the_stray_settings(kiln, built, tmp_path):
    flags = [kiln.wheelhouse, "--checks", TINY / "checks.py", "--reports", tmp_path]
    screen = kiln.run([sys.executable, "-m", "nox", "-s", "smoke", "--", *flags])
    assert re.search(r"nvrtc_finds_its_builtins.*passed|passed.*nvrtc_finds_its_builtins", screen)


def test_torchvisions_sources_are_merged_and_none_is_lost(built):
    assert re.findall(
        r" -c \S*/(\w+[.\w]*\.cpp) ", built.log.read_text().partition("wheel torchvision")[2]
    ) == ["ops.unity.cpp"]
    exported = output("nm", "-D", "--defined-only", *built.site.glob("torchvision/_C*")).split()
    assert {"scaled_area", "volume"} <= set(exported)


def test_cuobjdump_finds_only_the_planned_architecture(built, toolchain):
    for library in (built.site / "torch/lib/libtorch_cuda.so", *built.site.glob("torchvision/_C*")):
        assert set(re.findall(r"sm_\d+", output(toolchain.cuda / "bin/cuobjdump", "-lelf", library))) == {
            "sm_35"
        }


def test_nvidia_libraries_keep_their_names_and_the_driver_stays_out(built):
    assert {path.name for path in (built.site / "torch/lib").iterdir()} == {
        *("libc10.so", "libtorch_cuda.so", "libcaffe2_nvrtc.so", "libtorch_driver.so"),
        *("libcudart.so.11.0", "libnvrtc.so.11.2", "libnvrtc-builtins.so.11.2"),
    }
    assert "libcuda.so.1" in output("readelf", "-d", built.site / "torch/lib/libtorch_driver.so")


def test_vision_bundles_its_own_libraries_and_none_of_torch(built):
    assert sorted(path.name.split("-")[0] for path in (built.site / "torchvision.libs").iterdir()) == [
        "libjpeg",
        "libpng16",
    ]


def test_no_binary_has_a_build_path_or_an_executable_stack(kiln, built):
    binaries = [path for path in built.site.rglob("*.so*") if path.is_file()]
    assert len(binaries) == 12
    for binary in binaries:
        headers = output("readelf", "--wide", "--dynamic", "--program-headers", binary)
        (search_path,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", headers)
        assert all(folder.startswith("$ORIGIN") for folder in search_path.split(":")), binary
        assert re.search(r"GNU_STACK.* RW  ", headers), binary
    assert str(kiln.home).encode() not in (built.site / "torch/lib/libc10.so").read_bytes()


def test_the_record_says_how_the_wheel_was_made(kiln, built, github):
    wheel = kiln.wheel("torchvision")
    record = json.loads(wheel.with_name(f"{wheel.name}.json").read_text())
    assert record["sha256"] == hashlib.sha256(wheel.read_bytes()).hexdigest()
    assert record["sources"]["."] == f"{github.url}/vision at {github.commits['vision']}"
    assert record["sources"]["libpng"].startswith("libpng1.6_1.6.48.orig.tar.gz")
    assert record["sources"]["torch"].startswith(kiln.wheel("torch").name)
    assert record["tools"]["cuda"] == "nvcc 11.2.152, from nvidia"
    assert (record["tools"]["gcc"], record["tools"]["cmake"]) == ("9.5.0", "3.26.4")
    assert "TORCHVISION_USE_FFMPEG" in record["features_off"]
    assert record["plan"]["archs"] == ["3.5"]


def test_the_log_holds_the_compilers_output_and_gives_no_diagnosis(built):
    assert "Building CUDA object" in built.log.read_text()
    assert "Building CUDA object" not in built.screen
    assert not diagnose_log(built.log)


def test_the_repaired_torch_is_loaded(built):
    assert "==> repair torch" in built.screen
    assert "skipped" not in built.screen


def test_a_second_run_does_nothing(kiln, built):
    before = kiln.wheel("torch").stat().st_mtime_ns
    stages = re.findall(r"==> (.*)", kiln.invoke("build"))
    assert [stage for stage in stages if not stage.endswith("up to date")] == ["deps"]
    assert len(stages) == 14
    assert kiln.wheel("torch").stat().st_mtime_ns == before


def test_only_vision_builds_against_a_given_torch_wheel(kiln, built, tmp_path):
    screen = kiln.invoke("build", "--only", "torchvision", "--torch-wheel", kiln.wheel("torch"))
    assert "wheel torch for" not in screen
    assert f"invoke install {kiln.wheelhouse} --set {kiln.wheel('torchvision').name} --into" in screen
