"""Sorts a target's sources into unity groups.

The groups follow from the sources' paths and text alone, so every machine makes the same ones and shares
their objects. An edit can move only the sources of its own folder, and of small folders pooled with it.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchkiln.model.plan import Unity, UnityLimits
from torchkiln.sccache.unity import group_text
from torchkiln.stages.support.unity_scan import Scope, configures_its_headers, scan
from torchkiln.util.files import atomic_write

# Operators that take a custom class abort the import unless it was registered first, in the link's order.
_REGISTERS_CLASS = re.compile(r"((torch|jit)::|\.)(selective_)?class_ *[<(]")


@dataclass(frozen=True)
class Member:
    path: Path
    size: int
    scope: Scope
    is_excluded: bool


def group_sources(sources: Iterable[Path], unity: Unity) -> Iterator[list[Member]]:
    """Groups of two or more. The sources must all have the same compile flags."""
    by_suffix = defaultdict(list)
    for path in sorted(sources):
        if path.suffix in unity.limits:
            text = _text_of(path)
            if scope := scan(text):
                by_suffix[path.suffix].append(Member(path, len(text), scope, _is_excluded(path, text, unity)))
    for suffix, members in by_suffix.items():
        for pool in _pools(members, unity.limits[suffix].files):
            for group in _first_fit(pool, unity.limits[suffix]):
                # Last, so that a new exclusion changes one group and no other.
                kept = [member for member in group if not member.is_excluded]
                if len(kept) > 1:
                    yield kept


def _text_of(source: Path) -> str:
    return source.read_text(encoding="latin-1")


def _is_excluded(path: Path, text: str, unity: Unity) -> bool:
    is_listed = any(re.search(f"/({end})$", str(path)) for end in unity.exclude)
    return is_listed or bool(_REGISTERS_CLASS.search(text))


def _pools(members: list[Member], enough: int) -> Iterator[list[Member]]:
    """Neighbours share the most headers. A folder with too few sources hands them to its parent."""
    folders = defaultdict(list)
    for member in members:
        folders[member.path.parent].append(member)
    while folders:
        folder = max(folders, key=lambda folder: (len(folder.parts), folder))
        pool = folders.pop(folder)
        if len(pool) >= enough or not folders:
            yield pool
        else:
            folders[folder.parent] += pool


def _first_fit(pool: list[Member], limits: UnityLimits) -> list[list[Member]]:
    groups: list[list[Member]] = []
    # `using namespace` holds for the rest of a group, so those with fewer of them go first.
    for member in sorted(pool, key=lambda member: (len(member.scope.directives), member.path)):
        group = next((group for group in groups if _fits(member, group, limits)), None)
        if group is None:
            groups.append([member])
        else:
            group.append(member)
    return groups


def _fits(member: Member, group: list[Member], limits: UnityLimits) -> bool:
    return (
        len(group) < limits.files
        and sum(each.size for each in (*group, member)) <= limits.kilobytes * 1000
        and group[-1].scope.directives <= member.scope.directives
        and not any(each.scope.reaches(member.scope) or member.scope.reaches(each.scope) for each in group)
    )


def configuring(*sources: Path) -> None:
    """Print a CMake list of those that cannot take precompiled headers."""
    print(*(path for path in sources if configures_its_headers(_text_of(path))), sep=";", end="")


def merge(folder: Path, *sources: Path) -> None:
    """Write each group into the folder, and print a CMake list of each with its members."""
    root = Path(os.environ["TORCHKILN_BUILD_DIR"]).resolve()
    unity = Unity.model_validate_json(os.environ["TORCHKILN_UNITY"])
    for header in unity.unguarded:
        _write_if_changed(folder.parent / "guards" / header, f"#pragma once\n#include_next <{header}>\n")
    for group in group_sources(sources, unity):
        first = group[0].path
        path = folder / first.resolve().parent.relative_to(root) / f"{first.stem}.unity{first.suffix}"
        _write_if_changed(path, group_text({str(each.path): sorted(each.scope.macros) for each in group}))
        print(path, *(member.path for member in group), sep="|", end=";")


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text(encoding="utf-8") != text:  # ninja goes by its date
        atomic_write(path, text)


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"configuring": configuring, "merge": merge}
    commands[sys.argv[1]](*map(Path, sys.argv[2:]))
