"""`nox -s smoke` itself, with a real Python 3.8 and pip, on stand-in wheels."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from smoke.standins import add_record, failures, make_wheel, write_checks

from torchkiln.model.record import read_record
from torchkiln.smoke.session import run_smoke
from torchkiln.toolchains.python_packages import nvidia_wheels
from torchkiln.util.locations import NOXFILE, home

REPORTS_ITS_WORLD = """
import importlib.util, json, sys
import numpy, torch, torchvision
@cpu_check
def world():
    assert importlib.util.find_spec("leaked") is None and importlib.util.find_spec("pydantic") is None
    assert "CUDA_HOME" not in os.environ and sys.version_info[:2] == (3, 8)
    return json.dumps([torch.__version__, torch.origin, numpy.__version__, sys.prefix])
"""


@pytest.fixture
def nox(tmp_path):
    """Runs the session from tmp_path. pip's only source offers tempting torches and two NumPys."""
    for version in ("1.13.1", "1.13.1+cu112", "2.0.0"):
        make_wheel(tmp_path / "index", "torch", version, code="origin = 'index'")
    for version in ("1.24.4", "2.0.0"):
        make_wheel(tmp_path / "index", "numpy", version)
    (tmp_path / "leaked.py").touch()
    variables = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path / "index"),
        "PYTHONPATH": str(tmp_path),
        "CUDA_HOME": str(tmp_path),
    }

    def run(body, *flags):
        write_checks(tmp_path, body)
        own = ["my wheels", "--checks", "mine.py", "--json", "--reports", "reports", *flags]
        command = [sys.executable, "-m", "nox", "-f", NOXFILE, "-s", "smoke", "--", *own]
        done = subprocess.run(command, cwd=tmp_path, env={**os.environ, **variables}, stdout=subprocess.PIPE)
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["ok"] else 1)
        return report

    return run


@pytest.mark.real_tools
def test_exactly_the_files_are_installed_in_a_venv_that_is_isolated_and_then_removed(nox, tmp_path):
    house = tmp_path / "my wheels"
    make_wheel(house, "torch", "1.13.1+cu112", code="origin = 'file'")
    make_wheel(house, "torchvision", "0.14.1+cu112", requires=["torch==1.13.1", "numpy"])
    report = nox(REPORTS_ITS_WORLD)
    assert report["ok"], report
    *found, venv = json.loads(report["checks"][0]["message"])
    assert found == ["1.13.1+cu112", "file", "1.24.4"]
    assert Path(venv).is_relative_to(home()) and not Path(venv).parent.exists()
    assert (tmp_path / "reports/smoke.xml").exists()


@pytest.mark.real_tools
def test_a_recorded_requirement_comes_from_the_index_and_a_failure_fails_nox(nox, tmp_path):
    vision = make_wheel(tmp_path / "my wheels", "torchvision", "0.14.1", requires=["torch"])
    add_record(vision, torch_wheel="torch==1.13.1")
    report = nox("import torch\n@cpu_check\ndef tells(): assert False, torch.origin + torch.__version__[:6]")
    assert failures(report) == {"mine.tells": "index1.13.1"}


@pytest.mark.real_tools
def test_a_companion_that_wants_another_torch_is_not_given_one(nox, tmp_path):
    torch = make_wheel(tmp_path / "my wheels", "torch", "1.13.1+cu112")
    vision = make_wheel(tmp_path / "my wheels", "torchvision", "0.14.1", requires=["torch==2.0.0"])
    add_record(vision, wheels=[torch.name, vision.name])
    assert "conflicting dependencies" in nox("@cpu_check\ndef fine(): pass")["error"]


@pytest.mark.real_tools
@pytest.mark.parametrize("origin", ["cache", "index"])
def test_nvidias_packages_come_from_the_cache_if_it_has_them(nox, tmp_path, monkeypatch, origin):
    names = [f"nvidia_{origin}_required", f"nvidia_{origin}_forgotten"]
    pins = [f"{name}==1.0" for name in names]
    torch = make_wheel(tmp_path / "my wheels", "torch", "1.13.1+cu112", requires=pins[:1])
    add_record(torch, bundle="pypi", nvidia_packages=pins)
    for name in names:
        for folder in ("cache", "index"):
            make_wheel(tmp_path / folder, name, "1.0", platform="any", code=f"origin = {folder!r}")
    if origin == "cache":
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "cache"))
        nvidia_wheels(read_record(torch).plan)
    found = f"{names[0]}.origin, importlib.util.find_spec('{names[1]}')"
    report = nox(f"import importlib.util, {names[0]}\n@cpu_check\ndef tells(): return str([{found}])")
    assert report["checks"][0]["message"] == str([origin, None])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["absent"], "is not a folder"),
        (["."], "holds no set"),
        (["house", "--set", "9.9"], "No set has 9.9"),
        (["house", "--pins"], "do not exist for Python 3.6"),
        (["house", "--torch-wheel", "house"], "is not a torch wheel"),
        (["house", "--env", sys.executable], "installs nothing"),
        (["--require-gpus"], "unrecognized"),
    ],
)
def test_bad_input_is_refused_before_any_install(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path / "home"))
    make_wheel(tmp_path / "house", "torch", "1.5.0", python="cp36")
    assert run_smoke(flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "home/toolchains").exists()


def test_list_shows_each_set(tmp_path, capsys):
    add_record(make_wheel(tmp_path, "torchaudio", "2.6.0", python="cp39"), torch_wheel="torch==2.6.0")
    assert run_smoke([str(tmp_path), "--list"]) == 0
    assert capsys.readouterr().out.startswith(
        "Python 3.9\n  torch==2.6.0, from the package index\n  torchaudio-"
    )


def test_a_failure_ends_with_its_diagnosis(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path / "home"))
    error = "CUDA error: no kernel image is available for execution on the device"
    write_checks(tmp_path, f"@cpu_check\ndef launch():\n    raise RuntimeError({error!r})\n")
    assert run_smoke(["--env", sys.executable, "--checks", str(tmp_path / "mine.py")]) == 1
    screen = capsys.readouterr().out
    (log,) = (tmp_path / "home/logs").iterdir()
    assert "[no-kernel-image]" in screen
    assert screen.endswith(f"The whole log is {log}\n")
