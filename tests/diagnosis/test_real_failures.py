"""Tiny projects, broken on purpose and built with the real tools."""

import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from torchkiln.diagnosis import diagnose_log

pytestmark = [pytest.mark.real_tools, pytest.mark.skipif(sys.platform != "linux", reason="Linux tools")]

KERNEL = "__global__ void twice(float *x) { x[threadIdx.x] *= 2; }\n"
BUILD = "cmake -GNinja -S . -B build && cmake --build build -j 2"


class Project:
    def __init__(self, root, environment):
        self.root, self.environment, self.log = root, environment, root / "build.log"

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def cmake(self, languages, body):
        self.write(
            "CMakeLists.txt", f"cmake_minimum_required(VERSION 3.18)\nproject(p {languages})\n{body}\n"
        )

    def start(self, script):
        with self.log.open("wb") as log:
            command = ["sh", "-c", script]
            return subprocess.Popen(command, cwd=self.root, env=self.environment, stdout=log, stderr=log)

    def first_finding(self, script=BUILD):
        assert self.start(script).wait() != 0
        return diagnose_log(self.log)[0]


@pytest.fixture
def project(tmp_path, toolchain, cmake4):
    folders = [*cmake4, toolchain.cuda / "bin", toolchain.gcc / "bin", os.environ["PATH"]]
    compiler = str(toolchain.gcc / "bin/g++")
    return Project(tmp_path, {"PATH": ":".join(map(str, folders)), "CXX": compiler, "CUDAHOSTCXX": compiler})


def test_a_good_build_with_warnings_gives_no_finding(project):
    project.write("error.cu", KERNEL + 'void f() { const char *unused = "CUDA error: out of memory"; }\n')
    project.write("error.cpp", 'void g() { const char *unused = "No space left on device"; }\n')
    project.cmake("CXX", "add_compile_options(-Wall -Werror=format)\nadd_library(a error.cpp)")
    assert project.start(f"{BUILD} -v && nvcc -arch=sm_35 -c error.cu").wait() == 0
    assert "No space left on device" in project.log.read_text()
    assert diagnose_log(project.log) == []


def test_too_new_a_gcc(project):
    compiler = shutil.which("g++")
    if not compiler or int(subprocess.check_output([compiler, "-dumpversion"]).split(b".")[0]) <= 10:
        pytest.skip("this machine's g++ is not too new for CUDA 11.2")
    project.environment |= {"CXX": compiler, "CUDAHOSTCXX": compiler}
    project.cmake("CXX CUDA", "")
    finding = project.first_finding()
    assert finding.id == "unsupported-gcc"
    assert "--gcc 9" in finding.fix


def test_3_0_on_nvcc_11(project):
    project.write("a.cu", KERNEL)
    project.write(
        "build.ninja",
        "rule cu\n command = nvcc -gencode arch=compute_30,code=sm_30 -c $in\nbuild a.o: cu a.cu\n",
    )
    finding = project.first_finding("ninja")
    assert finding.id == "unsupported-gpu-arch"
    assert "10.2" in finding.fix


def test_half_precision_on_3_5(project):
    project.write("a.cu", "#include <cuda_fp16.h>\n__global__ void f(__half *x) { *x = __hadd2(*x); }\n")
    assert project.first_finding("nvcc -arch=sm_35 -c a.cu").id == "kernel-needs-newer-gpu"


def test_cmake_4(project):
    project.write("third_party/old/CMakeLists.txt", "cmake_minimum_required(VERSION 3.1.3)\n")
    project.cmake("NONE", "add_subdirectory(third_party/old)")
    assert project.first_finding().id == "cmake4-minimum-version"


def test_an_empty_submodule(project):
    project.write("gloo/CMakeLists.txt", "")
    project.write(
        "main/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(p NONE)\nadd_subdirectory(third_party/gloo)\n",
    )
    git = "git -c user.name=t -c user.email=t@example.org -c protocol.file.allow=always"
    commit = f"{git} add . && {git} commit -qm start"
    prepare = (
        f"(cd gloo && git init -q && {commit}) && "
        f"(cd main && git init -q && {git} submodule -q add ../gloo third_party/gloo && {commit})"
    )
    assert project.start(prepare).wait() == 0
    assert project.first_finding(f"git clone main clone && cd clone && {BUILD}").id == "missing-submodule"


def test_a_killed_compiler(project):
    os.mkfifo(project.root / "endless.h")  # The compiler waits on it until it is killed.
    project.write("a.cpp", '#include "endless.h"\n')
    project.write("build.ninja", "rule cc\n command = g++ -c $in\nbuild a.o: cc a.cpp\n")
    build = psutil.Process((started := project.start("ninja")).pid)
    while not (compilers := [child for child in build.children(True) if child.name() == "cc1plus"]):
        assert started.poll() is None
        time.sleep(0.05)
    compilers[0].kill()
    assert started.wait() != 0
    assert diagnose_log(project.log)[0].id == "compiler-oom"


@pytest.mark.parametrize("size", ["4k", "1m", "2m"])  # A different tool is the first to fail in each.
def test_a_full_temporary_folder(project, size):
    project.write("a.cu", KERNEL)
    (project.root / "small").mkdir()
    mount = f"mount -t tmpfs -o size={size} tmpfs small"
    if project.start(f"unshare -rm {mount}").wait() != 0:
        pytest.skip(f"no private mount namespace here: {project.log.read_text().strip()}")
    script = f"unshare -rm sh -c '{mount} && TMPDIR=$PWD/small nvcc -arch=sm_35 -c a.cu'"
    assert project.first_finding(script).id == "disk-full"


def test_an_unknown_error_among_parallel_jobs(project):
    for number in range(6):
        project.write(f"{number}.cpp", "int f() { return frob; }\n" if number == 1 else "")
    project.cmake("CXX", "file(GLOB sources *.cpp)\nadd_library(a ${sources})")
    finding = project.first_finding(f"{BUILD} -- -k 0")
    assert finding.id == "unknown-error"
    assert "1.cpp:1:18: error" in finding.context[finding.line]


def test_an_empty_submodule_that_only_lends_its_headers(project):
    project.write("a.c", "int a;\n")
    project.cmake(
        "C",
        "add_library(opentelemetry::api INTERFACE IMPORTED)\n"
        "target_include_directories(opentelemetry::api INTERFACE ${CMAKE_SOURCE_DIR}/third_party/x/include)\n"
        "add_library(a a.c)\ntarget_link_libraries(a opentelemetry::api)",
    )
    assert project.first_finding().id == "missing-submodule"
