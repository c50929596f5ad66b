"""What a change, a fault or a kill makes the pipeline do again."""

import json
import re
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_tools

PATCH = """\
Why: A test.

--- a/third_party/numbers/factor/factor.h
+++ b/third_party/numbers/factor/factor.h
@@ -1 +1 @@
-#define FACTOR {old}
+#define FACTOR {new}
"""

CMAKE_PATCH = """\
Why: A test.

--- a/CMakeLists.txt
+++ b/CMakeLists.txt
@@ -1,2 +1,3 @@
 cmake_minimum_required(VERSION 3.19)
+{line}
 project(Torch C CXX)
"""


@pytest.fixture
def tiny(kiln):
    kiln.set_recipe()
    yield kiln
    kiln.set_recipe()


def scaled_five(kiln, folder):
    zipfile.ZipFile(kiln.wheel("torch")).extractall(folder)
    program = "import torch; print(torch.c10.scaled(5))"
    return int(subprocess.check_output([sys.executable, "-c", program], cwd=folder))


def compiled(kiln):
    return sorted(re.findall(r"Building \w+ object \S+/(\S+)\.o", kiln.last_log()))


def write_patch(kiln, name, text):
    (kiln.folder / name).write_text(text)
    return name


# Those with torchvision come first: after `--only torch`, zlib and libpng are built again.
def test_objects_outlast_a_package_that_comes_or_goes_but_not_its_next_version(tiny):
    tiny.invoke("wheel")
    tiny.invoke("wheel", "--only", "torch")
    assert compiled(tiny) == []
    tiny.invoke("wheel")
    assert "libjpeg-turbo" in tiny.last_log()
    assert not {"c10.cpp", "numbers.c", "add.cu"} & set(compiled(tiny))

    stamp = max(tiny.home.glob("builds/*/stamps/configure-torch.json"), key=lambda path: path.stat().st_mtime)
    stamp.write_text(re.sub(r'("(conda:libjpeg-turbo|inputs)":")', r"\g<1>0.", stamp.read_text()))
    stamp.with_name("wheel-torch-for-3.8.json").unlink()
    tiny.invoke("wheel")
    assert {"c10.cpp", "numbers.c", "add.cu"} <= set(compiled(tiny))


def test_a_dropped_png_stops_the_build_before_compiling(tiny):
    tiny.set_recipe(vision='env = { TORCHVISION_USE_PNG = "0" }')
    assert "torchvision was configured without png" in tiny.invoke("build", status=1)
    assert "csrc/image.c" not in tiny.last_log()


def test_a_new_flag_gets_past_the_cmake_cache_and_the_old_wheel_is_kept(tiny, tmp_path):
    tiny.invoke("build", "--only", "torch")
    old = tiny.wheel("torch").read_bytes()
    tiny.set_recipe(torch='env = { USE_DOUBLING = "1" }')
    screen = tiny.invoke("build", "--only", "torch")
    assert scaled_five(tiny, tmp_path) == 30
    assert compiled(tiny) == ["c10.cpp", "numbers.c"]
    assert "clone torch: up to date" in screen
    assert old in [path.read_bytes() for path in tiny.wheelhouse.glob("replaced/*/torch-*.whl")]


def test_patches_apply_in_order_and_recompile_only_what_they_touch(tiny, tmp_path):
    tiny.invoke("build", "--only", "torch")
    first = write_patch(tiny, "first.patch", PATCH.format(old=3, new=4))
    second = write_patch(tiny, "second.patch", PATCH.format(old=4, new=7).replace("\n", "\r\n"))
    tiny.set_recipe(torch=f"patches = {[first, second]}")
    tiny.invoke("build", "--only", "torch")
    assert scaled_five(tiny, tmp_path / "patched") == 35
    assert compiled(tiny) == ["numbers.c"]

    tiny.set_recipe()
    tiny.invoke("build", "--only", "torch")
    assert scaled_five(tiny, tmp_path / "plain") == 15


def test_one_bad_patch_leaves_the_tree_as_it_was(tiny):
    tiny.invoke("patch", "--only", "torch")
    good = write_patch(tiny, "good.patch", PATCH.format(old=3, new=4))
    bad = write_patch(tiny, "bad.patch", PATCH.format(old=99, new=5))
    tiny.set_recipe(torch=f"patches = {[good, bad]}")
    screen = tiny.invoke("patch", "--only", "torch", status=1)
    assert re.search(r"bad\.patch does not apply.*factor\.h", screen)
    for header in tiny.home.glob("builds/*/torch/third_party/numbers/factor/factor.h"):
        assert header.read_text() == "#define FACTOR 3\n"


def test_a_dropped_cuda_stops_the_build_before_compiling(tiny):
    tiny.set_recipe(torch='env = { CUDACXX = "/bin/false" }')
    for _ in range(2):  # the failed configuration must not count as done
        assert "torch was configured without cuda" in tiny.invoke("build", "--only", "torch", status=1)
        assert compiled(tiny) == []


def test_a_compiler_error_ends_with_its_diagnosis(tiny):
    broken = write_patch(tiny, "broken.patch", PATCH.format(old=3, new="undeclared_name"))
    tiny.set_recipe(torch=f"patches = {[broken]}")
    screen = tiny.invoke("build", "--only", "torch", status=1)
    assert "undeclared_name" in screen
    assert "Traceback" not in screen
    assert screen.rstrip().endswith(str(max((tiny.home / "logs").iterdir())))


def test_a_killed_compiler_halves_the_jobs(tiny, tmp_path):
    # At its limit of processor time the kernel kills a compiler just as it does for lack of memory.
    script = tmp_path / "greedy.sh"
    script.write_text(
        "test $MAX_JOBS = 1 || (ulimit -t 1; yes 'int f();' | head -n 5000000 | g++ -xc++ -fsyntax-only -)"
    )
    greedy = CMAKE_PATCH.format(line=f"add_custom_target(greedy ALL sh {script})")
    tiny.set_recipe(torch=f"patches = {[write_patch(tiny, 'greedy.patch', greedy)]}")
    screen = tiny.invoke("wheel", "--only", "torch", "--jobs", "4")
    assert re.findall(r"compiling with (\d) job", screen) == ["4", "2", "1"]


def test_a_wheel_without_code_for_the_plan_stays_out_of_the_wheelhouse(tiny):
    before = {path: path.stat().st_mtime_ns for path in tiny.wheelhouse.glob("*.whl")}
    wrong = CMAKE_PATCH.format(line='set(ENV{TORCH_CUDA_ARCH_LIST} "5.0")')
    tiny.set_recipe(torch=f"patches = {[write_patch(tiny, 'wrong.patch', wrong)]}")
    screen = tiny.invoke("build", "--only", "torch", status=1)
    kept = re.search(r"kept out of the wheelhouse, in (\S+)\.", screen)[1]
    assert "libtorch_cuda.so" in screen
    assert list(Path(kept).glob("*.whl"))
    assert {path: path.stat().st_mtime_ns for path in tiny.wheelhouse.glob("*.whl")} == before


def test_bundle_none_leaves_cudnn_and_its_parts_to_the_machine(tiny, tmp_path):
    flags = ["--only", "torch", "--cudnn", "8.7.0"]
    tiny.invoke("wheel", *flags)
    assert "wheel torch for 3.8: up to date" in tiny.invoke("build", *flags, "--bundle", "none")
    wheel = tiny.wheelhouse / "torch-1.13.1+cu112-cp38-cp38-linux_x86_64.whl"
    record = wheel.with_name(f"{wheel.name}.json")
    left, names = json.loads(record.read_text())["left_to_machine"], zipfile.ZipFile(wheel).namelist()
    wheel.unlink()
    record.unlink()
    parts = {f"libcudnn_{part}_{use}.so.8" for part in ("ops", "cnn", "adv") for use in ("infer", "train")}
    assert {"libcudnn.so.8", *parts, "libcudart.so.11.0", "libnvrtc-builtins.so.11.2"} <= set(left)
    assert not [name for name in names if name.rsplit("/")[-1] in left]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_build_resumes_with_its_objects(tiny, tmp_path, stop):
    flag = tmp_path / "stall"
    flag.touch()
    for finished in tiny.home.glob("builds/*/torch/build/**/c10.cpp.o"):
        finished.unlink()
    line = (
        f'add_custom_target(stall ALL sh -c "test ! -e {flag} || sleep 600" DEPENDS c10 torch_cuda VERBATIM)'
    )
    stalling = write_patch(tiny, "stall.patch", CMAKE_PATCH.format(line=line))
    tiny.set_recipe(torch=f'patches = {[stalling]}\nenv = {{ USE_DOUBLING = "1" }}')
    with tiny.start("build", "--only", "torch") as build:
        while not any(p.info["cmdline"] == ["sleep", "600"] for p in tiny.processes()):
            assert build.poll() is None, tiny.last_log()
            time.sleep(0.3)
        assert "c10.cpp" in compiled(tiny)
        build.send_signal(stop)
        build.communicate()
    if stop == signal.SIGINT:
        assert (build.returncode, tiny.processes()) == (130, [])
    flag.unlink()

    tiny.invoke("build", "--only", "torch")
    assert not {"c10.cpp", "numbers.c", "add.cu"} & set(compiled(tiny))
    assert scaled_five(tiny, tmp_path / "site") == 30
    assert tiny.processes() == []
