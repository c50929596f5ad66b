"""The cuda-11.4 recipe's variables, read by torch 2.1.2's CMake modules, with CUDA 11.2 and cuDNN 8.7.0."""

import re
import shutil
import subprocess
import zipfile

import pytest
from official import official_wheel
from platforms.foreign import need_debian

from torchkiln.model.options import Options
from torchkiln.model.workspace import Tool, Tools, Workspace
from torchkiln.planning.resolver import resolve
from torchkiln.platforms.environment import inherited_environment, project_settings
from torchkiln.util.stamps import Stamp

PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(Torch CXX C)
set(CAFFE2_USE_CUDA ON)
set(CAFFE2_USE_CUDNN ON)
list(APPEND CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR}/torch/share/cmake/Caffe2)
include(torch/share/cmake/Caffe2/public/utils.cmake)
include(torch/share/cmake/Caffe2/public/cuda.cmake)
message(STATUS "found: ${CAFFE2_USE_CUDA} ${CAFFE2_USE_CUDNN} ${CUDNN_LIBRARY_PATH} ${CUDA_NVRTC_LIB}")
"""


@pytest.mark.real_tools
def test_torch_2_1_2_finds_the_toolkit_cudnn_and_ten_architectures(toolchain, cudnn, tmp_path):
    need_debian("cmake", "cmake")
    with zipfile.ZipFile(official_wheel("2.1.2")) as wheel:
        wheel.extractall(tmp_path, [name for name in wheel.namelist() if "/share/cmake/" in name])
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    space = Workspace(resolve(Options(cuda="11.4")), tmp_path)
    gcc, cuda, dnn = (Tool(root, "9.5.0", "") for root in (toolchain.gcc, toolchain.cuda, cudnn))
    tools = Tools(toolchain.python, gcc, cuda, dnn, Stamp(inputs="", facts={}))
    env = inherited_environment(space) | project_settings(space, tools, space.plan.projects[0])

    command = [shutil.which("cmake"), "-S", tmp_path, "-B", tmp_path / "build"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"found: ON ON {cudnn}/lib/libcudnn.so {toolchain.cuda}/lib64/libnvrtc.so" in done.stdout
    machine_code = [f"sm_{arch}" for arch in (35, 37, 50, 52, 60, 61, 70, 75, 80, 86)]
    assert re.findall(r"code=(\w+)", done.stdout) == [*machine_code, "compute_86"]
