"""How many compilers to run at once."""

import psutil

from torchkiln.host.limits import usable_cores, usable_memory
from torchkiln.host.survey import GIB
from torchkiln.planning.facts import needs_table
from torchkiln.sharing.settings import jobs_with_cluster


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
