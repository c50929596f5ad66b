"""patch: the sources as they are compiled.

Patches go onto a fresh copy of the pristine sources, so they apply all or not at all, however often. Only
the files that then differ reach the build tree; the others keep their times, and so their objects.
"""

import filecmp
import json
import os
import re
import shutil
import time
from pathlib import Path

from torchkiln.fetching.git import apply_patch
from torchkiln.model.plan import Plan, ProjectPlan
from torchkiln.model.workspace import Tools, Workspace
from torchkiln.platforms.environment import tool_environment
from torchkiln.util.data import table
from torchkiln.util.errors import Refused
from torchkiln.util.files import atomic_write, files_under, remove, reset_dir
from torchkiln.util.process import run
from torchkiln.util.reporting import say
from torchkiln.util.stamps import Stamp
from torchkiln.util.versions import within


def patch(space: Workspace, tools: Tools, project: ProjectPlan, sources: Stamp) -> Stamp:
    def apply() -> None:
        staged = reset_dir(space.scratch / f"patched-{project.name}")
        shutil.copytree(space.pristine(project), staged, symlinks=True, dirs_exist_ok=True)
        for each in project.patches:
            say(f"    {each.name}")
            apply_patch(Path(each.path), staged, each.name)
        for command in project.generate:
            run(command, cwd=staged, env=tool_environment(space, tools))
        update_tree(staged, space.tree(project), source_list(space, project))
        shutil.rmtree(staged)

    patches = [each.sha256 for each in project.patches]
    inputs = (sources.identity, patches, project.generate, tools.packages if project.generate else None)
    tree, listing = space.tree(project), source_list(space, project)

    def outputs() -> list[Path]:
        return [listing, *(tree / name for name in listed_sources(listing))]

    return space.stage(f"patch {project.name}", inputs, outputs, apply)


def listed_sources(listing: Path) -> set[str]:
    try:
        return set(json.loads(listing.read_bytes()))
    except (FileNotFoundError, ValueError):
        return set()


def source_list(space: Workspace, project: ProjectPlan) -> Path:
    """The JSON list of the build tree's files that are sources, not outputs."""
    return space.stamp_path(f"files {project.name}")


def update_tree(staged: Path, tree: Path, listing: Path) -> None:
    """Make the sources in `tree` equal `staged`, touching nothing else."""
    old = listed_sources(listing)
    if not old:  # stale sources could not be told from outputs
        remove(tree)
    new = set(files_under(staged))
    for name in old - new:
        remove(tree / name)
    atomic_write(listing, json.dumps(sorted(new)))
    # An archive's old date would tell ninja that nothing changed. One date serves for all, as
    # sccache/headers.py explains.
    now = time.time_ns()
    for name in sorted(new):
        source, target = staged / name, tree / name
        if not _same(source, target):
            remove(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            if not target.is_symlink():
                os.utime(target, ns=(now, now))
    for folder, _, _ in os.walk(staged):  # upstream tells an empty submodule from a missing one
        (tree / Path(folder).relative_to(staged)).mkdir(exist_ok=True)


def _same(source: Path, target: Path) -> bool:
    if source.is_symlink() or target.is_symlink():
        return source.is_symlink() and target.is_symlink() and source.readlink() == target.readlink()
    if not target.is_file() or os.access(source, os.X_OK) != os.access(target, os.X_OK):
        return False
    filecmp.clear_cache()
    return filecmp.cmp(source, target, shallow=False)


def check_source_limits(plan: Plan, tree: Path, gcc: str) -> None:
    planned = {"cuda": plan.cuda, "cudnn": plan.cudnn, "gcc": gcc if plan.gcc else None}
    for limit in table("building")["source_limits"]:
        file, have = tree / limit["file"], planned[limit["flag"]]
        found = re.search(limit["pattern"], file.read_text(encoding="utf-8")) if file.is_file() else None
        if found and have and not within(have, f">={found[1]}"):
            raise Refused(
                f"torch {plan.torch} needs {limit['name']} {found[1]} or newer, as its {limit['file']} says, "
                f"and the plan has {have}. Nothing was compiled.",
                f"Ask for it with --{limit['flag']}, or for an older --torch.",
            )
