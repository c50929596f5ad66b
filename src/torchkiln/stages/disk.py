"""Refuses a build that cannot fit on the disk."""

import shutil

from torchkiln.cleaning import size_of
from torchkiln.errors import Refused
from torchkiln.host.survey import GIB
from torchkiln.planning.costs import tree_size
from torchkiln.stages.workspace import Workspace

# `doctor` warns at the whole estimate. A refusal has to be sure.
_SURE_SHARE = 0.5


def check_disk(space: Workspace) -> None:
    unbuilt = [project.name for project in space.plan.projects if not space.repaired(project).exists()]
    least = _SURE_SHARE * tree_size(space.plan, unbuilt)
    existing = next(folder for folder in (space.root, *space.root.parents) if folder.exists())
    free = shutil.disk_usage(existing).free / GIB
    if free < least and free < (lacking := least - size_of([space.root]) / GIB):
        raise Refused(
            f"This build needs at least {lacking:.1f} GiB more in {existing}, where {free:.1f} are free.",
            "`invoke clean` shows what can go, TORCHKILN_HOME moves it, and --ignore-disk tries anyway.",
        )
