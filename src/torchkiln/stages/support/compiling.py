"""Runs a configured project's compilers: how many, and again after a transient failure."""

import re
import time
from collections.abc import Callable, Iterable, Mapping

import psutil

from torchkiln.compat.facts import needs_table, switch_table
from torchkiln.host.machine import GIB, usable_cores, usable_memory
from torchkiln.host.speed import core_speed
from torchkiln.model.plan import ProjectPlan
from torchkiln.model.times import Compiles
from torchkiln.model.workspace import Tools, Workspace
from torchkiln.planning.switches import advice_to_leave_out
from torchkiln.platforms import platform_for
from torchkiln.sccache.headers import give_equal_headers_one_date
from torchkiln.sccache.launcher import LOCAL_JOBS
from torchkiln.sccache.settings import jobs_with_cluster
from torchkiln.stages.support.build_venv import run_backend
from torchkiln.stages.support.compile_order import (
    GENERATED,
    ORDERED_MANIFEST,
    ask_ninja,
    wheel_objects,
    write_ordered_manifest,
)
from torchkiln.stages.support.compile_progress import CompileProgress, steps_in
from torchkiln.util.data import table
from torchkiln.util.process import CommandFailed, run
from torchkiln.util.reporting import listening, progress_bar, say

OnLine = Callable[[str], None]
_CACHE_COUNT = re.compile(r"^Cache (hits|misses) \((.+)\) +(\d+)$", re.MULTILINE)


def retry_transient_failures(space: Workspace, attempt: Callable[[int, OnLine], None], jobs: int) -> None:
    """`attempt` gets the number of jobs, and a function to show each line of its output to."""
    faults = table("building")["faults"]
    patterns, retries = faults[platform_for(space.plan).system], faults["transient_retries"]
    seen: set[str] = set()

    def watch(line: str) -> None:
        seen.update(fault for fault in patterns if any(re.search(each, line) for each in patterns[fault]))

    while True:
        try:
            with listening(lambda text: _count_cache_use(space.compiles, text)):
                return attempt(jobs, watch)
        except CommandFailed:
            if "out_of_memory" in seen and jobs > 1:
                say("    a compiler was killed, most likely for lack of memory")
                jobs //= 2
            elif "transient" in seen and retries:
                say("    nvcc failed with a known transient error; trying again")
                retries -= 1
            else:
                raise
            seen.clear()


def _count_cache_use(compiles: Compiles, logged: str) -> None:
    """Each of an attempt's sccache servers logs its statistics as it stops."""
    for outcome, language, number in _CACHE_COUNT.findall(logged):
        counts = compiles.hits if outcome == "hits" else compiles.misses
        counts[language] = counts.get(language, 0) + int(number)


def compile_project(
    space: Workspace, tools: Tools, project: ProjectPlan, env: dict[str, str], watch: OnLine
) -> None:
    build, jobs = space.tree(project) / "build", int(env["MAX_JOBS"])
    say(f"    compiling with {jobs} job{'s' * (jobs > 1)}")
    objects = wheel_objects(build, env)
    _note_attempt(space, project, objects, env)
    with progress_bar(project.name, left_of="the whole build") as show:
        progress = CompileProgress(
            space.plan, project, space.compiles, show, speed=core_speed(), jobs=jobs, clock=time.monotonic
        )

        def follow(line: str) -> None:
            if not progress.follow(line):
                watch(line)

        if objects:
            write_ordered_manifest(build, env, project.patches, objects)
            ninja = ("-f", ORDERED_MANIFEST, "-j", str(jobs))
            # Apart: until a generator has run, a dry run takes all of its outputs for changed.
            run(["ninja", *ninja, GENERATED], cwd=build, env=env, on_line=follow)
            give_equal_headers_one_date(build / "aten")
            progress.expect(objects, steps_in(ask_ninja(build, env, *ninja, "-n", "all")))
            run(["ninja", *ninja, "all"], cwd=build, env=env, on_line=follow)
        run_backend(space, tools, project, "wheel", env, follow)


def _note_attempt(
    space: Workspace, project: ProjectPlan, objects: Iterable[str], env: Mapping[str, str]
) -> None:
    compiles, build = space.compiles, space.tree(project) / "build"
    if not compiles.settings:
        compiles.settings = space.compile_settings(project)
        compiles.resumed = any((build / name).exists() for name in objects) or any(
            build.glob("temp.*/**/*.o")
        )
    if LOCAL_JOBS in env or platform_for(space.plan).system != "linux":
        compiles.cpu_is_counted = False


def optional_part_advice(project: ProjectPlan, output: str) -> str:
    """How to do without the part that failed to compile, if the wheel can."""
    failed = " ".join(re.findall(r"^FAILED: (.*)", output, re.MULTILINE)).replace("\\", "/")
    parts = switch_table().optional.values()
    switch = next((p.switch for p in parts if p.project == project.name and re.search(p.objects, failed)), "")
    return advice_to_leave_out(switch) if switch else ""


def default_jobs() -> int:
    """One for each core, as far as the free memory goes. A container's limit counts."""
    return needs_table().memory.jobs(_free_memory(), usable_cores())


def job_settings(jobs: int) -> dict[str, str]:
    """The variables that tell upstream's builds, and the launcher, how much may run together."""
    memory, started = needs_table().memory, jobs_with_cluster(jobs)
    return {
        "MAX_JOBS": str(started),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(started),
        "TORCHKILN_HEAVY_JOBS": str(memory.heavy_jobs(_free_memory(), jobs)),
        "TORCHKILN_HEAVY_FILES": f"/({'|'.join(memory.heavy_files)})$",
    }


def _free_memory() -> float:
    return min(psutil.virtual_memory().available, usable_memory()) / GIB
