"""The cores and memory that this process may use. The limits of a container, systemd or Slurm count."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil


def usable_cores(root: Path = Path("/")) -> int:
    quotas = [*_numbers(root, "", "cpu.max"), *_numbers(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([len(psutil.Process().cpu_affinity()), *(math.ceil(time / period) for time, period in quotas)])


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes."""
    limits = [*_numbers(root, "", "memory.max"), *_numbers(root, "memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _numbers(root: Path, controller: str, *names: str) -> Iterator[list[int]]:
    """From each control group that sets a limit, ours and those above. Version 2 names no controller."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents) if controller in controllers.split(",") else ():
            files = [root / "sys/fs/cgroup" / controller / group / name for name in names]
            words = [word for file in files if file.exists() for word in file.read_text().split()]
            if words and all(word.isdigit() for word in words):  # no limit is "max", or -1
                yield [int(word) for word in words]
