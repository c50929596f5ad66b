"""Stands in for the cicc of an architecture that may take an older one's PTX. See nvcc.py.

cicc writes out the device code, with its templates instantiated, before it optimises it, which is most of its
time. Equal device code is optimised only once.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from itertools import count
from pathlib import Path

from torchkiln.sccache.nvcc import KEY_FLAG, PAIRS, SOURCE_SUFFIX

# cicc has no option to stop after its front end, but that is when it looks for this library.
_FRONT_END_ONLY = ("-nvvmir-library", "missing.bc")
_DEVICE_CODE_SUFFIX = ".cudafe1.gpu"
_LINE_MARKER = re.compile(rb"\n# \d+.*")
# A local's name has its line in the preprocessed source, where the architectures' headers differ in length.
_LINE_IN_NAME = re.compile(rb"(__(?:cuda_local_var|\d+)_)(\d+)(?=_\d+_)")


def main(arguments: list[str]) -> None:
    *flags, _, _, ptx = (word for word in arguments if not word.startswith(KEY_FLAG))
    code = flags[flags.index("--gen_device_file_name") + 1]
    stem, _, newer = code.removesuffix(_DEVICE_CODE_SUFFIX).rpartition(".compute_")
    olders = f"{stem}.compute_{PAIRS[newer]}"
    command = [*flags, f"{stem}.compute_{newer}{SOURCE_SUFFIX}", "-o", ptx]

    first = subprocess.run(["cicc", *_FRONT_END_ONLY, *command], capture_output=True)
    is_whole = _FRONT_END_ONLY[-1].encode() in first.stderr  # it was not stopped by anything else
    if not is_whole or _comparable(code) != _comparable(olders + _DEVICE_CODE_SUFFIX):
        os.execvp("cicc", ["cicc", *command])
    old, new = (f"\n.target sm_{arch}".encode() for arch in (PAIRS[newer], newer))
    Path(ptx).write_bytes(Path(f"{olders}.ptx").read_bytes().replace(old, new, 1))


def _comparable(device_code: str) -> bytes:
    """Lines are numbered anew, so that names stay as distinct as they were."""
    numbers: dict[bytes, int] = defaultdict(count().__next__)
    text = _LINE_MARKER.sub(b"", b"\n" + Path(device_code).read_bytes())
    return _LINE_IN_NAME.sub(lambda name: b"%b%d" % (name[1], numbers[name[2]]), text)


if __name__ == "__main__":
    main(sys.argv[1:])
