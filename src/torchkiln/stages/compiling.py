"""Runs a configured project's compilers, and goes on after the faults that pass."""

import re
from collections.abc import Callable
from pathlib import Path

from torchkiln.data import table
from torchkiln.planning.plan import ProjectPlan
from torchkiln.platforms import platform_for
from torchkiln.running.process import CommandFailed, run
from torchkiln.running.reporting import Advance, progress, say
from torchkiln.stages.jobs import job_settings
from torchkiln.stages.nox_session import run_step
from torchkiln.stages.workspace import Tools, Workspace

OnLine = Callable[[str], None]

_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] ")
_CUDA_OBJECT = re.compile(r"^build (\S+\.cu\.o(?:bj)?):", re.MULTILINE)


def outlasting_faults(space: Workspace, attempt: Callable[[int, OnLine], None], jobs: int) -> None:
    """`attempt` gets the number of jobs, and a function to show each line of its output to."""
    faults = table("building")["faults"]
    patterns, retries = faults[platform_for(space.plan).system], faults["passing_retries"]
    seen: set[str] = set()

    def watch(line: str) -> None:
        seen.update(fault for fault in patterns if any(re.search(each, line) for each in patterns[fault]))

    while True:
        try:
            return attempt(jobs, watch)
        except CommandFailed:
            if "out_of_memory" in seen and jobs > 1:
                say("    a compiler was killed, most likely for lack of memory")
                jobs //= 2
            elif "passing" in seen and retries:
                say("    nvcc failed in a way that it is known to at random; trying again")
                retries -= 1
            else:
                raise
            seen.clear()


def compile_project(
    space: Workspace, tools: Tools, project: ProjectPlan, env: dict[str, str], jobs: int, watch: OnLine
) -> None:
    def following(advance: Advance) -> OnLine:
        def follow(line: str) -> None:
            if status := _NINJA_STATUS.match(line):
                advance(int(status[1]), int(status[2]))
            else:
                watch(line)

        return follow

    env = env | job_settings(jobs)
    say(f"    compiling with {env['MAX_JOBS']} job{'' if env['MAX_JOBS'] == '1' else 's'}")
    if manifest := _cuda_manifest(space.tree(project) / "build"):
        with progress(f"{project.name}'s CUDA files") as advance:
            command = ["ninja", "-f", manifest.name, "-j", env["MAX_JOBS"], "cuda_files"]
            run(command, cwd=manifest.parent, env=env, on_line=following(advance))
    with progress(project.name) as advance:
        run_step(space, tools.python, env, "wheel", project.name, on_line=following(advance))


def _cuda_manifest(build: Path) -> Path | None:
    """The CUDA files go first: an old card's build breaks there, and should not wait for hours of C++."""
    whole, manifest = build / "build.ninja", build / "cuda-files.ninja"
    objects = _CUDA_OBJECT.findall(whole.read_text(encoding="utf-8")) if whole.exists() else []
    if not objects:
        return None
    text = f"include build.ninja\nbuild cuda_files: phony {' '.join(objects)}\n"
    manifest.write_text(text, encoding="utf-8")
    return manifest
