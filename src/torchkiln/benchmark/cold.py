"""Times a finished build's compile commands, as a manual build and as torchkiln runs them."""

import json
import os
import random
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import active_children, get_context
from pathlib import Path

from torchkiln.benchmark.resuming import timed_once, until_finished
from torchkiln.benchmark.timing import Timing
from torchkiln.compat import facts
from torchkiln.compat.gpus import ArchList, read_archs
from torchkiln.model.plan import Plan
from torchkiln.model.workspace import Workspace
from torchkiln.planning.costs import step_seconds
from torchkiln.planning.recipes import find_recipe
from torchkiln.platforms import platform_for
from torchkiln.platforms.environment import tool_environment
from torchkiln.sccache.launcher import PRECOMPILED, without_precompiled_headers
from torchkiln.sccache.session import compiler_cache
from torchkiln.sccache.unity import is_group, members_of, with_values
from torchkiln.stages.deps import deps
from torchkiln.util.cpu_time import cpu_time_of
from torchkiln.util.process import run, stop_build_processes
from torchkiln.util.reporting import say

_OUR_FLAGS = ("--param=ggc-min-heapsize", "-fmacro-prefix-map")
_TEN_ARCHS_RECIPE = "cuda-11.4"
_LEAST_OF_USUAL = 0.25  # a step that ninja saw end sooner may have been a cache hit
_CLOCK_TICK = 0.01


@dataclass(frozen=True)
class Command:
    source: str
    folder: Path
    words: tuple[str, ...]  # without the output
    size: float  # a guess at its seconds

    @property
    def is_cuda(self) -> bool:
        return self.source.endswith(".cu")

    @property
    def is_header(self) -> bool:
        return self.source.endswith(f"{PRECOMPILED}.cxx")

    @property
    def stratum(self) -> str:
        """Groups gain far more than single files do."""
        kind = "headers" if self.is_header else "groups" if is_group(self.source) else "files"
        return f"{'CUDA' if self.is_cuda else 'C++'} {kind}"

    def for_archs(self, archs: ArchList) -> "Command":
        words = [word for word in self.words if word != "-gencode" and "arch=compute_" not in word]
        for arch in archs.archs:
            number = arch.replace(".", "")
            for kind in ("sm", "compute") if arch in archs.ptx else ("sm",):
                words += ["-gencode", f"arch=compute_{number},code={kind}_{number}"]
        return replace(self, words=tuple(words))

    def manual(self) -> list[list[str]]:
        """One command for each source of a unity group, and none for precompiled headers."""
        words = without_precompiled_headers(list(self.words))
        words = [word for word in words if not any(flag in word for flag in _OUR_FLAGS)]
        sources = members_of(self.source) if is_group(self.source) else [self.source]
        return [] if self.is_header else [with_values(words, {"-c": source}) for source in sources]

    def device_code(self, archs: Sequence[str], chance: random.Random) -> list[list[str]]:
        """What a further architecture adds to each manual command. Each source draws its own."""
        narrowed = {arch: self.for_archs(ArchList.of([arch], ())).manual() for arch in archs}
        drawn = (narrowed[chance.choice(archs)][number] for number in range(len(self.manual())))
        return [["--cubin" if word == "-c" else word for word in words] for words in drawn]


@dataclass(frozen=True)
class Trial:
    command: Command
    for_ten: bool
    seed: int


def compiled_commands(plan: Plan, build: Path) -> list[Command]:
    commands, logged = [], _logged_seconds(build)
    for entry in json.loads((build / "compile_commands.json").read_bytes()):
        words, folder = shlex.split(entry["command"]), Path(entry["directory"])
        at = words.index("-o")
        if (folder / (output := words[at + 1])).exists():
            size = max(logged.get(output, 0), _LEAST_OF_USUAL * step_seconds(plan, output))
            commands.append(Command(entry["file"], folder, (*words[:at], *words[at + 2 :]), size))
    return commands


def _logged_seconds(build: Path) -> dict[str, float]:
    rows = (line.split("\t") for line in (build / ".ninja_log").read_text(errors="replace").splitlines())
    return {row[3]: (int(row[1]) - int(row[0])) / 1000 for row in rows if len(row) == 5}


def ten_archs(plan: Plan) -> ArchList:
    """The cuda-11.4 recipe's ten, or those of them that this nvcc has."""
    ten = read_archs(str(find_recipe(_TEN_ARCHS_RECIPE).read().archs))
    cuda = facts.cuda(plan.cuda)
    return ArchList.of((arch for arch in ten.archs if not cuda or arch in cuda.archs), ten.ptx)


@contextmanager
def trial_timer(space: Workspace, jobs: int) -> Iterator[Callable[[Sequence[Trial]], Iterator[Timing]]]:
    env, launcher = tool_environment(space, deps(space)), platform_for(space.plan).launcher(space)
    # Processes, because each counts the time of all that runs below it.
    with (
        until_finished(space.root / "timings") as kept,
        ProcessPoolExecutor(jobs, get_context("fork")) as workers,
    ):
        try:
            yield partial(workers.map, partial(_run_trial, kept, partial(_time_trial, space, env, launcher)))
        except BaseException:  # the pool would wait for its trials, which can take an hour
            for worker in active_children():
                worker.kill()
            stop_build_processes(space.root)
            raise


def _run_trial(kept: Path, time: Callable[[Trial], Timing], trial: Trial) -> Timing:
    timing, is_earlier = timed_once(kept, trial, partial(time, trial))
    note = ", from the run that was stopped" * is_earlier
    say(f"    {timing.file}: {timing.ours:.1f} s, manual {timing.manual:.1f} s{note}")
    return timing


def _time_trial(space: Workspace, env: dict[str, str], launcher: Path, trial: Trial) -> Timing:
    command = trial.command
    with tempfile.TemporaryDirectory(dir=space.scratch) as scratch:

        def seconds(words: Sequence[str | Path], env: dict[str, str] = env) -> float:
            outputs = ("-MD", "-MT", "object", "-MF", f"{scratch}/object.d", "-o", f"{scratch}/object.o")
            return max(_CLOCK_TICK, cpu_time_of(lambda: run([*words, *outputs], cwd=command.folder, env=env)))

        def from_empty_cache(words: Sequence[str], runs: int) -> list[float]:
            os.environ["SCCACHE_DIR"] = tempfile.mkdtemp(dir=scratch)
            nothing = Path(scratch, f"empty{Path(command.source).suffix}")
            nothing.touch()
            with compiler_cache(space) as cache:
                # A server examines each compiler once, which a whole build does not notice.
                bare = without_precompiled_headers(list(command.words))
                seconds([launcher, *with_values(bare, {"-c": str(nothing)})], env | cache)
                return [seconds([launcher, *words], env | cache) for _ in range(runs)]

        ours, hit = from_empty_cache(command.words, 2)
        timing = Timing(
            Path(command.source).name, command.size, ours, hit, sum(map(seconds, command.manual()))
        )
        if trial.for_ten:
            # Plain nvcc compiles each architecture apart, so one of them stands for the rest.
            ten, chance = ten_archs(space.plan), random.Random(f"{trial.seed} {timing.file}")
            others = [arch for arch in ten.archs if arch not in space.plan.archs]
            further = (len(ten.archs) - 1) * sum(map(seconds, command.device_code(others, chance)))
            (ours_ten,) = from_empty_cache(command.for_archs(ten).words, 1)
            timing = replace(timing, ours_ten=ours_ten, manual_ten=timing.manual + further)
    return timing
