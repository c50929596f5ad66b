"""`torchkiln TASK`: the same tasks as `invoke TASK` in a checkout."""

import sys
from importlib.metadata import version

from invoke.collection import Collection
from invoke.program import Program

from torchkiln.cli import (
    benchmarking,
    building,
    diagnosing,
    housekeeping,
    planning,
    publishing,
    sharing,
    verifying,
)
from torchkiln.locations import NOXFILE, home


def all_tasks() -> Collection:
    return Collection(
        *building.TASKS,
        *planning.TASKS,
        *verifying.TASKS,
        *diagnosing.TASKS,
        *housekeeping.TASKS,
        *publishing.TASKS,
        *sharing.TASKS,
        *benchmarking.TASKS,
    )


def main() -> None:
    Program(name="torchkiln", binary="torchkiln", namespace=all_tasks(), version=version("torchkiln")).run()


def nox_main() -> None:
    """`torchkiln-nox`: Nox with torchkiln's sessions, for use away from a checkout."""
    from nox.__main__ import main as run_nox

    sys.argv[1:1] = ["--noxfile", str(NOXFILE), "--envdir", str(home() / "nox")]
    run_nox()
