"""Orders the steps of CMake's ninja manifest, so that what will fail does so early.

Of the steps that are ready, ninja starts the one that its manifest has first. A sorted copy of the manifest
therefore sets their order, and no core waits for the end of a pass.
"""

import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from torchkiln.model.plan import Patch
from torchkiln.sccache.unity import members_of

ORDERED_MANIFEST = "ordered.ninja"
GENERATED = "generated-sources"  # a goal of that manifest
_OBJECT = re.compile(r"(?:.*/)?CMakeFiles/([^/]+)\.dir/.*\.o(?:bj)?")
_PATCHED = re.compile(rb"^\+\+\+ \S*?([^/\s]+)(?:\t.*)?\r?$", re.MULTILINE)
_OUTPUT = re.compile(rb"(?:\$.|[^ :$])+")


def wheel_objects(build: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Each object's CMake target. The manifest also has targets that the wheel does not need."""
    names = _inputs(build, env, "build.ninja", "all") if (build / "build.ninja").exists() else []
    return {found[0]: found[1] for name in names if (found := _OBJECT.fullmatch(name))}


def write_ordered_manifest(
    build: Path, env: Mapping[str, str], patches: Sequence[Patch], objects: Mapping[str, str]
) -> None:
    """First generators and links, which others wait for. Then the riskiest objects, then CUDA files."""
    manifest = re.sub(rb"(?m)^default .*", b"", (build / "build.ninja").read_bytes())
    head, *listed = re.split(rb"(?m)^(?=build )", manifest)
    steps = {_unescaped(_first_output(step)): step for step in listed}

    def write(order: Iterable[str], goal: str, inputs: set[str]) -> None:
        outputs = b" ".join(_first_output(step) for name, step in steps.items() if name in inputs)
        phony = b"\nbuild %b: phony %b\n" % (goal.encode(), outputs)
        (build / ORDERED_MANIFEST).write_bytes(b"".join([head, *(steps[name] for name in order), phony]))

    riskiest = _riskiest(build, patches, objects)
    write(steps, "riskiest", riskiest)
    early = {*riskiest, *_inputs(build, env, ORDERED_MANIFEST, "riskiest")}  # with protoc's objects, say

    def rank(name: str) -> int:
        return 0 if name not in objects else 1 if name in early else 2 if _is_cuda(name) else 3

    generated = {name for name in early - set(objects) if "cmake_pch" not in name}  # those are compiles
    write(sorted(steps, key=rank), GENERATED, generated)


def ask_ninja(build: Path, env: Mapping[str, str], *arguments: str) -> list[str]:
    """Not logged: the answer has thousands of lines, and a dry run's would pass for compiles."""
    ninja = shutil.which("ninja", path=env["PATH"]) or "ninja"
    done = subprocess.run([ninja, *arguments], cwd=build, env=env, capture_output=True)
    return done.stdout.decode(errors="replace").splitlines()


def _inputs(build: Path, env: Mapping[str, str], manifest: str, goal: str) -> list[str]:
    listed = ask_ninja(build, env, "-f", manifest, "-t", "inputs", goal)
    return [name.strip("'\"").replace("\\", "/") for name in listed]


def _first_output(step: bytes) -> bytes:
    return next(_OUTPUT.finditer(step, len("build ")))[0]


def _unescaped(path: bytes) -> str:
    return re.sub(rb"\$(.)", rb"\1", path).decode(errors="replace").replace("\\", "/")


def _is_cuda(name: str) -> bool:
    return ".cu.o" in name


def _riskiest(build: Path, patches: Sequence[Patch], objects: Mapping[str, str]) -> set[str]:
    """The patched files' objects, and one for each target and language."""
    sample = {(target, _is_cuda(name)): name for name, target in objects.items() if "cmake_pch" not in name}
    sources = _with_their_groups(build, _patched_files(patches))
    return {*(name for name in objects if PurePosixPath(name).stem in sources), *sample.values()}


def _patched_files(patches: Iterable[Patch]) -> set[str]:
    texts = (Path(patch.path).read_bytes() for patch in patches)
    return {name.decode(errors="replace") for text in texts for name in _PATCHED.findall(text)}


def _with_their_groups(build: Path, sources: set[str]) -> set[str]:
    groups = (group for group in build.glob("unity/**/*.unity.*") if group.suffix != ".errors")
    return sources | {g.name for g in groups if sources & {Path(each).name for each in members_of(str(g))}}
