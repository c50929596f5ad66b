"""Real toolchains, installed once into the user's torchkiln cache by the product's own providers."""

import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from torchkiln.errors import Unavailable
from torchkiln.fetching import debian
from torchkiln.planning.options import Options
from torchkiln.planning.resolver import resolve
from torchkiln.toolchains.cuda import provide_cuda
from torchkiln.toolchains.cudnn import provide_cudnn
from torchkiln.toolchains.gcc import provide_gcc
from torchkiln.toolchains.python import provide_python


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The pipeline's tests share one costly build and take half the time, so they get a process to themselves.
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group("pipeline" if item.path.parent.name == "pipeline" else "others")
        )


@pytest.fixture(scope="session")
def kepler_plan():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the real toolchains of the tests are for Linux x86_64")
    return resolve(Options(recipe="kepler-1.13"))


@pytest.fixture(scope="session")
def toolchain(kepler_plan):
    try:
        debian.mirrors()
    except Unavailable as error:
        pytest.skip(f"nvcc 11.2 comes from Debian: {error}")
    return SimpleNamespace(
        cuda=provide_cuda(kepler_plan).root, gcc=provide_gcc("9").root, python=provide_python("3.8")
    )


@pytest.fixture(scope="session")
def cmake4(tmp_path_factory):
    target = tmp_path_factory.mktemp("cmake4")
    install = ["install", "--quiet", "--no-compile", "--target", target, "cmake>=4,<5", "ninja>=1.11.1.2"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return [target / "cmake/data/bin", target / "bin"]


@pytest.fixture(scope="session")
def cudnn(kepler_plan):
    return provide_cudnn(kepler_plan).root
