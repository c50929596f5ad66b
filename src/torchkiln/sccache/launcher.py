"""`python -m torchkiln.sccache.launcher SCCACHE COMPILER ARGUMENT...`, between ninja and sccache on Linux.

It starts once for each file, so it imports next to nothing.
"""

import itertools
import os
import re
import subprocess
import sys
import time

from torchkiln.sccache.nvcc import depfile_of, join_depfile, sharing_architectures
from torchkiln.sccache.unity import compile_group, is_group

PRECOMPILED = "/cmake_pch.hxx"
LOCAL_JOBS = "TORCHKILN_LOCAL_JOBS"  # set only with a cluster, where ninja starts more than fit here
_SECONDS_BETWEEN_TRIES = 0.2
# Compilers chase pointers through many small blocks. An older glibc passes over what it does not know.
_MALLOC = "glibc.malloc.tcache_count=65535:glibc.malloc.top_pad=16777216:glibc.malloc.hugetlb=1"


def main(command: list[str]) -> int:
    # CMake's probes run in folders with random names, so the cache would never find them again.
    if "-c" not in command or "/CMakeFiles/CMakeScratch/" in os.getcwd():
        os.execvp(command[0], command)
    os.environ.setdefault("GLIBC_TUNABLES", _MALLOC)
    heavy_jobs = int(os.environ.get("TORCHKILN_HEAVY_JOBS", 0))
    if heavy_jobs and any(re.search(os.environ["TORCHKILN_HEAVY_FILES"], word) for word in command):
        os.set_inheritable(_take_slot("heavy", heavy_jobs), True)  # until this process ends
    if any(map(is_group, command)):
        return compile_group(command, _compile, _try_compile)
    if LOCAL_JOBS in os.environ or has_precompiled_headers(command) or _is_nvcc(command):
        return _compile(command)
    os.execv(sys.argv[1], [sys.argv[1], *command])


def has_precompiled_headers(command: list[str]) -> bool:
    return any(word.endswith(PRECOMPILED) for word in command)


def without_precompiled_headers(command: list[str]) -> list[str]:
    for index, word in enumerate(command):
        if word.endswith(PRECOMPILED):
            return [word for word in command[: index - 1] + command[index + 1 :] if word != "-Winvalid-pch"]
    return command


def _compile(command: list[str]) -> int:
    """A source that does not compile with the precompiled headers is compiled as upstream wrote it."""
    done = _try_compile(command)
    if done.returncode and has_precompiled_headers(command):
        # Its errors stay out of the log: they would be taken for the cause of any later failure.
        print("torchkiln: compiling this file without the precompiled headers", flush=True)
        done = _try_compile(without_precompiled_headers(command))
    sys.stderr.buffer.write(done.stderr)
    return done.returncode


def _try_compile(command: list[str]) -> subprocess.CompletedProcess[bytes]:
    if LOCAL_JOBS not in os.environ:
        return _through_sccache(command, dict(os.environ))
    from torchkiln.util.redaction import is_secret

    # A worker would precompile the preprocessed header, which has lost its macros.
    if not {"c-header", "c++-header"} & {word.removeprefix("-x") for word in command}:
        # A worker gets the compiler's environment, and shows it in its process list.
        env = {name: value for name, value in os.environ.items() if not is_secret(name, value)}
        done = _through_sccache(command, env)
        if done.returncode == 0:
            return done
        print("torchkiln: this compile failed in sccache or on a worker, and is tried again here", flush=True)
    with open(_take_slot("local", int(os.environ[LOCAL_JOBS])), "wb"):
        return subprocess.run(command, stderr=subprocess.PIPE)


def _is_nvcc(command: list[str]) -> bool:
    return os.path.basename(command[0]) == "nvcc"


def _through_sccache(command: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    if not _is_nvcc(command):
        return subprocess.run([sys.argv[1], *command], env=env, stderr=subprocess.PIPE)
    nvcc, *arguments = command
    sharing = sharing_architectures(nvcc, arguments, on_cluster=LOCAL_JOBS in env)
    depfile = depfile_of(arguments)
    env = env | {
        "TORCHKILN_SHARING": " ".join(map("=".join, sharing)),
        "TORCHKILN_DEPFILE": depfile,
        "TORCHKILN_PYTHON": sys.executable,
        "TORCHKILN_NVCC": nvcc,
    }
    script = os.path.join(env["TORCHKILN_BUILD_DIR"], "launchers/for-sccache/nvcc")
    done = subprocess.run([sys.argv[1], script, *arguments], env=env, stderr=subprocess.PIPE)
    if depfile:
        join_depfile(depfile)
    return done


def _take_slot(kind: str, count: int) -> int:
    """Wait for one of `count` locks, and return its descriptor. The kernel frees it when that is closed."""
    import fcntl  # not on Windows, where the stages import this module too

    slots = itertools.cycle(os.path.join(os.environ["TMPDIR"], f"{kind}-{slot}") for slot in range(count))
    while True:
        lock = os.open(next(slots), os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            time.sleep(_SECONDS_BETWEEN_TRIES / count)
        else:
            return lock


if __name__ == "__main__":
    sys.exit(main(sys.argv[2:]))
