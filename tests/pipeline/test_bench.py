"""bench: its arithmetic, and a whole run on the tiny project."""

import json
import random
import signal
from pathlib import Path

import pytest

from torchkiln.benchmark.cold import Command
from torchkiln.benchmark.extensions import ColdExtension
from torchkiln.benchmark.measurements import Measurements
from torchkiln.benchmark.rebuilds import Rebuild
from torchkiln.benchmark.recorded import whole_cold_run
from torchkiln.benchmark.report import report_lines, results_of
from torchkiln.benchmark.resuming import timed_once
from torchkiln.benchmark.sampling import MARGIN, take_sample
from torchkiln.benchmark.timing import Sample, Stratum, Timing
from torchkiln.compat.gpus import read_archs
from torchkiln.model.options import Options
from torchkiln.model.times import TIMES, Compiles, StageTime, append_time
from torchkiln.model.workspace import Workspace
from torchkiln.planning.resolver import resolve

SAMPLE = Sample(
    {
        "C++ files": Stratum(100, 200, [Timing("a.cpp", 1, 1, 0.25, 2), Timing("b.cpp", 2, 4, 0.5, 5)]),
        "CUDA files": Stratum(
            10,
            100,
            [
                Timing("a.cu", 5, 10, 0.5, 20, ours_ten=60, manual_ten=160),
                Timing("b.cu", 15, 30, 1.5, 60),
                Timing("c.cu", 5, 10, 0.5, 20, ours_ten=60, manual_ten=160),
            ],
        ),
        "C++ headers": Stratum(1, 3, [Timing("cmake_pch.hxx.cxx", 3, 10, 10, 0)]),
    },
    ten_archs=["3.5", "5.0"],
)
WARM = Rebuild(170, {"wheel": 120, "repair": 30, "verify": 10}, 97, 3, 20, 0)


def values_of(measured):
    return {result.case: result.value for result in results_of(measured)}


def test_a_sample_is_weighted_to_the_whole():
    assert SAMPLE.total("ours") == 300 + 200 + 10
    assert SAMPLE.total("manual") == 450 + 400
    assert SAMPLE.total("ours_ten") == 300 + 1200 + 10
    assert SAMPLE.total("manual_ten") == 450 + 3200


def test_both_sides_pay_for_the_steps_around_the_compiles_and_a_miss_is_called_one():
    extensions = [ColdExtension("torchvision", 30, 10), ColdExtension("torchaudio", 10, 10)]
    measured = Measurements(sample=SAMPLE, warm=WARM, extensions=extensions)
    around, checks = 120 - 70, 40
    expected = {
        "Cold, one card": (850 + around) / (510 + around + checks),
        "Cold, one card against 2": (3650 + around) / (510 + around + checks),
        "Cold, 2 architectures": (3650 + around) / (1510 + around + checks),
        "Warm, in another folder": (850 + around) / 170,
        "Cold, torchvision and torchaudio": 2,
    }
    assert {case: values_of(measured)[case] for case in expected} == pytest.approx(expected)
    missed = [line.split("  ")[0] for line in report_lines(measured) if "MISSED" in line]
    assert missed == ["Cold, one card", "Warm, in another folder", "Warm, cache hits"]


def test_a_recorded_run_is_our_side_and_sets_the_level_of_the_other():
    measured = Measurements(recorded={"wheel": 50 + 2 * 510, "repair": 25}, sample=SAMPLE, warm=WARM)
    assert values_of(measured)["Cold, one card"] == pytest.approx((50 + 2 * 850) / (50 + 2 * 510 + 25))


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        ({}, True),
        ({"hits": {"PTX": 90, "C/C++": 2}}, True),
        ({"hits": {"CUBIN": 9}}, False),
        ({"resumed": True}, False),
        ({"cpu_is_counted": False}, False),
        ({"settings": "earlier"}, False),
    ],
)
def test_only_a_whole_cold_run_counts_and_a_later_warm_one_does_not_replace_it(tmp_path, change, counts):
    space = Workspace(resolve(Options(recipe="kepler-1.13")), tmp_path)
    torch = space.plan.projects[0]
    cold = {"settings": space.compile_settings(torch), "misses": {"C/C++": 100, "CUBIN": 10, "PTX": 10}}
    (tmp_path / TIMES).write_bytes(b'{"stage": "cut sh\xff\n')
    for stage, seconds, compiles in [
        ("wheel torch for 3.8", 900, Compiles(**cold | change)),
        ("repair torch for 3.8", 30, None),
        ("repair torchvision for 3.8", 3, None),
        ("wheel torch for 3.9", 60, Compiles(**cold | {"hits": {"C/C++": 900}})),
    ]:
        append_time(
            tmp_path, StageTime(stage=stage, ended=0, seconds=1, cpu_seconds=seconds, compiles=compiles)
        )
    assert whole_cold_run(space, torch) == ({"wheel": 900, "repair": 30} if counts else None)


def made_up_build():
    """Each command's true times. Sizes are skewed, and only roughly right."""
    chance, timings = random.Random(0), {}
    for name, count, seconds, gain in [
        (".cpp", 600, 4, 1.2),
        (".unity.cpp", 150, 25, 4),
        (".unity.cu", 40, 120, 2),
    ]:
        for number in range(count):
            size = seconds * chance.lognormvariate(0, 0.8)
            ours = size * chance.lognormvariate(0, 0.2)
            manual = ours * gain * chance.lognormvariate(0, 0.35)
            command = Command(f"{number}{name}", Path(), (), size)
            timings[command] = Timing(command.source, size, ours, 0.5, manual)
    return timings


def sampled(timings, seed, most=60):
    measured = Measurements()

    def time_trials(trials):
        return [timings[trial.command] for trial in trials]

    take_sample(measured, list(timings), [], time_trials, most=most, seed=seed, at_once=2)
    return measured


def test_the_sample_grows_until_its_interval_is_narrow_and_that_mostly_holds_the_truth():
    timings = made_up_build()
    truth = sum(each.manual for each in timings.values()) / sum(each.ours for each in timings.values())
    results = [next(results_of(sampled(timings, seed))) for seed in range(40)]
    assert all(result.spread[1] <= result.value * MARGIN for result in results)
    assert sum(result.spread[0] <= truth <= result.spread[1] for result in results) >= 32


def test_a_seed_gives_one_sample_and_one_that_is_cut_short_says_so():
    timings = made_up_build()
    assert sampled(timings, 5) == sampled(dict(reversed(timings.items())), 5) != sampled(timings, 6)
    cut_short = sampled(timings, 5, most=1)
    assert cut_short.sample.draws == 9
    assert "A larger --sample" in "\n".join(report_lines(cut_short))


def test_a_kept_timing_serves_only_its_own_trial_and_a_damaged_one_is_taken_again(tmp_path):
    first, second = (Timing("a.cu", 5, ours, 0.5, 20, 60, 160) for ours in (10, 11))
    assert timed_once(tmp_path, "a trial", lambda: first) == (first, False)
    assert timed_once(tmp_path, "a trial", pytest.fail) == (first, True)
    assert timed_once(tmp_path, "another", lambda: second) == (second, False)
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert timed_once(tmp_path, "a trial", lambda: second) == (second, False)


def test_a_manual_build_has_the_same_architectures_and_none_of_our_flags():
    ours = "g++ -O2 -Wp,-fmacro-prefix-map=/a=. --param=ggc-min-heapsize=1 -include /a/cmake_pch.hxx -c a.cpp"
    assert Command("a.cpp", Path(), tuple(ours.split()), 1).manual() == [["g++", "-O2", "-c", "a.cpp"]]
    cuda = Command("a.cu", Path(), ("nvcc", "-gencode", "arch=compute_50,code=sm_50", "-c", "a.cu"), 1)
    assert cuda.manual() == [list(cuda.words)]
    (wide,) = cuda.for_archs(read_archs("3.5 8.6+PTX")).manual()
    assert [word.split("=")[-1] for word in wide[4::2]] == ["sm_35", "sm_86", "compute_86"]
    (device,) = cuda.device_code(["6.1"], random.Random(0))
    assert device == ["nvcc", "--cubin", "a.cu", "-gencode", "arch=compute_61,code=sm_61"]


@pytest.mark.real_tools
@pytest.mark.thorough
def test_a_build_is_measured_and_left_as_it_was(kiln):
    kiln.set_recipe()
    kiln.forget_compiled_work()
    kiln.invoke("build")
    folders = sorted(kiln.home.glob("builds/[!.]*"))
    printed = kiln.invoke("bench", "--json", "--sample", "1")
    report = json.loads(printed[printed.index('{\n  "format"') :])
    results = {result["case"]: result for result in report["results"]}
    assert [result["target"] for result in results.values()][:6] == [2, 5, 1.8, 25, 20, 1.8]
    assert results["Warm, nvcc's cache hits"]["value"] == 100
    assert report["warm"]["hits"] > report["warm"]["nvcc_hits"] > 0
    assert report["second_python"]["nvcc_misses"] == 0
    assert report["second_python"]["stages"]["verify"] > 0
    assert min(report["recorded"][stage] for stage in ("wheel", "repair", "verify")) > 0
    (cuda,) = report["sample"]["strata"]["CUDA files"]["timings"]
    assert None not in cuda.values()
    assert [each["project"] for each in report["extensions"]] == ["torchvision"]

    flags = ["--cases", "one-card", "--sample", "1", "--jobs", "1"]
    with kiln.start("bench", *flags) as stopped:
        first = next(line for line in stopped.stdout if " s, manual " in line)
        stopped.send_signal(signal.SIGTERM)
        stopped.communicate()
    assert (stopped.returncode, kiln.processes()) == (130, [])
    printed = kiln.invoke("bench", *flags)
    assert f"{first.rstrip()}, from the run that was stopped" in printed
    assert not list(kiln.home.glob("builds/*/timings"))
    assert [line.split("  ")[0] for line in printed.splitlines() if "Cold, " in line] == ["Cold, one card"]
    assert sorted(kiln.home.glob("builds/[!.]*")) == folders
    assert "wheel torch for 3.8: up to date" in kiln.invoke("build")


@pytest.mark.real_tools
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--arch", "5.0"], "First run: invoke build --recipe"),
        (["--cases", "hot"], "--cases takes some of startup, cold, one-card, warm"),
        (["--sample", "0"], "--sample takes a whole number"),
        (["--only", "torchvision"], "this plan has none"),
    ],
)
def test_what_cannot_be_measured_is_refused(kiln, flags, message):
    assert message in kiln.invoke("bench", *flags, status=2)
