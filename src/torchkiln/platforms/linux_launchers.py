"""The scripts through which upstream's builds reach torchkiln's launcher."""

import shlex
import sys
from pathlib import Path

from torchkiln.model.workspace import Workspace
from torchkiln.util.files import atomic_write, reset_dir
from torchkiln.util.process import own_tool

_PYTHON = (sys.executable, "-I", "-m")
# sccache preprocesses for a key to nvcc's whole run, though it stores only the steps, under keys of their
# own. A random text spares that work, and can never find another file's object. It preprocesses once more
# to list the headers, which the steps do instead.
_NVCC_FOR_SCCACHE = """case " $* " in
  *" --dryrun "*) exec {steps} "$@" ;;
  *" -E -Xcompiler=-P ") exec cat /proc/sys/kernel/random/uuid ;;
  *" -M "*) [ -z "$TORCHKILN_DEPFILE" ] || exec cp /dev/null "$TORCHKILN_DEPFILE" ;;
esac
exec "$TORCHKILN_NVCC" "$@\""""
# Its text is in the cache's keys, so it has no path.
_CICC_FOR_SCCACHE = 'exec "$TORCHKILN_PYTHON" -I -m torchkiln.sccache.cicc "$@"'


def launcher(space: Workspace) -> Path:
    """Its path is in each of ninja's commands, so it stays the same wherever torchkiln is installed."""
    steps = shlex.join([*_PYTHON, "torchkiln.sccache.nvcc"])
    _script(space.root / "launchers/for-sccache/nvcc", _NVCC_FOR_SCCACHE.format(steps=steps))
    _script(space.root / "launchers/for-sccache/cicc", _CICC_FOR_SCCACHE)
    _calling(space.root / "launchers/group-sources", *_PYTHON, "torchkiln.stages.support.unity_groups")
    return _calling(
        space.root / "launchers/compile", *_PYTHON, "torchkiln.sccache.launcher", own_tool("sccache")
    )


def launched_compiler(space: Workspace, compiler: Path) -> Path:
    """torch's extension builder takes one word for its compiler."""
    return _calling(space.root / "launchers" / compiler.name, launcher(space), compiler)


def launched_toolkit(space: Workspace, toolkit: Path, nvcc_flags: list[str]) -> Path:
    """A view of the toolkit. Before torch 2, the extension builder takes no other nvcc than CUDA_HOME's."""
    view = reset_dir(space.root / "launchers/cuda")
    for entry in toolkit.iterdir():
        if entry.name != "bin":
            (view / entry.name).symlink_to(entry)
    _calling(view / "bin/nvcc", launcher(space), toolkit / "bin/nvcc", *nvcc_flags)
    return view


def _calling(path: Path, *command: str | Path) -> Path:
    return _script(path, f'exec {shlex.join(map(str, command))} "$@"')


def _script(path: Path, text: str) -> Path:
    atomic_write(path, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path
