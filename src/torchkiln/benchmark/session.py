"""Runs the cases that were asked for, on a finished build."""

import json
import os
import shlex
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from torchkiln.benchmark.cold import compiled_commands, ten_archs, trial_timer
from torchkiln.benchmark.extensions import time_extensions
from torchkiln.benchmark.measurements import Measurements
from torchkiln.benchmark.rebuilds import other_folder, time_rebuild
from torchkiln.benchmark.recorded import whole_cold_run
from torchkiln.benchmark.report import report_lines
from torchkiln.benchmark.sampling import take_sample
from torchkiln.compat import facts
from torchkiln.model.options import Options, flags_of
from torchkiln.model.plan import Plan
from torchkiln.model.workspace import Workspace
from torchkiln.planning.resolver import resolve
from torchkiln.platforms import platform_for
from torchkiln.sccache.settings import chosen_remotes
from torchkiln.util.errors import Refused
from torchkiln.util.process import own_module, run
from torchkiln.util.reporting import log, say
from torchkiln.util.stamps import locked

CASES = ("startup", "cold", "one-card", "warm", "python", "extensions")
_RUNS = 5


def measure(
    options: Options, cases: Sequence[str], *, size: int, seed: int, jobs: int, wheelhouse: str | None
) -> Measurements:
    space = _finished_build(options)
    torch_alone = replace(options, only="torch")
    second = resolve(replace(torch_alone, python=_other_python(space.plan))) if "python" in cases else None
    # Work that another machine did would not be counted.
    for name in chosen_remotes().variables:
        del os.environ[name]

    measured = Measurements(len(space.plan.archs), whole_cold_run(space, space.plan.projects[0]))
    try:
        if "startup" in cases:
            folder = [f"--wheelhouse={wheelhouse}"] if wheelhouse else []
            measured.startup = time_startup(shlex.split(flags_of(options)), folder)
        if "extensions" in cases:
            measured.extensions = time_extensions(space, jobs)
        if "warm" in cases or second:
            with other_folder(space) as root:
                measured.warm = time_rebuild(resolve(torch_alone), root, jobs)
                measured.second_python = time_rebuild(second, root, jobs) if second else None
        if {"cold", "one-card"} & set(cases):  # last, since the others decide how large a sample it needs
            ten = ten_archs(space.plan).words() if "cold" in cases and measured.archs == 1 else []
            _sample(space, measured, ten, size, seed, jobs)
    finally:  # a late failure must not cost the hours before it
        log(json.dumps(asdict(measured)))
        log("\n".join(report_lines(measured)))
    return measured


def _sample(
    space: Workspace, measured: Measurements, ten: list[str], most: int, seed: int, jobs: int
) -> None:
    plan = space.plan
    with locked(space.root), trial_timer(space, jobs) as time_trials:
        commands = compiled_commands(plan, space.tree(plan.projects[0]) / "build")
        say(f"==> timing a sample of {len(commands)} compile commands", style="bold")
        take_sample(measured, commands, ten, time_trials, most=most, seed=seed, at_once=jobs)


def _finished_build(options: Options) -> Workspace:
    space = Workspace.of(resolve(options))
    projects = space.plan.projects
    if platform_for(space.plan).system != "linux":
        raise Refused("bench measures Linux builds only.")
    if projects[0].name != "torch":
        raise Refused("bench measures torch's own build, and this plan has none.")
    if not all(space.repaired(project).exists() for project in projects):
        raise Refused("bench measures a finished build.", f"First run: invoke build {flags_of(options)}")
    return space


def _other_python(plan: Plan) -> str:
    """The next newer one that this torch takes, or else the one before."""
    torch = facts.torch(plan.torch)
    if not torch or plan.python not in torch.pythons:
        raise Refused(f"No second Python is known for torch {plan.torch}.", "Leave python out of --cases.")
    newer = torch.pythons[torch.pythons.index(plan.python) + 1 :]
    return newer[0] if newer else torch.pythons[-2]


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
