"""The check for a second OpenMP runtime, on copies of gcc's."""

import sys
from pathlib import Path

import pytest

import torchkiln.smoke
from torchkiln.smoke.runner import command
from torchkiln.smoke.runner.expectations import Expectations

SMOKE = Path(torchkiln.smoke.__file__).parent


@pytest.mark.real_tools
@pytest.mark.parametrize(
    ("second", "status"),
    [
        ("torch.libs/libomp-a29d1e40.so", "failed"),
        ("torchaudio.libs/libgomp-a34b3233.so.1", "failed"),
        ("scikit_learn.libs/libgomp-a34b3233.so.1", "passed"),
    ],
)
def test_smoke_fails_a_second_runtime_in_the_wheels(toolchain, tmp_path, monkeypatch, second, status):
    runtimes = [tmp_path / "torch.libs/libgomp-2f29e7b7.so.1", tmp_path / second]
    for path in runtimes:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes((toolchain.gcc / "lib/libgomp.so").read_bytes())
    (tmp_path / "torch").mkdir()
    loads = "".join(f"ctypes.CDLL({str(path)!r})\n" for path in runtimes)
    (tmp_path / "torch/__init__.py").write_text(f"import ctypes\n{loads}")

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    flags = command.make_parser("", "").parse_args(["--checks", str(SMOKE / "suite/libraries.py")])
    built_here = Expectations(versions={}, features={"torch": []})
    report = command.check(flags, command.existing_environment(sys.executable), built_here)
    assert "libraries.one_openmp" in {result.label for result in report.having(status)}
