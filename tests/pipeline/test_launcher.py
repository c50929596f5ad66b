"""The launcher, with real nvcc, gcc and sccache."""

import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from pipeline.nvcc_commands import KERNEL, gencode, nvcc_command

from torchkiln.compat.facts import needs_table
from torchkiln.diagnosis import diagnose_log
from torchkiln.sccache.unity import group_text
from torchkiln.stages.patch import update_tree
from torchkiln.stages.support.compiling import job_settings
from torchkiln.util.data import table

pytestmark = pytest.mark.real_tools


def test_device_code_is_found_from_another_folder(compiling, toolchain):
    for name in ("first", "a-second-one"):
        with compiling(name) as (root, compile_):
            (root / "add.cu").write_text(KERNEL)
            command = nvcc_command(toolchain, root / "add.cu", "-DSTEP=1", *gencode(35))
            assert compile_(*command, "-o", "add.o").returncode == 0
    counts = dict(re.findall(r"^Cache (hits|misses) +(\d+)$", (root / "log").read_text(), re.MULTILINE))
    assert counts == {"hits": "4", "misses": "0"}


def test_a_groups_preprocessed_text_is_the_same_for_any_length_of_folder(toolchain, tmp_path):
    texts = set()
    for length in range(1, 140):
        source = tmp_path / ("f" * length) / "a.cpp"
        source.parent.mkdir()
        source.write_text("int a;\n")
        (tmp_path / "a.unity.cpp").write_text(group_text({str(source): []}))
        text = subprocess.check_output([toolchain.gcc / "bin/g++", "-E", tmp_path / "a.unity.cpp"], text=True)
        texts.add(text.replace(str(source), "a.cpp"))
    assert len(texts) == 1


def test_a_header_that_only_the_device_reads_is_in_the_key_and_the_dependencies(compiling, toolchain):
    objects = []
    with compiling("edited") as (root, compile_):
        device_only = '#ifdef __CUDA_ARCH__\n#include "step.h"\n#else\n#define STEP 0\n#endif\n'
        (root / "add.cu").write_text(device_only + KERNEL)
        command = nvcc_command(toolchain, root / "add.cu", *gencode(35), "-MD", "-MF", "add.d", "-o", "add.o")
        for step in (1, 2, 1):
            (root / "step.h").write_text(f"#define STEP {step}\n")
            assert compile_(*command).returncode == 0
            objects.append((root / "add.o").read_bytes())
        assert "step.h" in (root / "add.d").read_text()
        (root / "step.h").write_text("#error no step\n")
        broken = compile_(*nvcc_command(toolchain, root / "add.cu", *gencode(35), "-o", "add.o"))
    assert objects[0] == objects[2] != objects[1]
    assert broken.returncode != 0
    assert "#error no step" in broken.stderr


@pytest.mark.parametrize(
    "flags",
    [("-MD", "-MF"), ("--generate-dependencies-with-compile", "--dependency-output"), ("-MMD", "-MF")],
)
def test_the_depfile_has_what_the_host_or_any_architecture_reads(compiling, toolchain, flags):
    readers = {
        "host.h": "!defined(__CUDA_ARCH__)",
        **{f"sm {n}.h": f"__CUDA_ARCH__ == {n}0" for n in (35, 50, 70, 80)},
    }
    with compiling("listed") as (root, compile_):
        includes = (f'#if {reader}\n#include "{name}"\n#endif\n' for name, reader in readers.items())
        (root / "add.cu").write_text("".join(includes) + KERNEL)
        for name in readers:
            (root / name).write_text("typedef int number;\n")
        command = nvcc_command(toolchain, root / "add.cu", "-DSTEP=1", *gencode(35, 50, 70, 80))
        for _ in ("a miss", "a hit"):
            (root / "add.d").write_text("add.o: gone.h\n")
            assert compile_(*command, *flags, "add.d", "-o", "add.o").returncode == 0
            listed = {os.path.basename(word) for word in shlex.split((root / "add.d").read_text())}
            assert {"add.cu", *readers} <= listed
            assert "gone.h" not in listed
            assert not [name for name in listed if "cudafe" in name or "fatbin.c" in name]
    assert [path.name for path in root.glob("add.d*")] == ["add.d"]


def test_a_cpp_file_that_nvcc_compiles_has_its_depfile_too(compiling, toolchain):
    with compiling("plain") as (root, compile_):
        (root / "a.cpp").write_text('#include "a.h"\n')
        (root / "a.h").write_text("int a;\n")
        command = nvcc_command(toolchain, root / "a.cpp", "-MD", "-MF", "a.d", "-o", "a.o")
        assert compile_(*command).returncode == 0
    assert "a.h" in (root / "a.d").read_text()


@pytest.mark.parametrize(
    ("source", "status", "error"), [("float taken;", 0, ""), ("float taken = oops;", 1, "oops")]
)
def test_a_conflict_with_the_precompiled_headers_is_no_error(compiling, toolchain, source, status, error):
    with compiling("headers") as (root, compile_):
        (root / "cmake_pch.hxx").write_text("extern int taken;\n")
        (root / "a.cpp").write_text(source)
        flags = ["-Winvalid-pch", "-include", root / "cmake_pch.hxx", "-o", "a.o", "-c", "a.cpp"]
        result = compile_(toolchain.gcc / "bin/g++", *flags)
    assert (result.returncode, (root / "a.o").exists()) == (status, not status)
    assert "without the precompiled headers" in result.stdout
    assert error in result.stderr
    assert "conflicting" not in result.stdout + result.stderr


def test_heavy_files_take_turns_and_others_do_not_wait(tmp_path):
    # The stand-in for sccache runs until its input ends, so the test decides when a compile is over.
    (tmp_path / "compile").write_text('#!/bin/sh\ntouch "$TMPDIR/started-${3##*/}"\ncat\n')
    (tmp_path / "compile").chmod(0o755)
    env = os.environ | job_settings(3) | {"TMPDIR": str(tmp_path), "TORCHKILN_HEAVY_JOBS": "1"}

    def start(name):
        command = [
            sys.executable,
            "-m",
            "torchkiln.sccache.launcher",
            tmp_path / "compile",
            "g++",
            "-c",
            f"/a/{name}",
        ]
        return subprocess.Popen(command, env=env, stdin=subprocess.PIPE)

    def has_started(name, seconds=30):
        deadline = time.monotonic() + seconds
        while not (tmp_path / f"started-{name}").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return (tmp_path / f"started-{name}").exists()

    with start("RegisterCPU.cpp") as first:
        assert has_started("RegisterCPU.cpp")
        with start("RegisterCUDA.cpp"), start("Cross.cpp"):
            assert has_started("Cross.cpp")
            assert not has_started("RegisterCUDA.cpp", seconds=1)
            first.communicate()
            assert has_started("RegisterCUDA.cpp")


@pytest.mark.parametrize("memory", [1, 2, 4, 8, 16, 64, 512])
@pytest.mark.parametrize("cores", [1, 4, 64])
def test_the_measured_peaks_of_all_jobs_fit_the_memory(memory, cores):
    peaks = needs_table().memory
    jobs = peaks.jobs(memory, cores)
    heavy = peaks.heavy_jobs(memory, jobs)
    assert 1 <= heavy <= jobs <= cores
    assert jobs == 1 or heavy * peaks.heavy + (jobs - heavy) * peaks.ordinary <= memory
    assert jobs == cores or peaks.heavy + jobs * peaks.ordinary > memory


def test_equal_headers_get_one_date_so_that_every_folder_preprocesses_alike(tmp_path):
    names = [f"{number}.h" for number in range(500)]
    (tmp_path / "staged").mkdir()
    for name in names:
        (tmp_path / "staged" / name).write_text("#pragma once\n")
    update_tree(tmp_path / "staged", tmp_path / "tree", tmp_path / "listing")
    assert len({(tmp_path / "tree" / name).stat().st_mtime_ns for name in names}) == 1


def test_a_killed_step_of_nvcc_is_known_as_lack_of_memory(compiling, toolchain):
    with compiling("killed") as (root, compile_), ThreadPoolExecutor() as threads:
        (root / "slow.cu").write_text("".join(KERNEL.replace("add", f"add{n}") for n in range(600)))
        command = nvcc_command(toolchain, root / "slow.cu", "-DSTEP=1", *gencode(35), "-o", "slow.o")
        job = threads.submit(compile_, *command)
        while not job.done():
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if process.name() == "cicc" and any("slow" in word for word in process.cmdline()):
                        process.kill()
            time.sleep(0.02)
    printed = job.result().stdout + job.result().stderr
    assert any(re.search(each, printed) for each in table("building")["faults"]["linux"]["out_of_memory"])
    (root / "printed").write_text(printed)
    assert diagnose_log(root / "printed")[0].id == "compiler-oom"
