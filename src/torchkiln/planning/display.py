"""A plan, for people."""

import math
import re
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

from torchkiln.compat import facts
from torchkiln.compat.tables import Builder
from torchkiln.host.machine import Machine, this_machine
from torchkiln.model.plan import Plan, ProjectPlan, Source
from torchkiln.planning.costs import compile_minutes, disk_needs, wall_minutes
from torchkiln.planning.reasons import PROOFS
from torchkiln.util.versions import span


def show_plan(plan: Plan, command: str | None = None, *, verbose: bool = True) -> None:
    print("\n".join(plan_lines(plan, command, verbose=verbose, machine=this_machine())))


def plan_lines(
    plan: Plan, command: str | None = None, *, verbose: bool = True, machine: Machine | None = None
) -> Iterator[str]:
    """The answer, and last the command that gets it."""
    here = machine.builder() if machine and plan.build_needed and machine.platform == plan.platform else None
    projects = [f"{project.name} {project.version.partition('+')[0]}" for project in plan.projects]
    how = "built here" if plan.recipe == "custom" else f"built here by the recipe {plan.recipe}"
    yield f"{', '.join(projects)}: {how if plan.build_needed else 'no build is needed'}"
    for label, text in _summary(plan, here):
        yield _wrapped(f"{label:<7}{text}", indent=9)
    if verbose:
        yield from _details(plan, here)
    for warning in plan.warnings:
        yield _wrapped(f"Warning: {warning}", first=0)
    for note in plan.notes:
        # A command stays on one line, to be copied.
        text, *other = re.split(r": (?=invoke |pip )", note)
        yield from (_wrapped(f"Also: {text}{':' * len(other)}", first=0), *(f"    {each}" for each in other))
    if plan.build_needed and plan.cuda_to_install:
        yield _wrapped(f"First: {plan.cuda_to_install}", first=0)
    if command := plan.pip_command or command:
        yield from ("", "Run:", f"  {command}")


def _summary(plan: Plan, here: Builder | None) -> Iterator[tuple[str, str]]:
    cards = [f"{gpu.name} ({gpu.capability})" for gpu in plan.gpus]
    torch = facts.torch(plan.torch)
    python = span(torch.pythons) if torch and not plan.build_needed else plan.python
    yield "For", f"{', '.join(cards) or ' '.join(plan.archs)}, on {plan.platform} with Python {python}"
    driver = (
        "" if plan.platform == "tegra" else f", from driver {facts.minimum_driver(plan.cuda, plan.platform)}"
    )
    yield "With", f"CUDA {plan.cuda_series} and {f'cuDNN {plan.cudnn}' if plan.cudnn else 'no cuDNN'}{driver}"
    if plan.build_needed:
        yield (
            "Proof",
            PROOFS[plan.proof]
            + (f"; the recipe itself was {plan.recipe_proof}" if plan.recipe_proof else "")
            + (f" ({plan.tested_on})" if plan.tested_on else ""),
        )
        yield "Takes", f"about {_times(plan, here)}, and {sum(disk_needs(plan).values()):.0f} GiB of disk"
    if plan.unverified:
        yield "Note", f"not verified: {'; '.join(plan.unverified)}"


def _times(plan: Plan, here: Builder | None) -> str:
    def on(builder: Builder) -> str:
        return _rounded(wall_minutes(plan, builder))

    if here:
        return f"{on(here)} on this machine with {here.jobs} job{'s' * (here.jobs > 1)}"
    if board := facts.times_table().jetsons.get(plan.archs[0]):
        return f"{on(board)} on the Jetson, by a guess at its speed"
    return ", ".join(f"{on(Builder(speed=1, jobs=cores))} on {cores} fast cores" for cores in (2, 16))


def _estimate_lines(plan: Plan, here: Builder | None) -> Iterator[str]:
    each = ", ".join(f"{project.name} {compile_minutes(plan, project):.0f}" for project in plan.projects)
    yield f"CPU-minutes of compiling on the reference machine, with an empty cache: {each}"
    if here:
        yield f"A core of this machine has {here.speed:.2f} times its speed"
    yield "Only torch 1.13.1 and 2.6.0 were timed; other releases and features are scaled from them"


def _details(plan: Plan, here: Builder | None) -> Iterator[str]:
    yield from _section("Why", map(_wrapped, plan.reasons))
    if plan.build_needed:
        for project in plan.projects:
            yield from _section(project.wheel, map(_wrapped, _project_lines(project)))
        yield from _section("Toolchain", map(_wrapped, _toolchain_lines(plan)))
        yield from _section("Estimate", map(_wrapped, _estimate_lines(plan, here)))
    else:
        yield _wrapped(f"To build anyway, add --arch {','.join(plan.archs)}.")
    yield ""


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = list(lines)
    return ["", title, *body] if body else []


def _wrapped(line: str, first: int = 2, indent: int = 4) -> str:
    return textwrap.fill(
        line,
        max(60, shutil.get_terminal_size((120, 24)).columns - 1),
        initial_indent=" " * first,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _project_lines(project: ProjectPlan) -> Iterator[str]:
    filled = f", with {len(project.fills)} folders filled in" if project.fills else ""
    yield f"From: {_describe(project.source)}{filled}"
    for patch in project.patches:
        yield f"Patch: {patch.name}"
    yield f"With: {', '.join(project.features) or 'nothing optional'}"
    by_reason = defaultdict(list)
    for switch, why in project.features_off.items():
        by_reason[why].append(switch)
    for why, switches in by_reason.items():
        yield f"Off: {', '.join(switches)} ({why})"


def _toolchain_lines(plan: Plan) -> Iterator[str]:
    toolchain = plan.toolchain
    if torch := plan.torch_wheel or plan.planned_torch_wheel:
        yield f"Against: {torch}"
    yield f"CUDA from: {', else '.join(toolchain.cuda_providers)}"
    if plan.cudnn:
        yield f"cuDNN from: {', else '.join(toolchain.cudnn_providers)}"
    if libraries := [
        *(f"{library.name} {library.version}" for library in plan.libraries),
        *(f"{library.name} {library.version}" for library in toolchain.prebuilt),
        *toolchain.packages,
    ]:
        yield f"Libraries: {', '.join(libraries)}"
    yield f"Build venv: {' '.join(toolchain.build_requirements)}"
    needs = {"all": "only the driver", "pypi": "NVIDIA's packages", "none": "the machine's CUDA"}
    yield f"Bundle: {plan.bundle} (the wheels need {needs[plan.bundle]})"


def _rounded(minutes: float) -> str:
    hours = f"{minutes / 60:.{1 if minutes < 600 else 0}f} h"
    return f"{math.ceil(minutes)} min" if minutes < 90 else hours


def _describe(source: Source) -> str:
    if source.debian:
        return f"Debian's source package {source.debian} ({source.suite})"
    place = getattr(source, source.kind)
    pin = " ".join(filter(None, (source.tag, (source.commit or "")[:12])))
    return f"{place} at {pin}" if pin else place
