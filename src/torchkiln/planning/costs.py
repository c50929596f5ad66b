"""What a first build of a plan takes, going by env/facts/times.toml and needs.toml.

CPU times are the reference machine's. A project that the tables lack counts for nothing.
"""

import re
from collections.abc import Sequence

from torchkiln.compat import facts
from torchkiln.compat.conditions import Combination
from torchkiln.compat.tables import Builder
from torchkiln.model.plan import Plan, ProjectPlan
from torchkiln.planning.switches import OFF_VALUES
from torchkiln.util.versions import numbers


def compile_minutes(plan: Plan, project: ProjectPlan) -> float:
    times, env = facts.times_table(), plan.env.get(project.name, {})
    combination = Combination(plan.platform, archs=plan.archs, torch=plan.torch, cuda=plan.cuda)
    return sum(
        (part.cpp + part.cuda * _arch_factor(plan))
        * (_release_size(plan) if part.grows else 1)
        * (times.without_unity if part.merged and not project.unity else 1)
        for part in times.parts
        if part.project == project.name
        and part.when.holds(combination)
        and not any(env.get(switch, "").upper() in OFF_VALUES for switch in part.switches)
        and not (part.unless and env.get(part.unless, "0").upper() not in OFF_VALUES)
    )


def finishing_minutes(project: ProjectPlan) -> float:
    return facts.times_table().finishing.get(project.name, 0)


def step_seconds(plan: Plan, step: str) -> float:
    """`step` is what ninja prints for it, or the name of its object."""
    seconds = next(each for pattern, each in facts.times_table().steps.items() if re.search(pattern, step))
    # A larger release has more steps, not longer ones.
    return seconds * (_arch_factor(plan) if re.search(r"\.cu\b", step) else 1)


def _release_size(plan: Plan) -> float:
    sizes = facts.times_table().releases.items()
    return [size for since, size in sizes if numbers(since) <= numbers(plan.torch)][-1]


def _arch_factor(plan: Plan) -> float:
    return 1 + facts.times_table().further_arch * (len(plan.archs) - 1)


def cpu_minutes(plan: Plan) -> float:
    return wall_minutes(plan, Builder(speed=1, jobs=1))


def wall_minutes(plan: Plan, builder: Builder) -> float:
    serial = facts.times_table().preparing + sum(map(finishing_minutes, plan.projects))
    parallel = sum(compile_minutes(plan, project) for project in plan.projects)
    return (serial + parallel / builder.jobs) / builder.speed


def tree_size(plan: Plan, names: Sequence[str]) -> float:
    """GiB for these of its projects."""
    needs = facts.needs_table()
    return sum(needs.disk.get(name, 0) + needs.disk_per_arch.get(name, 0) * len(plan.archs) for name in names)


def disk_needs(plan: Plan) -> dict[str, float]:
    """GiB in each folder."""
    needs = facts.needs_table()
    names = [project.name for project in plan.projects]
    cache = needs.toolchains + tree_size(plan, names) + (0 if "torch" in names else needs.ready_made_torch)
    return {"cache": cache, "wheelhouse": needs.wheelhouse, "temporary": needs.temporary}
