"""The settings in env/cmake, with real CMake and gcc, on projects that choose as torch does."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from torchkiln.model.workspace import Workspace
from torchkiln.platforms.environment import CMAKE_INCLUDE
from torchkiln.platforms.linux_launchers import launcher

pytestmark = pytest.mark.real_tools

OUR_SETTINGS = f"-DCMAKE_PROJECT_INCLUDE={CMAKE_INCLUDE}"
FIND_OPENMP = """
find_library(OpenMP_libomp_LIBRARY NAMES omp gomp iomp5 HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
file(WRITE "${CMAKE_BINARY_DIR}/chosen" "${OpenMP_libomp_LIBRARY}")
"""
# The trap is what an instruction does on a CPU that lacks it.
PROBES = r"""
include(CheckCSourceRuns)
include(CheckCXXSourceRuns)
set(traps "int main() { __builtin_trap(); }")
CHECK_C_SOURCE_RUNS("${traps}" C_HAS_AVX2_2)
CHECK_CXX_SOURCE_RUNS("${traps}" CXX_HAS_AVX512_2)
CHECK_CXX_SOURCE_RUNS("int main() { unknown_intrinsic(); }" CXX_HAS_AVX512_1)
check_c_source_runs("${traps}" OTHER_THAT_FAILS)
check_cxx_source_runs("int main() { const char* s = \"a;b\"; return s[1] != ';'; }" OTHER_THAT_RUNS)
"""
TORCH_CPU = """
file(GLOB sources "${CMAKE_SOURCE_DIR}/aten/src/ATen/native/*.cpp")
add_executable(torch_cpu ${sources})
target_include_directories(torch_cpu PRIVATE ../aten/src)
"""
BLAS_KERNEL = "#include <ATen/Config.h>\nint kernel() { return AT_BLAS_USE_CBLAS_DOT(); }\n"
OTHER_FILE = """#include <ATen/Config.h>
#include <cstdio>
int kernel();
int main() { std::printf("%d %d", kernel(), AT_BLAS_USE_CBLAS_DOT()); }
"""


@pytest.fixture
def build(kepler_plan, toolchain, cmake4, tmp_path):
    launcher(Workspace(kepler_plan, tmp_path))

    def run(body, files, *settings):
        heading = "cmake_minimum_required(VERSION 3.19)\nproject(Torch C CXX)\n"
        for name, text in {"CMakeLists.txt": heading + body, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        env = {
            "PATH": os.pathsep.join([*map(str, cmake4), os.defpath]),
            "CC": f"{toolchain.gcc}/bin/gcc",
            "CXX": f"{toolchain.gcc}/bin/g++",
            "CMAKE_PREFIX_PATH": str(tmp_path),
            "TORCHKILN_BUILD_DIR": str(tmp_path),
            "TORCHKILN_PCH_TARGETS": "torch_cpu",
            "TORCHKILN_PCH_torch_cpu": "ATen/Config.h",
            "TORCHKILN_PCH_SKIP": "^$",
        }
        for command in (["cmake", "-GNinja", "-S.", "-Bbuild", *settings], ["ninja", "-Cbuild"]):
            subprocess.run(command, cwd=tmp_path, env=env, check=True)
        return tmp_path / "build"

    return run


@pytest.mark.parametrize(("settings", "expected"), [([], "libomp.so"), ([OUR_SETTINGS], "libgomp.so")])
def test_openmp_is_the_compilers_though_llvms_is_at_hand(build, settings, expected):
    built = build(FIND_OPENMP, {"lib/libomp.so": ""}, *settings)
    assert Path((built / "chosen").read_text()).name == expected


@pytest.mark.parametrize(
    ("settings", "kernels"), [([], set()), ([OUR_SETTINGS], {"C_HAS_AVX2_2", "CXX_HAS_AVX512_2"})]
)
def test_avx_kernels_depend_on_the_compiler_and_not_on_this_cpu(build, settings, kernels):
    cache = (build(PROBES, {}, *settings) / "CMakeCache.txt").read_text()
    found = re.findall(r"^(\w+_HAS_AVX\d*_\d|OTHER_THAT_[A-Z]+):INTERNAL=1$", cache, re.MULTILINE)
    assert set(found) == {*kernels, "OTHER_THAT_RUNS"}


@pytest.mark.parametrize(("blas", "printed"), [("OpenBLAS", "1 0"), ("MKL", "0 0"), ("Eigen", "0 0")])
def test_only_the_file_that_calls_openblas_is_switched_to_cblas(build, blas, printed):
    files = {
        "caffe2/CMakeLists.txt": TORCH_CPU,
        "aten/src/ATen/Config.h": "#pragma once\n#define AT_BLAS_USE_CBLAS_DOT() 0\n",
        "aten/src/ATen/native/BlasKernel.cpp": BLAS_KERNEL,
        "aten/src/ATen/native/Other.cpp": OTHER_FILE,
    }
    built = build("add_subdirectory(caffe2)", files, OUR_SETTINGS, f"-DBLAS={blas}")
    assert subprocess.check_output(built / "caffe2/torch_cpu", text=True) == printed


def test_a_source_that_configures_a_header_gets_no_precompiled_one(build):
    files = {
        "caffe2/CMakeLists.txt": TORCH_CPU,
        "aten/src/ATen/Config.h": "#pragma once\n#ifndef MODE\n#define MODE 0\n#endif\n"
        "enum { mode = MODE };\n#define AT_BLAS_USE_CBLAS_DOT() mode\n",
        "aten/src/ATen/native/Configures.cpp": f"#define MODE 7\n{BLAS_KERNEL}",
        "aten/src/ATen/native/Other.cpp": OTHER_FILE,
    }
    built = build("add_subdirectory(caffe2)", files, OUR_SETTINGS)
    assert subprocess.check_output(built / "caffe2/torch_cpu", text=True) == "7 0"
    assert list(built.glob("**/cmake_pch.hxx.gch"))
