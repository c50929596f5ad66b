"""Kills at random moments, a full disk and builds side by side, with real processes."""

import contextlib
import os
import random
import re
import shlex
import shutil
import signal
import time
import zipfile
from collections import Counter

import psutil
import pytest

pytestmark = pytest.mark.real_tools

KILL_ROUNDS = int(os.environ.get("KILL_ROUNDS", 1))  # each stops a cold build in every stage
# Each stage, and about the seconds that it takes on the tiny project.
STAGES = {
    "deps": 0.5,
    "venv": 6,
    "libs": 6,
    "clone torch": 0.2,
    "patch torch": 0.05,
    "wheel torch for 3.8": 3,
    "compiling with": 3,
    "repair torch for": 5,
    "verify torch for": 1,
    "install torch": 2,
    "wheel torchvision": 3,
    "repair torchvision": 0.5,
}


@pytest.fixture(scope="module")
def reference(kiln):
    kiln.set_recipe()
    kiln.invoke("build")
    return kiln.contents()


def start_cold(kiln):
    for folder in ("builds", "sccache", "logs"):
        shutil.rmtree(kiln.home / folder, ignore_errors=True)
    shutil.rmtree(kiln.wheelhouse, ignore_errors=True)


def ctrl_c(build):
    build.send_signal(signal.SIGINT)


def kill_torchkiln_alone(build):
    build.kill()


def kill_everything(build):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(build.pid), *psutil.Process(build.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def stop_during(kiln, stage, delay, stop):
    """Returns whether the build was still running to be stopped."""
    with kiln.start("build") as build:
        screen = ""
        while stage not in screen and (line := build.stdout.readline()):
            screen += line
        time.sleep(delay)
        stop(build)
        screen += build.stdout.read()
    assert build.returncode in (0, 130, -signal.SIGINT, -signal.SIGKILL), screen
    if stop is ctrl_c:
        assert kiln.processes() == []
    for path in kiln.wheelhouse.glob("*"):
        assert path.suffix == ".json" or zipfile.ZipFile(path).testzip() is None
    return build.returncode != 0


@pytest.mark.thorough
def test_builds_stopped_at_random_moments_end_in_the_same_wheels(kiln, reference):
    chance = random.Random(35)
    for _ in range(KILL_ROUNDS):
        start_cold(kiln)
        kills = 0
        for stage, seconds in STAGES.items():
            stop = chance.choice([ctrl_c, kill_torchkiln_alone, kill_everything])
            kills += stop_during(kiln, stage, chance.uniform(0, seconds), stop)
        assert kills >= len(STAGES) // 2  # a fast machine may finish before the later ones
        kiln.invoke("build")
        assert kiln.contents() == reference
        logs = "".join(path.read_text() for path in (kiln.home / "logs").iterdir())
        finished = Counter(re.findall(r"Building \w+ object CMakeFiles/(?:c10|torch_|caffe2)\S+", logs))
        assert set(finished.values()) == {1}, finished


def test_builds_of_one_recipe_and_of_two_run_side_by_side(kiln, reference, tmp_path):
    kiln.forget_compiled_work()
    other = kiln.writing_to(tmp_path)
    builds = [
        kiln.start("build"),
        kiln.start("build"),
        other.start("build", "--only", "torch", "--arch", "5.0"),
    ]
    screens = [build.communicate()[0] for build in builds]
    assert [build.returncode for build in builds] == [0, 0, 0], screens
    assert any("waiting for another torchkiln" in screen for screen in screens[:2])
    assert kiln.contents() == reference
    kiln.run([*kiln.program, "verify", tmp_path, "--gpu", "5.0"])
    kiln.run([*kiln.program, "verify", tmp_path, "--gpu", "3.5"], status=1)


def test_a_small_disk_is_refused_and_a_full_one_is_survived(kiln, reference, namespaces, tmp_path):
    builds = shlex.quote(str(kiln.home / "builds"))
    build = shlex.join(map(str, kiln.writing_to(tmp_path).command("build", "--only", "torch")))
    script = f"""
        mount -t tmpfs -o size=1g tmpfs {builds}
        {build}; echo "refused with $?"
        {build.replace(" build ", " libs ")} --ignore-disk
        used=$(df --output=used {builds} | tail -n 1)
        mount -o remount,size=$((used + 20000))k {builds}
        {build} --ignore-disk; echo "full with $?"
        mount -o remount,size=2g {builds}
        {build} --ignore-disk
    """
    screen = kiln.run([*namespaces, "--mount", "sh", "-c", script])
    refused, full, resumed = re.split(r"refused with 2|full with 1", screen)
    assert "needs at least" in refused
    assert re.search(r"disk is full|disk-full", full), full
    assert "wheel torch for 3.8: up to date" in resumed
    assert (tmp_path / kiln.wheel("torch").name).read_bytes() == kiln.wheel("torch").read_bytes()
