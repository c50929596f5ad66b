"""Real toolchains, installed once into the user's torchkiln cache by the product's own providers."""

import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from torchkiln.fetching import debian
from torchkiln.model.options import Options
from torchkiln.planning.resolver import resolve
from torchkiln.toolchains.cuda import cuda_providers, provide_cuda
from torchkiln.toolchains.cudnn import provide_cudnn
from torchkiln.toolchains.gcc import provide_gcc
from torchkiln.toolchains.python import provide_python
from torchkiln.util.data import table
from torchkiln.util.errors import Unavailable
from torchkiln.util.locations import home

REBUILDS = ("test_damage", "test_faults", "test_rebuilds", "test_stale")
LONGEST = ("builds", "rebuilds", "platforms")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    items.sort(key=lambda item: group_of(item) not in LONGEST)  # so that none is left to run alone


def group_of(item):
    """Tests that share a costly fixture share a process. The tiny project's get two."""
    if "kiln" in item.fixturenames:
        return "rebuilds" if item.path.stem in REBUILDS else "builds"
    return item.path.parent.name


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks its tool")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"It lacks its tool. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def own_home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(autouse=True)
def only_integration_tests_use_the_users_cache(request, monkeypatch, own_home):
    if not request.node.get_closest_marker("real_tools"):
        monkeypatch.setenv("TORCHKILN_HOME", str(own_home))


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
def cuda12(kepler_plan):
    """The root of nvcc 12.6, without the gigabytes of maths libraries."""
    plan, settings = resolve(Options(recipe="maxwell-volta-2.16")), table("toolchains/cuda")["conda"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(settings, "packages", [name for name in settings["packages"] if "lib" not in name])
        patch.setenv("TORCHKILN_HOME", str(home() / "test-inputs/cuda-12"))
        return cuda_providers(plan).providers["conda"](plan).install().root


@pytest.fixture(scope="session")
def cmake4(tmp_path_factory):
    target = tmp_path_factory.mktemp("cmake4")
    install = ["install", "--quiet", "--no-compile", "--target", target, "cmake>=4,<5", "ninja>=1.11.1.2"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return [target / "cmake/data/bin", target / "bin"]


@pytest.fixture(scope="session")
def cudnn(kepler_plan):
    """8.7.0, as `cuda-11.4` has it. kepler-1.13's 8.2.1 is bzip2, and takes minutes to unpack."""
    return provide_cudnn(resolve(Options(recipe="kepler-2.6-registries"))).root
