"""What a build shares with other machines."""

import contextlib
import os
import platform
import sys
from dataclasses import dataclass

from torchkiln.errors import Refused, Unavailable
from torchkiln.fetching.cache import access
from torchkiln.sharing import cluster
from torchkiln.sharing.caches import SharedCache, chosen_cache
from torchkiln.sharing.cluster import Cluster, chosen_cluster

SECONDS_TO_ANSWER = 10.0
_MOST_JOBS_FOR_A_LOCAL_ONE = 10  # every source is still preprocessed here


@dataclass(frozen=True)
class Remotes:
    cache: SharedCache | None = None
    cluster: Cluster | None = None

    @property
    def each(self) -> list[SharedCache | Cluster]:
        return [remote for remote in (self.cache, self.cluster) if remote]

    def only(self, names: set[str]) -> "Remotes":
        return Remotes(
            self.cache if self.cache and self.cache.name in names else None,
            self.cluster if self.cluster and self.cluster.name in names else None,
        )

    @property
    def variables(self) -> dict[str, str]:
        """Those of the user's that another torchkiln needs in order to share the same."""
        names = [*(self.cache.sources if self.cache else ())]
        names += [cluster.VARIABLE, cluster.TOKEN_VARIABLE] if self.cluster else []
        return {name: os.environ[name] for name in names}


def chosen_remotes() -> Remotes:
    """Refuses a bad setting. It touches no network, so call it before any work."""
    remotes = Remotes(chosen_cache(), chosen_cluster())
    if remotes.cluster and (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Refused(
            "sccache can send compilers to a cluster only from Linux on x86_64.", f"Unset {cluster.VARIABLE}."
        )
    if access().offline:  # the user's own SCCACHE_ variables reach sccache whatever the flags
        return Remotes(remotes.cache if remotes.cache and remotes.cache.is_users_own else None)
    return remotes


def jobs_with_cluster(local_jobs: int) -> int:
    """How many jobs ninja may start. `compiler_cache` lets only `local_jobs` of them compile here."""
    if chosen := chosen_remotes().cluster:
        with contextlib.suppress(Unavailable):
            cores = chosen.capacity(SECONDS_TO_ANSWER).cores
            return min(local_jobs + cores, local_jobs * _MOST_JOBS_FOR_A_LOCAL_ONE)
    return local_jobs
