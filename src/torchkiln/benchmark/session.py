"""Runs the cases that were asked for, on a finished build."""

import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace

from torchkiln.benchmark.cold import time_sample
from torchkiln.benchmark.rebuilds import other_folder, time_rebuild
from torchkiln.benchmark.report import Measurements, report_lines
from torchkiln.benchmark.startup import time_startup
from torchkiln.errors import Refused
from torchkiln.planning import facts
from torchkiln.planning.flags import flags_of
from torchkiln.planning.options import Options
from torchkiln.planning.plan import Plan
from torchkiln.planning.resolver import resolve
from torchkiln.platforms import platform_for
from torchkiln.running.reporting import log
from torchkiln.sharing.settings import chosen_remotes
from torchkiln.stages.workspace import Workspace

CASES = ("startup", "cold", "warm", "python")


def measure(
    options: Options, cases: Sequence[str], *, size: int, seed: int, jobs: int, wheelhouse: str | None
) -> Measurements:
    space = _finished_build(options)
    torch_alone = replace(options, only="torch")
    second = resolve(replace(torch_alone, python=_other_python(space.plan))) if "python" in cases else None
    # Work that another machine did would not be counted.
    for name in chosen_remotes().variables:
        del os.environ[name]

    measured = Measurements()
    try:
        if "startup" in cases:
            folder = [f"--wheelhouse={wheelhouse}"] if wheelhouse else []
            measured.startup = time_startup(shlex.split(flags_of(options)), folder)
        if "cold" in cases:
            measured.sample = time_sample(space, size, seed, jobs)
        if "warm" in cases or second:
            with other_folder(space) as root:
                measured.warm = time_rebuild(resolve(torch_alone), root, jobs)
                measured.second_python = time_rebuild(second, root, jobs) if second else None
    finally:  # a late failure must not cost the hours before it
        log(json.dumps(asdict(measured)))
        log("\n".join(report_lines(measured)))
    return measured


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
