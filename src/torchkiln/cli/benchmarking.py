"""The bench task."""

from dataclasses import asdict
from json import dumps

from invoke.context import Context

from torchkiln.cli.command import target_command, whole_number
from torchkiln.errors import Refused
from torchkiln.planning.options import Options


@target_command(
    flags={
        "cases": "Some of startup, cold, warm and python. Default: all, which takes hours on two cores.",
        "sample": "How many C++ files to time. The number of CUDA files follows it. Default: 40.",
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
    """Measure a finished build of torch against the hand recipe, cold and warm."""
    from torchkiln.benchmark.report import report_lines, results_of
    from torchkiln.benchmark.session import CASES, measure
    from torchkiln.cli.build_run import logged, stop_on_signals
    from torchkiln.planning.display import show_plan
    from torchkiln.planning.resolver import resolve
    from torchkiln.stages.jobs import default_jobs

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


TASKS = [bench]
