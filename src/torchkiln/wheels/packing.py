"""Packs a folder as a wheel. The same files always give the same bytes."""

import base64
import csv
import hashlib
import io
import re
import stat
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchkiln.fetching.folders import files_under
from torchkiln.host.limits import usable_cores
from torchkiln.running.reporting import progress
from torchkiln.wheels.deflating import ParallelDeflate

_DATE = (2020, 1, 1, 0, 0, 0)


def add_dependencies(tree: Path, requirements: Sequence[str]) -> None:
    metadata = next(tree.glob("*.dist-info")) / "METADATA"
    headers, gap, description = metadata.read_bytes().replace(b"\r\n", b"\n").partition(b"\n\n")
    added = "".join(f"\nRequires-Dist: {requirement}" for requirement in requirements)
    metadata.write_bytes(headers.rstrip(b"\n") + added.encode() + (gap or b"\n") + description)


def pack(tree: Path, wheel: Path) -> None:
    """Write `wheel`, with the tag that its name has and a new RECORD."""
    info = next(tree.glob("*.dist-info"))
    untagged = re.sub(r"(?m)^Tag: .*\n?", "", (info / "WHEEL").read_text()).strip()
    (info / "WHEEL").write_text(f"{untagged}\nTag: {'-'.join(wheel.stem.split('-')[-3:])}\n")
    record_name = f"{info.name}/RECORD"
    names = sorted(
        set(files_under(tree)) - {record_name}, key=lambda name: (name.startswith(info.name), name)
    )
    total, done = sum((tree / name).stat().st_size for name in names), 0
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    threads = ThreadPoolExecutor(usable_cores())
    with threads, zipfile.ZipFile(wheel, "w") as archive, progress("packing") as advance:
        for name in names:
            entry = _entry(name, executable=bool((tree / name).stat().st_mode & stat.S_IXUSR))
            entry.file_size = (tree / name).stat().st_size  # zipfile needs it to choose the 64-bit format
            digest = hashlib.sha256()
            with (tree / name).open("rb") as source, archive.open(entry, "w") as target:
                target._compressor = ParallelDeflate(threads)  # type: ignore[attr-defined]
                while block := source.read(1 << 26):
                    digest.update(block)
                    done += target.write(block)
                    advance(done, total)
            encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
            rows.writerow([name, f"sha256={encoded}", entry.file_size])
        rows.writerow([record_name, "", ""])
        archive.writestr(_entry(record_name, executable=False), record.getvalue())


def _entry(name: str, *, executable: bool) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, _DATE)
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    return entry
