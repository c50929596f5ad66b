"""The commands that should answer at once."""

import statistics
import sys
import time
from collections.abc import Sequence

from torchkiln.running.process import own_module, run

_RUNS = 5


def time_startup(target: Sequence[str], wheelhouse: Sequence[str]) -> dict[str, float]:
    """The median of each one's seconds on the wall clock, since that is what a person waits."""
    program = own_module("torchkiln")
    commands = {
        "import invoke": [sys.executable, "-c", "import invoke"],
        "--list": [*program, "--list"],
        "plan": [*program, "plan", *target],
        "unchanged": [*program, "build", *target, *wheelhouse],
    }
    rounds = [{name: _seconds(command) for name, command in commands.items()} for _ in range(_RUNS)]
    return {name: statistics.median(each[name] for each in rounds) for name in commands}


def _seconds(command: Sequence[str]) -> float:
    started = time.monotonic()
    run(command)
    return time.monotonic() - started
