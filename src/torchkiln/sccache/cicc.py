"""Stands in for the cicc of an architecture that may take an older one's PTX. See nvcc.py.

cicc writes out the device code, with its templates instantiated, before it optimises it, which is most of its
time. Equal device code is optimised only once.
"""

import os
import re
import subprocess
import sys
from functools import cache
from itertools import count
from pathlib import Path

from torchkiln.sccache.nvcc import KEY_FLAG, PAIRS, SOURCE_SUFFIX

# cicc has no option to stop after its front end, but that is when it looks for this library.
_FRONT_END_ONLY = ("-nvvmir-library", "missing.bc")
_DEVICE_CODE_SUFFIX = ".cudafe1.gpu"
_LINE_MARKER = re.compile(rb"\n# \d+.*")
_GENERATED_NAME = re.compile(rb"\b_[Z_]\w+")
# A local's name has its line in the preprocessed source, where the architectures' headers differ in length.
_LINE_IN_NAME = r"__(?:cuda_local_var_|\d+_)?\d+_"


def main(arguments: list[str]) -> None:
    *flags, _, _, ptx = (word for word in arguments if not word.startswith(KEY_FLAG))
    code = flags[flags.index("--gen_device_file_name") + 1]
    stem, _, newer = code.removesuffix(_DEVICE_CODE_SUFFIX).rpartition(".compute_")
    older, _ = pair = PAIRS[newer], newer
    command = [*flags, f"{stem}.compute_{newer}{SOURCE_SUFFIX}", "-o", ptx]

    first = subprocess.run(["cicc", *_FRONT_END_ONLY, *command], capture_output=True)
    is_whole = _FRONT_END_ONLY[-1].encode() in first.stderr  # it was not stopped by anything else
    if not is_whole or _device_code(stem, newer, pair) != _device_code(stem, older, pair):
        os.execvp("cicc", ["cicc", *command])
    old, new = (f"\n.target sm_{arch}".encode() for arch in pair)
    Path(ptx).write_bytes(Path(f"{stem}.compute_{older}.ptx").read_bytes().replace(old, new, 1))


def _device_code(stem: str, arch: str, pair: tuple[str, str]) -> bytes:
    """A name gets a number in place of its line or, as in CUB's, its architecture."""
    varying = re.compile("|".join([_LINE_IN_NAME, *(f"Li{each}0E" for each in pair)]).encode())
    numbers = count()

    @cache
    def renamed(name: bytes) -> bytes:
        return b"%b@%d" % (varying.sub(b"", name), next(numbers)) if varying.search(name) else name

    text = _LINE_MARKER.sub(b"", b"\n" + Path(f"{stem}.compute_{arch}{_DEVICE_CODE_SUFFIX}").read_bytes())
    return _GENERATED_NAME.sub(lambda name: renamed(name[0]), text)


if __name__ == "__main__":
    main(sys.argv[1:])
