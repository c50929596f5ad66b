"""Keeps a sample's timings as they end, so that a `bench` that was stopped goes on from there."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from torchkiln.benchmark.timing import Timing
from torchkiln.util.data import Model
from torchkiln.util.files import atomic_write, remove
from torchkiln.util.stamps import code_fingerprint, fingerprint

_TIMED_CODE = ("benchmark/cold.py", "sccache/*.py", "platforms/linux*.py")


class _Kept(Model):
    timing: Timing


@contextlib.contextmanager
def until_finished(folder: Path) -> Iterator[Path]:
    """A finished sample leaves nothing, so the next one measures afresh."""
    yield folder
    remove(folder)


def timed_once(folder: Path, trial: object, time: Callable[[], Timing]) -> tuple[Timing, bool]:
    """The trial's timing, and whether an earlier run took it."""
    path = folder / f"{fingerprint(trial, code_fingerprint(*_TIMED_CODE))}.json"
    with contextlib.suppress(FileNotFoundError, ValueError):  # a power cut can leave it empty
        return _Kept.model_validate_json(path.read_bytes()).timing, True
    timing = time()
    atomic_write(path, _Kept(timing=timing).model_dump_json())
    return timing, False
