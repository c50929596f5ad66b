"""The bar over a project's compile, and its time left."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from torchkiln.model.options import Options
from torchkiln.model.times import Compiles
from torchkiln.model.workspace import Workspace
from torchkiln.planning.costs import compile_minutes, finishing_minutes, step_seconds
from torchkiln.planning.resolver import resolve
from torchkiln.stages.support import compiling
from torchkiln.stages.support.compile_progress import CompileProgress
from torchkiln.stages.support.forecast import Forecast

JOBS = 2
CUDA = [f"CMakeFiles/torch_cuda.dir/{number}.unity.cu.o" for number in range(40)]
CPP = [f"CMakeFiles/torch_cpu.dir/{number}.unity.cpp.o" for number in range(200)]


@pytest.fixture(scope="module")
def plan():
    return resolve(Options(recipe="kepler-2.6-registries"))


class Watched:
    """A compile on a clock of its own. `shown` has each time, share and time left."""

    def __init__(self, plan, project=0, compiles=None, speed=1):
        self.now, self.shown = 0, []
        self.progress = CompileProgress(
            plan,
            plan.projects[project],
            compiles or Compiles(),
            lambda share, left: self.shown.append((self.now, share, left)),
            speed=speed,
            jobs=JOBS,
            clock=lambda: self.now,
        )

    def finish(self, steps, seconds):
        for number, step in enumerate(steps, 1):
            self.now += seconds
            assert self.progress.follow(f"[{number}/{len(steps)}] {step}")

    @property
    def shares(self):
        return [share for _, share, _ in self.shown]


def alone(plan):
    return plan.model_copy(update={"projects": plan.projects[:1]})


def building(objects):
    return [f"Building CXX object {name}" for name in objects]


def test_steps_count_by_their_cost_and_a_resumed_build_starts_where_it_was(plan):
    tiny = [f"CMakeFiles/microkernels-prod.dir/{number}.c.o" for number in range(800)]
    first, resumed = Watched(plan), Watched(plan)
    first.progress.expect([*tiny, *CUDA], building([*tiny, *CUDA]))
    first.finish(building([*tiny, *CUDA[:10]]), 1)
    assert first.shares[len(tiny)] < 0.1
    resumed.progress.expect([*tiny, *CUDA], [step.replace("/", "\\") for step in building(CUDA[10:])])
    assert resumed.shares == [pytest.approx(first.shares[-1])]


def test_the_time_left_counts_later_projects_and_stages(plan):
    watched = Watched(plan, speed=0.5)
    watched.progress.expect(CPP, [])
    compiles = sum(compile_minutes(plan, project) for project in plan.projects[1:])
    minutes = (compiles / 2 + sum(map(finishing_minutes, plan.projects))) / 0.5
    assert watched.shown == [(0, 1, pytest.approx(60 * minutes))]


@pytest.mark.parametrize(("cuda", "cpp"), [(3, 2), (3, 15)], ids=["warm", "only CUDA is cached"])
def test_the_time_left_follows_the_cache(plan, cuda, cpp):
    watched = Watched(alone(plan))
    watched.progress.expect([*CUDA, *CPP], building([*CUDA, *CPP]))
    watched.finish(building(CUDA), cuda)
    watched.finish(building(CPP), cpp)
    end = watched.now + 60 * finishing_minutes(plan.projects[0])
    assert all(left == pytest.approx(end - now, rel=0.3) for now, _, left in watched.shown if now > end / 2)


def steps_of(log):
    """When each step ended, and its name."""
    _, *lines = Path(__file__).with_name(f"steps-{log}.tsv").read_text().splitlines()
    return [(int(ended), f"CMakeFiles/{name}") for ended, name in (line.split("\t") for line in lines)]


def speed_in(plan, log):
    steps = steps_of(log)
    return sum(step_seconds(plan, name) for _, name in steps) / (JOBS * steps[-1][0])


@pytest.mark.parametrize(
    ("recipe", "arch", "log", "earlier", "steps_off", "worst"),
    [
        ("kepler-2.6-registries", None, "2.6", None, 0, 0.25),
        ("kepler-1.13", None, "1.13", None, 1, 0.3),
        ("kepler-1.13", "3.5 3.7", "1.13-two", None, 3, 0.3),
        ("kepler-1.13", "3.5 3.7", "1.13-second-python", "1.13-two", 23, 0.75),
        ("kepler-2.6-registries", None, "2.6-cold", None, 0, 0.25),
        ("kepler-2.6-registries", None, "2.6-resumed", "2.6-cold", 4, 0.27),
        ("kepler-2.6-registries", None, "2.6-second-python", "2.6-cold", 36, 0.65),
    ],
)
def test_the_time_left_is_mostly_within_a_quarter_on_real_logs(recipe, arch, log, earlier, steps_off, worst):
    plan, steps = resolve(Options(recipe=recipe, arch=arch)), steps_of(log)
    speed = speed_in(plan, earlier) if earlier else 1
    watched = Watched(alone(plan), speed=speed)
    watched.progress.expect([], [name for _, name in steps])
    for ended, name in steps:
        watched.finish([name], ended - watched.now)
    end = watched.now + 60 * finishing_minutes(plan.projects[0]) / speed
    errors = [abs(left / (end - now) - 1) for now, _, left in watched.shown if now >= watched.now / 10]
    assert sum(error > 0.25 for error in errors) <= steps_off
    assert max(errors) < worst
    assert watched.shares == sorted(watched.shares)


@pytest.mark.parametrize("name", ["torchvision", "an-extension"])
def test_setuptools_runs_ninja_again_and_again_and_the_bar_does_not_go_back(plan, name):
    plan = plan.model_copy(update={"projects": (plan.projects[1].model_copy(update={"name": name}),)})
    compiles, shares = Compiles(), []
    for _attempt in range(2):
        watched = Watched(plan, compiles=compiles)
        for count in (3, 9):
            watched.finish([f"c++ -c {number}.cpp -o {number}.o" for number in range(count)], 5)
        assert not watched.progress.follow("running install")
        assert watched.shown[-2][2] > 0
        shares += watched.shares
    assert shares == sorted(shares)
    assert shares[0] < shares[-1] <= 1


@pytest.mark.real_tools
def test_one_bar_spans_a_retry(plan, cmake4, tmp_path, monkeypatch):
    torch = plan.projects[0].model_copy(update={"patches": ()})
    space = Workspace(plan.model_copy(update={"projects": (torch,)}), tmp_path)
    tree, shares = space.tree(torch), []
    tree.mkdir()
    for number in range(9):
        (tree / f"{number}.c").write_text(f"int a{number};\n")
    (tree / "5.c").write_text("#error Killed signal terminated program cc1plus\n")
    (tree / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.19)\nproject(A C)\n"
        "file(GLOB all CONFIGURE_DEPENDS *.c)\nadd_library(a SHARED ${all})\n"
    )
    env = os.environ | {"PATH": os.pathsep.join([*map(str, cmake4), os.environ["PATH"]]), "MAX_JOBS": "1"}
    subprocess.run([cmake4[0] / "cmake", "-GNinja", "-S.", "-Bbuild"], cwd=tree, env=env, check=True)

    def attempt(jobs, watch):
        try:
            compiling.compile_project(space, None, torch, env, watch)
        finally:
            (tree / "5.c").write_text("int a5;\n")

    monkeypatch.setattr(compiling, "run_backend", lambda *arguments: None)
    bar = contextlib.nullcontext(lambda share, left: shares.append(share))
    monkeypatch.setattr(compiling, "progress_bar", lambda title, left_of: bar)
    compiling.retry_transient_failures(space, attempt, 2)
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, pytest.approx(1))
    assert len(set(shares)) > 5
    assert not space.compiles.resumed


def test_a_light_first_step_behind_long_ones_does_not_promise_hours():
    forecast = Forecast(expected_pace=0.5, now=0)
    forecast.add(work=0.5, now=100)
    assert forecast.pace <= 0.75
