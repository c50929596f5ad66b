"""The tasks that are not stages of a build. tasks.py has those."""

import sys
from dataclasses import asdict
from json import dumps
from pathlib import Path

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from torchkiln.cli.command import Body, command, prepare_terminal, target_command
from torchkiln.model.options import BuildFlags, Options, whole_number
from torchkiln.util.errors import Failed, Refused
from torchkiln.util.locations import home, wheelhouse_named

_JSON = {"json": "Print one JSON object."}


@target_command(flags={**_JSON, "verbose": "Add the reason for each choice, the patches and the toolchain."})
def plan(context: Context, options: Options, json: bool = False, verbose: bool = False) -> None:
    """Say what serves a GPU, and the command that gets it. Downloads and writes nothing."""
    from torchkiln.model.options import flags_of
    from torchkiln.planning.costs import cpu_minutes, disk_needs
    from torchkiln.planning.display import show_plan
    from torchkiln.planning.resolver import resolve, with_notes

    planned = with_notes(resolve(options), options)
    run = planned.pip_command or f"invoke build {flags_of(options)}".strip()
    if json:
        estimate = {"cpu_minutes": cpu_minutes(planned), "disk_gib": sum(disk_needs(planned).values())}
        print(dumps(planned.model_dump(mode="json") | {"estimate": estimate, "command": run}, indent=2))
    else:
        show_plan(planned, run, verbose=verbose)


@target_command(flags={**_JSON, "env": "Check this venv's torch against the GPU, in place of a plan."})
def doctor(context: Context, options: Options, json: bool = False, env: str | None = None) -> None:
    """Check this machine against a plan, or say why an environment's torch does not use the GPU."""
    if env is not None:
        from torchkiln.cli.environments import doctor_environment

        return doctor_environment(Path(env).expanduser().absolute(), options, as_json=json)
    from torchkiln.platforms.doctor import as_json, examine, report_lines
    from torchkiln.platforms.survey import survey

    result = examine(options, survey())
    print(dumps(as_json(result), indent=2) if json else "\n".join(report_lines(result)))
    if result.exit_status:
        raise Exit(code=result.exit_status)


@command(
    flags={
        "folder": "Where the wheels are. Default: wheelhouse/.",
        "into": "A venv, or a new folder to make one in.",
        "set": "Take the set with this text in a file's name. Repeatable. Default: the newest that fits.",
    },
    repeatable=["set"],
    optional_operand="folder",
)
def install(
    context: Context, folder: str | None = None, into: str | None = None, set: list[str] | None = None
) -> None:
    """Install a set of wheels into a venv, pin it there, and check that torch uses the GPU."""
    from torchkiln.cli.environments import install_set

    if not into:
        raise Refused("install needs --into VENV.", "Give a venv, or a new folder such as torch-env.")
    install_set(
        wheelhouse_named(folder), set or (), Path(into).expanduser().absolute(), dry=context.config.run.dry
    )


@command(
    flags={
        "source": "A folder, an sdist, a git URL[@REF], or a requirement such as torch-scatter.",
        "wheelhouse": "Where the set of wheels is, and where the extension's goes. Default: wheelhouse/.",
        "set": "Take the set with this text in a file's name. Repeatable. Default: the newest.",
        "env": "NAME=VALUE for its build, which does not see your shell's variables. Repeatable.",
        "build-requires": "A package that its build needs and does not declare. Repeatable.",
        "jobs": "How many compilers to run at once.",
    },
    repeatable=["set", "env", "build_requires"],
)
def extension(
    context: Context,
    source: str,
    wheelhouse: str | None = None,
    set: list[str] | None = None,
    env: list[str] | None = None,
    build_requires: list[str] | None = None,
    jobs: str | None = None,
) -> None:
    """Build, repair and verify anyone's CUDA extension, with the toolchain and GPUs of a set of wheels."""
    from torchkiln.cli.extending import build_extension

    flags = BuildFlags(jobs=jobs, wheelhouse=wheelhouse)
    build_extension(source, set or (), env or (), build_requires or (), flags, dry=context.config.run.dry)


@command(flags=_JSON)
def recipes(context: Context, json: bool = False) -> None:
    """List the shipped recipes, and how far each is proven."""
    from torchkiln.planning.resolver import catalogue, entry_lines

    if json:
        print(dumps({"format": 1, "recipes": [asdict(entry) for entry in catalogue()]}, indent=2))
    else:
        print("\n\n".join("\n".join(entry_lines(entry)) for entry in catalogue()))


@command(
    flags={
        "path": "A wheel, or a folder of wheels.",
        "gpu": "A card's name, its compute capability, or auto. Repeat it for several.",
        "driver": "The version of NVIDIA's driver on that machine, such as 470.256.02.",
        "json": "Print one JSON object.",
    },
    repeatable=["gpu"],
)
def verify(
    context: Context, path: str, gpu: list[str] | None = None, driver: str | None = None, json: bool = False
) -> None:
    """Show what is inside wheels, and whether they run on a GPU. Needs no GPU or toolkit."""
    from rich.console import Console

    from torchkiln.verification import find_wheels, verify_wheels
    from torchkiln.verification.report import show_report
    from torchkiln.verification.verify import read_target

    gpus, driver = read_target(gpu or (), driver)
    report = verify_wheels(find_wheels(Path(path).expanduser()), gpus=gpus, driver=driver)
    if json:
        print(report.model_dump_json(indent=2))
    else:
        show_report(report, Console())
    if not report.ok:
        raise Exit(code=Failed.exit_status)


@command(
    flags={
        "log": "The log of a build or of a failed import; - reads standard input.",
        "json": "Print the findings as one JSON object.",
    }
)
def diagnose(context: Context, log: str, json: bool = False) -> None:
    """Say why a build or an import failed, and what to do."""
    from torchkiln.diagnosis import diagnose_stream
    from torchkiln.diagnosis.findings import plain_text

    try:
        with open(sys.stdin.fileno() if log == "-" else Path(log).expanduser(), "rb") as stream:
            findings = diagnose_stream(stream)
    except OSError as error:
        raise Refused(
            f"Cannot read {log}: {error.strerror}.", "Give a log file, or - for standard input."
        ) from error
    if json:
        print(dumps({"findings": [finding.model_dump() for finding in findings]}, indent=2))
    else:
        print(plain_text(findings))


@target_command(
    flags={
        "to": "The folder to carry to the other machine. Default: only fill the cache.",
        "record": "Fetch for the build that this wheel's record describes, in place of the target flags.",
    }
)
def fetch(context: Context, options: Options, to: str | None = None, record: str | None = None) -> None:
    """Download all that a plan needs, for any platform, for a later build --offline."""
    from torchkiln.planning.display import show_plan
    from torchkiln.planning.resolver import plan_or_repeat
    from torchkiln.toolchains.offline import fetch_bundle

    plan = plan_or_repeat(options, record)
    if context.config.run.dry or not plan.build_needed:
        return show_plan(plan)
    folder = Path(to).expanduser().resolve() if to else None
    size = fetch_bundle(plan, folder)
    print(f"{size / 1e6:,.0f} MB are in {folder or home()}.")
    print(f"Build with the same flags and --offline{' --from THAT_FOLDER' if folder else ''}.")


@command(
    flags={
        "builds": "Remove the build trees. The compiler cache still has their objects.",
        "containers": "Remove the cache folders of builds in containers.",
        "cache": "Remove the compiler cache.",
        "toolchains": "Remove the installed Pythons, compilers, CUDA and cuDNN.",
        "downloads": "Remove what was downloaded.",
        "logs": "Remove the logs.",
        "all": "Remove all of these. Wheels stay.",
        "wheels": "Remove the wheelhouse's wheels that have a record.",
        "wheelhouse": "The folder of finished wheels. Default: wheelhouse/.",
    }
)
def clean(
    context: Context,
    builds: bool = False,
    containers: bool = False,
    cache: bool = False,
    toolchains: bool = False,
    downloads: bool = False,
    logs: bool = False,
    all: bool = False,
    wheels: bool = False,
    wheelhouse: str | None = None,
) -> None:
    """Show what torchkiln keeps on disk, and remove the kinds that flags name."""
    from torchkiln.stages.clean import kinds, remove
    from torchkiln.util.files import size_of

    named = {
        "builds": builds,
        "containers": containers,
        "cache": cache,
        "toolchains": toolchains,
        "downloads": downloads,
        "logs": logs,
    }
    named = {name: flag or all for name, flag in named.items()} | {"wheels": wheels}
    stored = kinds(wheelhouse_named(wheelhouse))
    sizes = {kind.name: size_of(kind.paths) for kind in stored}
    chosen = [] if context.config.run.dry else [kind for kind in stored if named[kind.name]]
    if chosen:
        remove(chosen)
    print(f"The cache folder is {home()}.")
    for kind in stored:
        fate = "removed" if kind in chosen else "kept"
        print(f"{sizes[kind.name] / 1e6:>10,.0f} MB  {fate:<8} {'--' + kind.name:<13} {kind.description}")


@command(
    flags={
        "wheelhouse": "A folder of wheels. Repeatable. Default: wheelhouse/.",
        "to": "The index's folder, new or from an earlier run. Default: index/ in the first wheelhouse.",
        "replace": "List a rebuilt wheel in place of the one of that name. The old file keeps its URL.",
    },
    repeatable=["wheelhouse"],
)
def index(
    context: Context, wheelhouse: list[str] | None = None, to: str | None = None, replace: bool = False
) -> None:
    """Write a static pip index of the wheels, with a page that shows which fits which GPU."""
    from torchkiln.publishing.index.sets import install_sets
    from torchkiln.publishing.index.site import update_index
    from torchkiln.util.locations import default_wheelhouse

    if context.config.run.dry:
        raise Refused("index has no dry run.", "To try it, give --to a new folder.")
    folders = [Path(name).expanduser().resolve() for name in wheelhouse or ()] or [default_wheelhouse()]
    site = Path(to).expanduser().resolve() if to else folders[0] / "index"
    entries = update_index(folders, site, replace=replace)
    for found in install_sets(entries):
        print(f"simple/{found.channel}/")
        print("".join(f"  {wheel.file}\n" for wheel in found.wheels), end="")
    print(
        f"\nOpen {(site / 'index.html').as_uri()} for the pip commands, or put the folder on any web server."
    )


@command(flags={"listen": "ADDRESS[:PORT] to listen at. Default: 127.0.0.1:10600, for this machine only."})
def scheduler(context: Context, listen: str | None = None) -> None:
    """Run a cluster's scheduler, with the token in TORCHKILN_CLUSTER_TOKEN."""
    from torchkiln.sccache.serving import run_scheduler

    run_scheduler(listen, dry=context.config.run.dry)


@command(
    flags={"listen": "[ADDRESS][:PORT] to listen at. Default: the one facing the scheduler, port 10501."}
)
def worker(context: Context, listen: str | None = None) -> None:
    """Compile for the cluster in TORCHKILN_CLUSTER, with the token in TORCHKILN_CLUSTER_TOKEN."""
    from torchkiln.sccache.serving import run_worker

    run_worker(listen, dry=context.config.run.dry)


@target_command(
    flags={
        "cases": "Some of startup, cold, one-card, warm, python and extensions. Default: all, for hours.",
        "sample": "The most compiles to time. It stops sooner once each ratio is within 15%. Default: 40.",
        "seed": "Picks the sample. Default: 1.",
        "jobs": "How many compilers to run at once.",
        "wheelhouse": "The folder that the build's wheels went to. Default: wheelhouse/.",
        "json": "Print one JSON object.",
    }
)
def bench(
    context: Context,
    options: Options,
    cases: str | None = None,
    sample: str = "40",
    seed: str = "1",
    jobs: str | None = None,
    wheelhouse: str | None = None,
    json: bool = False,
) -> None:
    """Measure a finished build of torch against a manual build, cold and warm."""
    from torchkiln.benchmark.report import report_lines, results_of
    from torchkiln.benchmark.session import CASES, measure
    from torchkiln.cli.building import logged
    from torchkiln.planning.display import show_plan
    from torchkiln.planning.resolver import resolve
    from torchkiln.stages.support.compiling import default_jobs
    from torchkiln.util.process import stop_on_signals

    chosen = CASES if cases is None else cases.lower().replace(",", " ").split()
    if not chosen or not set(chosen) <= set(CASES):
        raise Refused(f"--cases takes some of {', '.join(CASES)}, not {cases!r}.")
    numbers = {
        "size": whole_number("--sample", sample),
        "seed": whole_number("--seed", seed),
        "jobs": default_jobs() if jobs is None else whole_number("--jobs", jobs),
    }
    if context.config.run.dry:
        return show_plan(resolve(options))
    stop_on_signals()
    with logged("bench", f"Measuring: {', '.join(chosen)}"):
        measured = measure(options, chosen, wheelhouse=wheelhouse, **numbers)
    report = "\n".join(report_lines(measured))
    results = [asdict(result) | {"met": result.met} for result in results_of(measured)]
    print(dumps({"format": 1, "results": results, **asdict(measured)}, indent=2) if json else report)


def with_other_tasks(*stages: "Task[Body]") -> Collection:
    prepare_terminal()
    return Collection(
        *stages,
        install,
        extension,
        plan,
        doctor,
        recipes,
        verify,
        diagnose,
        fetch,
        clean,
        index,
        scheduler,
        worker,
        bench,
    )
