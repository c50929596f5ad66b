"""Installs one set of wheels in a fresh venv, isolated from this machine's own libraries."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from torchkiln.fetching.cache import Missing, accessing
from torchkiln.smoke.runner.child import Target
from torchkiln.smoke.runner.driver import LIBRARY
from torchkiln.smoke.wheel_sets import Wheel, WheelSet, uses_machine_libraries
from torchkiln.toolchains.python import venv_python
from torchkiln.toolchains.python_packages import nvidia_wheels
from torchkiln.util.errors import Failed, Refused
from torchkiln.util.locations import home
from torchkiln.util.ownership import claim
from torchkiln.util.process import VENV_PYTHON, nox_command, nox_venv
from torchkiln.wheels.metadata import read_metadata, requirements_of

_PINS = Path(__file__).with_name("pins.txt")
_PYTHONS_OF_PINS = ("3.8", "3.9", "3.10")
LAST_PIP_FOR_3_6 = "pip==21.3.1"  # 3.6's own has no resolver, and does not know manylinux_2_N
_LINES_SHOWN = 25
SESSION = "smoke-venv"
_DROPPED_PREFIXES = ("PYTHON", "CONDA_", "CUDA_PATH", "CUDNN_", "TORCH_", "PYTORCH_", "TORCHAUDIO_")
_DROPPED = {"CUDA_HOME", "CUDA_ROOT", "LD_PRELOAD", "VIRTUAL_ENV", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT"}
# Windows finds DLLs through CUDA_PATH, and a Jetson's OpenMP often has to be preloaded.
_MACHINE_LIBRARIES = ("CUDA_PATH", "LD_PRELOAD")


@contextlib.contextmanager
def work_folder(keep: bool) -> Iterator[Path]:
    parent = home() / "smoke"
    parent.mkdir(parents=True, exist_ok=True)
    folder = claim(Path(tempfile.mkdtemp(prefix="run-", dir=parent)))
    try:
        yield folder
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def refuse_unfit_pins(chosen: WheelSet) -> None:
    if chosen.python not in _PYTHONS_OF_PINS:
        raise Refused(
            f"The releases that --pins installs do not exist for Python {chosen.python}.",
            f"They need Python {', '.join(_PYTHONS_OF_PINS)}. Leave out --pins.",
        )


def install(
    chosen: WheelSet, base_python: Path, folder: Path, *, for_suite: bool, pins: bool, ops: bool
) -> Target:
    """Install the set in a venv inside `folder`. `for_suite` adds what the built-in checks need."""

    def target() -> Target:
        python = venv_python(nox_venv(folder, SESSION))
        return Target(python, isolated_environment(os.environ, python, uses_machine_libraries(chosen)))

    # pip unpacks gigabytes of downloads, and the system's temporary folder may be small.
    installing = {**target().environment, "TMPDIR": str(folder), VENV_PYTHON: str(base_python)}
    pip = nox_command(SESSION, folder, "--no-compile", "--disable-pip-version-check")
    if chosen.python == "3.6":
        _run("Updating pip", [*pip, LAST_PIP_FOR_3_6], installing)
    constraints = folder / "constraints.txt"
    constraints.write_text("\n".join(numpy_constraints(chosen)))
    # As a URL, because pip splits some of its options' values at spaces.
    pip += ["--prefer-binary", "--constraint", constraints.as_uri()]
    # One command: a file that is named in it is the only candidate for its project.
    pip += [wheel.path for wheel in chosen.wheels]
    pip += sorted({file for wheel in chosen.wheels for file in _cached_nvidia_wheels(wheel)})
    pip += [] if isinstance(chosen.torch, Wheel) else [str(chosen.torch)]
    pip += _suite_requirements(chosen) if for_suite else []
    pip += ["numpy", "expecttest", "packaging"] if ops else []  # torch's own tests import them
    pip += ["--requirement", _PINS] if pins else []
    _run("Installing the wheels", pip, installing)
    return target()


def _cached_nvidia_wheels(wheel: Wheel) -> list[Path]:
    """Gigabytes that its build has downloaded. Only what it requires, so that a forgotten one is missed."""
    if wheel.record is None or not wheel.record.plan.nvidia_packages:
        return []
    try:
        with accessing(offline=True):
            files = nvidia_wheels(wheel.record.plan)
    except Missing:
        return []
    return [files[pin] for pin in map(str, requirements_of(read_metadata(wheel.path))) if pin in files]


def numpy_constraints(chosen: WheelSet) -> list[str]:
    # For wheels that torchkiln did not build. Its own require the same.
    lines = ['numpy!=1.19.5; platform_machine == "aarch64"']
    if chosen.torch_version.release < Version("2.3").release:
        lines.append("numpy<2")
    return lines


def _suite_requirements(chosen: WheelSet) -> list[str]:
    # Upstream's torchaudio leaves its back end to the user. One with a record must bring its own.
    needs_back_end = any(wheel.project == "torchaudio" and not wheel.record for wheel in chosen.wheels)
    return ["numpy", "soundfile"] if needs_back_end else ["numpy"]


def _run(step: str, command: list[str | Path], environment: Mapping[str, str]) -> None:
    done = subprocess.run(
        command,
        env=environment,
        cwd=environment["TMPDIR"],  # `-m` would import from the current folder
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if done.returncode:
        ending = "\n".join(done.stdout.splitlines()[-_LINES_SHOWN:])
        raise Failed(
            f"{step} failed:\n{ending}", "The wheels' dependencies come from this machine's pip settings."
        )


def isolated_environment(inherited: Mapping[str, str], python: Path, uses_machine: bool) -> dict[str, str]:
    """`uses_machine` is for wheels that leave NVIDIA's libraries to the machine: its search paths stay."""
    variables = {
        name: value
        for name, value in inherited.items()
        if not (name in _DROPPED or name.startswith(_DROPPED_PREFIXES))
        or (uses_machine and name.startswith(_MACHINE_LIBRARIES))
    }
    programs, libraries = _entries(inherited, "PATH"), _entries(inherited, "LD_LIBRARY_PATH")
    if not uses_machine:
        programs = [folder for folder in programs if not _is_toolchain(folder)]
        libraries = [folder for folder in libraries if _holds_driver(folder)]
    variables["PATH"] = os.pathsep.join(map(str, [python.parent, *programs]))
    variables.pop("LD_LIBRARY_PATH", None)
    if libraries:
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
    return {**variables, "PYTHONNOUSERSITE": "1", "PIP_USER": "0"}


def _entries(variables: Mapping[str, str], name: str) -> list[Path]:
    return [Path(entry).absolute() for entry in variables.get(name, "").split(os.pathsep) if entry]


def _is_toolchain(folder: Path) -> bool:
    if str(folder) in os.defpath.split(os.pathsep):
        return False  # Debian puts nvcc in /usr/bin
    return _is_ours(folder) or any(os.path.exists(folder / name) for name in ("nvcc", "nvcc.exe"))


def _holds_driver(folder: Path) -> bool:
    return os.path.exists(folder / LIBRARY) and folder.name != "stubs" and not _is_ours(folder)


def _is_ours(folder: Path) -> bool:
    return folder.resolve().is_relative_to(home())
