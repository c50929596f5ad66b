"""Rewrites the steps of `nvcc --dryrun`, which sccache runs and keys its cache on.

Two architectures share the PTX of a file that is the same to both. Each still gets its own SASS from ptxas.

If the source is the same, the newer one's cicc is rewritten to equal the older one's, so it is a cache hit.
nvcc's own way, `arch=compute_35,code=sm_37`, would not do: sccache then leaves out one of the two runs of
ptxas. Otherwise cicc.py takes that step, and compares the device code that the two sources come to.

The steps that preprocess also write the depfile, for which sccache would run them all a second time.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from glob import escape, glob
from itertools import pairwise

# cicc optimises for both of a pair alike, unlike for the other neighbours. See docs/speed.md.
PAIRS = {"37": "35", "52": "50", "61": "60", "80": "70", "86": "75"}
SAME_SOURCE = "same"
KEY_FLAG = "--torchkiln-key="
SOURCE_SUFFIX = ".device.ii"
DEPFILE_FLAGS = ("-MF", "--dependency-output")
_GENCODE = re.compile(r"(-gencode=|--generate-code=)?arch=compute_(\d+),code=\[?(sm|compute)_\2\]?")
_LTO = re.compile(r"^-dlto$|^--dlink-time-opt$|\blto_\d")
_CICC = re.compile(r'#\$ "?(\$CICC_PATH/)?cicc"? ')
_LINE_MARKER = re.compile(rb'^# \d+ "(.*)".*\n', re.MULTILINE)
# Every file gets these declarations for 6.1. One that uses them differs elsewhere too.
_DECLARATIONS = (b"/sm_61_intrinsics.h", b"/sm_61_intrinsics.hpp")
# From 8.0, in torch 2's c10::BFloat16. Nearly every kernel then differs, so comparing would only cost time.
_NATIVE_BFLOAT16 = b"__bfloat16_as_ushort(__float2bfloat16(value))"
_PREPROCESSES = re.compile(r"#\$ .* -E ")
_LISTS_ALL_HEADERS = frozenset({"-MD", "--generate-dependencies-with-compile"})
_OUTPUT_FLAGS = ("-o", "-MT", *DEPFILE_FLAGS)
_STEP_FLAGS = ("-c", "-MMD", "-gencode", *_LISTS_ALL_HEADERS)


def sharing_architectures(
    nvcc: str, arguments: list[str], *, on_cluster: bool = False
) -> Iterator[tuple[str, str]]:
    """Each that may take an older one's PTX, with SAME_SOURCE or else a digest of its own source."""
    targets = {(found[3], found[2]) for word in arguments if (found := _GENCODE.fullmatch(word))}
    # A worker could not run cicc.py, and link-time optimisation needs more from cicc than PTX.
    can_compare_code = not on_cluster and not any(map(_LTO.search, arguments))
    for newer, older in PAIRS.items():
        is_one_generation = newer[0] == older[0]
        # Another generation has other headers, and a shared step's PTX names the older one as its target.
        can_be_same = is_one_generation and ("compute", newer) not in targets
        if not {("sm", newer), ("sm", older)} <= targets or not (can_be_same or can_compare_code):
            continue
        if not (is_one_generation or _is_cuda_11(nvcc)):
            continue  # nvcc 12 links other math functions for 8.6, which equal device code does not show
        if (source := _device_source(nvcc, arguments, newer)) is None:
            continue
        if can_be_same and source == _device_source(nvcc, arguments, older):
            yield newer, SAME_SOURCE
        elif can_compare_code and _NATIVE_BFLOAT16 not in (text := b"\n".join(source)):
            yield newer, hashlib.sha256(text).hexdigest()


def _is_cuda_11(nvcc: str) -> bool:
    return b"release 11." in subprocess.run([nvcc, "--version"], capture_output=True).stdout


def _with_shared_ptx(steps: list[str], sharing: Mapping[str, str]) -> list[str]:
    for newer, source in sharing.items():
        steps = _as_older(steps, newer) if source == SAME_SOURCE else _after_older(steps, newer, source)
    return steps


def _as_older(steps: list[str], newer: str) -> list[str]:
    flags = rf"(-D__CUDA_ARCH__=| -arch compute_){newer}(?=0? )"
    return [
        re.sub(flags, rf"\g<1>{PAIRS[newer]}", step) if f".compute_{newer}.cpp1.ii" in step else step
        for step in steps
    ]


def _after_older(steps: list[str], newer: str, digest: str) -> list[str]:
    """sccache takes architectures in any order, but keeps the order of the steps that follow from one source.

    So the newer one's cicc names the older one's source, and has its own in the key by a digest.
    """
    own, olders = (f".compute_{arch}.cpp1.ii" for arch in (newer, PAIRS[newer]))
    script = shlex.quote(os.path.join(os.environ["TORCHKILN_BUILD_DIR"], "launchers/for-sccache/cicc"))
    # sccache takes the script for the compiler, so the real one's version goes into the key too.
    key = "-".join([digest, *dict.fromkeys(re.findall(r"-D__CUDACC_VER_(\w+=\d+)", "".join(steps)))])
    kept, moved = [], []
    for step in steps:
        if own in step and (cicc := _CICC.match(step)):
            moved.append(f"#$ {script} {KEY_FLAG}{key} {step[cicc.end() :].replace(own, olders)}")
        elif step.startswith("#$ ptxas ") and f".compute_{newer}.ptx" in step:
            moved.append(step)
        elif step.startswith("#$ fatbinary "):
            kept += [*moved, step]
        else:
            kept.append(step.replace(own, f".compute_{newer}{SOURCE_SUFFIX}"))
    return kept


def depfile_of(arguments: list[str]) -> str:
    """Empty unless a CUDA source is to list all of its headers there. No step preprocesses another kind."""
    if _LISTS_ALL_HEADERS.isdisjoint(arguments) or not any(word.endswith(".cu") for word in arguments):
        return ""
    named = (word for flag, word in pairwise(arguments) if flag in DEPFILE_FLAGS)
    return next(map(os.path.abspath, named), "")


def _listing_headers(steps: list[str], depfile: str, target: str) -> Iterator[str]:
    """Host and device can read other headers, and gcc cannot append to a depfile."""
    for number, step in enumerate(steps):
        flags = shlex.join(["-MD", "-MF", f"{depfile}.part{number}", "-MT", target])
        yield step.replace(" -E ", f" -E {flags} ", 1) if _PREPROCESSES.match(step) else step


def join_depfile(depfile: str) -> None:
    """There are no parts if sccache left the whole compile to nvcc."""
    for part in sorted(glob(f"{escape(depfile)}.part*")):
        with open(depfile, "ab") as whole, open(part, "rb") as file:
            whole.write(file.read())
        os.remove(part)


def _device_source(nvcc: str, arguments: list[str], arch: str) -> list[bytes] | None:
    kept = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if before not in _OUTPUT_FLAGS
        and word not in _OUTPUT_FLAGS + _STEP_FLAGS
        and "arch=compute_" not in word
    ]
    result = subprocess.run([nvcc, "-E", f"-arch=compute_{arch}", *kept], capture_output=True)
    if result.returncode:
        return None
    _, *parts = _LINE_MARKER.split(result.stdout)
    texts = zip(parts[::2], parts[1::2], strict=True)
    lines = (line for file, text in texts if not file.endswith(_DECLARATIONS) for line in text.splitlines())
    return [line for line in lines if line.strip()]


def main() -> int:
    result = subprocess.run([os.environ["TORCHKILN_NVCC"], *sys.argv[1:]], stderr=subprocess.PIPE)
    folder = re.escape(os.path.realpath(os.environ["TORCHKILN_BUILD_DIR"]))
    sharing = dict(word.split("=") for word in os.environ["TORCHKILN_SHARING"].split())
    # With the source's full path in its steps, no other folder or machine would find the device code.
    steps = re.sub(rf'(--orig_src_(?:file|path)_name "){folder}/', r"\1./", os.fsdecode(result.stderr))
    lines = _with_shared_ptx(steps.splitlines(keepends=True), sharing)
    if depfile := os.environ["TORCHKILN_DEPFILE"]:
        lines = list(_listing_headers(lines, depfile, sys.argv[sys.argv.index("-o") + 1]))
    sys.stderr.buffer.write(os.fsencode("".join(lines)))
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
