"""The source of a unity group, and the splitting of one that does not compile as a whole."""

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

from torchkiln.sccache.nvcc import DEPFILE_FLAGS

_MEMBER = re.compile(r'^#include "(.*)"$', re.MULTILINE)

Compile = Callable[[list[str]], int]
TryCompile = Callable[[list[str]], subprocess.CompletedProcess[bytes]]  # keeps its errors


def is_group(source: str) -> bool:
    return os.path.splitext(source)[0].endswith(".unity")


def group_text(members: Mapping[str, Sequence[str]]) -> str:
    """A paragraph for each source, which ends the macros that it defines."""
    paragraphs = []
    for source, macros in members.items():
        push, pop = ([f'#pragma {verb}_macro("{macro}")' for macro in macros] for verb in ("push", "pop"))
        paragraphs.append("\n".join([*push, f'#include "{source}"', *pop]))
    return _joined(paragraphs)


def _joined(paragraphs: Sequence[str]) -> str:
    # If an include is the last line, gcc 9's line marker, and so the cache's key, goes by its length.
    return "".join(f"{paragraph}\n\n" for paragraph in paragraphs)


def members_of(group: str) -> list[str]:
    return _MEMBER.findall(_read(group))


def with_values(command: list[str], values: Mapping[str, str]) -> list[str]:
    """The command with other values after these flags."""
    return [values.get(before, word) for before, word in zip(["", *command], command, strict=False)]


def compile_group(command: list[str], compile_alone: Compile, try_compile: TryCompile) -> int:
    """If the group fails, or is killed, compile its halves and join their objects.

    A single source gets upstream's own command, so only its failure is the build's.
    """
    while command.count("-c") > 1:  # torch's extension builder has one more, ahead of the source's
        command.remove("-c")
    source, output = (command[command.index(flag) + 1] for flag in ("-c", "-o"))
    members = members_of(source)
    if len(members) == 1:
        return compile_alone(with_values(command, {"-c": members[0]}))
    note = _split_note(members)
    if not os.path.exists(note):
        whole = try_compile(command)
        if whole.returncode == 0:
            sys.stderr.buffer.write(whole.stderr)
            return 0
        # Its errors stay out of the log: they would be taken for the cause of any later failure.
        _write(f"{source}.errors", os.fsdecode(whole.stderr))
        print(f"torchkiln: splitting the unity group {os.path.basename(source)}", flush=True)

    paragraphs = _read(source).strip().split("\n\n")
    middle, (stem, suffix) = len(paragraphs) // 2, source.rsplit(".unity", 1)
    objects = [f"{output}.{number}.o" for number in (1, 2)]
    depfile_flags = [flag for flag in DEPFILE_FLAGS if flag in command]
    for number, half in enumerate((paragraphs[:middle], paragraphs[middle:])):
        part = f"{stem}.{number + 1}.unity{suffix}"
        _write(part, _joined(half))
        os.utime(part, (0, 0))  # or ninja takes it for an input that changed during the compile
        values = {"-c": part, "-o": objects[number]} | dict.fromkeys(depfile_flags, f"{objects[number]}.d")
        if status := compile_group(with_values(command, values), compile_alone, try_compile):
            return status
    if status := subprocess.run(["ld", "-r", "-o", output, *objects]).returncode:
        return status
    for flag in depfile_flags:
        _write(command[command.index(flag) + 1], "\n".join(_read(f"{each}.d") for each in objects))
    for each in objects:
        os.remove(each)
    _write(note, "")
    return 0


def _split_note(members: list[str]) -> str:
    """sccache keeps no failures. Without this note, each warm build would try the whole group again."""
    digest = hashlib.sha256(os.fsencode("\0".join(map(_read, members)))).hexdigest()
    return os.path.join(os.environ["TORCHKILN_UNITY_SPLITS"], digest)


def _read(path: str) -> str:
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        return file.read()


def _write(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
