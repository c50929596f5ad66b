"""A stale or unfit wheel is never called good."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from pipeline.conftest import CHECKOUT
from publishing import made

from torchkiln.fetching.cache import accessing
from torchkiln.fetching.folders import folder_state
from torchkiln.stages.wheel import _replaces_a_part
from torchkiln.toolchains.python_packages import run_time_packages


@pytest.mark.parametrize("wheelhouse", ["wheelhouse", "."])
def test_a_wheelhouse_and_a_cache_inside_a_source_folder_are_no_source(tmp_path, empty_home, wheelhouse):
    (tmp_path / "setup.py").touch()
    before = folder_state(tmp_path)
    made.build(tmp_path / wheelhouse)
    made.build(tmp_path / wheelhouse / "replaced/0123")
    empty_home.mkdir()
    (empty_home / "anything").touch()
    assert folder_state(tmp_path) == before
    (tmp_path / wheelhouse / "new.py").touch()
    assert folder_state(tmp_path) != before


@pytest.mark.parametrize(
    ("earlier", "is_replaced"),
    [
        ({"compiler": "9", "conda:sleef": "3.5"}, False),
        ({"compiler": "9"}, False),
        ({"compiler": "9", "conda:sleef": "3.5", "conda:libjpeg-turbo": "3.2"}, False),
        ({"compiler": "9", "conda:sleef": "3.6"}, True),
        ({"compiler": "11", "conda:sleef": "3.5"}, True),
        ({"foundation": "as 0.1.0 wrote it, for the whole toolchain"}, True),
    ],
)
def test_objects_stay_only_if_their_stamp_shows_that_no_part_was_replaced(earlier, is_replaced):
    assert _replaces_a_part({"compiler": "9", "conda:sleef": "3.5"}, earlier) == is_replaced


def test_dependencies_are_fetched_by_the_targets_markers_and_with_their_extras(
    empty_home, tmp_path, monkeypatch
):
    needs = {
        **{name: [] for name in ("numpy", "pillow", "typing_extensions", "colorama", "pysocks", "old")},
        "requests": [
            "colorama; os_name == 'nt'",
            "absent; sys_platform == 'linux'",
            "old; python_version < '3.9'",
        ],
        "kiln": ["pysocks; extra == 'socks'", "absent; extra == 'other'", "pillow<2"],
    }
    for name, requires in needs.items():
        made.wheel(tmp_path / "index", name, "1", "", requires)
    made.wheel(tmp_path / "index", "pillow", "2", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    torch = made.wheel(tmp_path, "torch", "1.13.1", "", ["kiln[socks]; platform_system == 'Windows'"])
    plan = made.plan().model_copy(update={"platform": "windows-x86_64", "torch_wheel": str(torch)})
    with accessing():
        assert {wheel.name for wheel in run_time_packages(plan)} == {f"{n}-1-py3-none-any.whl" for n in needs}


@pytest.mark.real_tools
def test_torchvision_is_not_built_for_a_gpu_that_its_torch_cannot_use(kiln):
    kiln.set_recipe()
    kiln.invoke("build", "--only", "torch")
    screen = kiln.invoke("build", "--only", "torchvision", "--gpu", "Tesla V100", status=2)
    assert "cannot run on Tesla V100: it has SASS for 3.5" in screen
    assert "wheel torchvision" not in screen
    shutil.rmtree(kiln.home / "builds" / re.search(r"torch-1\.13\.1-cu112-\w{6}", screen)[0])


@pytest.mark.real_tools
def test_an_update_of_torchkiln_repairs_and_verifies_again(kiln, tmp_path):
    for folder in ("src", "env", "patches"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    for name in ("tasks.py", "noxfile.py"):
        shutil.copy(CHECKOUT / name, tmp_path)
    kiln.set_recipe()
    command = [sys.executable, "-m", "torchkiln", *kiln.command("build", "--only", "torch")[3:]]
    kiln.run(command, env={"PYTHONPATH": str(tmp_path / "src")})
    for changed, redone in {
        "env/verification/libraries.toml": ["verify"],
        "src/torchkiln/platforms/linux.py": ["repair", "verify"],
    }.items():
        with Path(tmp_path, changed).open("a") as file:
            file.write("# stricter\n")
        screen = kiln.run(command, env={"PYTHONPATH": str(tmp_path / "src")})
        assert re.findall(r"^==> (\w+) torch[^:\n]*$", screen, re.MULTILINE) == redone
