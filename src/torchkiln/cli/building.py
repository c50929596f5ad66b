"""Runs a stage's task: from its flags to its last screen."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from torchkiln.cli.command import Stage
from torchkiln.model.options import BuildFlags, Options
from torchkiln.model.plan import Plan
from torchkiln.model.record import Record
from torchkiln.model.workspace import Workspace
from torchkiln.planning.display import show_plan
from torchkiln.planning.resolver import plan_or_repeat
from torchkiln.platforms import platform_for
from torchkiln.sccache.session import check_remotes
from torchkiln.stages.pipeline import Pipeline, check_disk
from torchkiln.stages.support.compiling import default_jobs
from torchkiln.util.errors import Failed
from torchkiln.util.locations import COMMAND, NOX_COMMAND, default_wheelhouse, wheelhouse_named
from torchkiln.util.process import CommandFailed, stop_on_signals
from torchkiln.util.reporting import log, log_path, logging_to, say
from torchkiln.wheels.wheelhouse import check_writable, wheels_in


def run_stage(work: Stage, options: Options, flags: BuildFlags, *, dry: bool) -> None:
    plan = plan_or_repeat(options, flags.record)
    if dry or not plan.build_needed:
        return show_plan(plan, verbose=plan.build_needed)
    if flags.container or flags.image is not None or flags.engine is not None:
        from torchkiln.container.launch import build_in_container

        platform_for(plan)
        check_remotes(plan)
        check_writable(wheelhouse_named(flags.wheelhouse))
        stop_on_signals()
        return build_in_container(plan, flags, work.__name__)
    run_planned(work, plan, flags)


def run_planned(work: Stage, plan: Plan, flags: BuildFlags) -> None:
    check_remotes(plan)
    platform_for(plan).prepare(plan)
    space = Workspace.of(plan)
    if not flags.ignore_disk:
        check_disk(space)
    stop_on_signals()
    pipeline = Pipeline(space, int(flags.jobs or default_jobs()), wheelhouse_named(flags.wheelhouse))
    projects = ", ".join(f"{project.name} {project.version}" for project in plan.projects)
    title = f"{projects} for Python {plan.python} and architecture {' '.join(plan.archs)}"
    with logged(space.root.name, title), _network(plan, flags), pipeline.running():
        work(pipeline)
    if pipeline.published:
        show_summary(plan, pipeline.published, pipeline.wheelhouse)


@contextlib.contextmanager
def logged(name: str, title: str) -> Iterator[None]:
    """Keep a log of the work inside, and end a failure with what that log explains."""
    path = log_path(name)
    try:
        with logging_to(path):
            say(title)
            say(f"Log: {path}", style="dim")
            yield
    except Failed as error:
        raise _explained(error, path) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) and os.strerror(errno.ENOSPC) not in str(error):
            raise
        advice = "Make room (`invoke clean` shows what can go). The same command goes on from here."
        raise Failed("The disk is full.", advice) from error


def _network(plan: Plan, flags: BuildFlags) -> contextlib.AbstractContextManager[None]:
    if not flags.offline and not flags.from_:
        return contextlib.nullcontext()
    from torchkiln.toolchains.offline import build_needs, without_network

    return without_network(plan, flags.from_, build_needs)


def _explained(error: Failed, path: Path) -> Failed:
    from torchkiln.diagnosis import explain_log

    diagnosis = explain_log(path) if isinstance(error, CommandFailed) else ""
    if diagnosis:  # its plain fix is for a manual build, and often says to delete that
        diagnosis += "\nKeep torchkiln's build folder: it is configured again when a setting changes."
    with contextlib.suppress(OSError), logging_to(path):
        log(f"Failed: {error.message}")
    return Failed(
        error.message, "\n".join(filter(None, (diagnosis, error.advice, f"The whole log is {path}")))
    )


def install_command(plan: Plan, records: list[Record], wheelhouse: Path) -> str:
    folder = [] if wheelhouse == default_wheelhouse() else [str(wheelhouse)]
    has_others = {wheel.name for wheel in wheels_in(wheelhouse)} != {record.wheel for record in records}
    which = ["--set", records[-1].wheel] if has_others else []
    return f"{COMMAND} install {platform_for(plan).quoted([*folder, *which, '--into', 'torch-env'])}"


def show_summary(plan: Plan, records: list[Record], wheelhouse: Path) -> None:
    console = Console(highlight=False, markup=False, emoji=False, width=200)  # a folded name cannot be copied
    wheels = Table(box=box.SIMPLE_HEAD, show_edge=False)
    wheels.add_column("Wheel")
    wheels.add_column("Size", justify="right")
    wheels.add_column("SHA256")
    for record in records:
        wheels.add_row(record.wheel, f"{record.size / 1e6:,.1f} MB", record.sha256[:12])
    console.print(wheels)
    folder = (
        "" if wheelhouse == default_wheelhouse() else f" -- {platform_for(plan).quoted([str(wheelhouse)])}"
    )
    if not plan.projects[0].is_extension:  # the smoke checks know nothing of it
        console.print(f"Test them:     {NOX_COMMAND} -s smoke{folder}", soft_wrap=True)
    console.print(f"Install them:  {install_command(plan, records, wheelhouse)}", soft_wrap=True)
