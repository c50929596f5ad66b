"""Keeps the dates of headers out of the compiler cache's keys."""

import os
from collections import defaultdict
from pathlib import Path


def give_equal_headers_one_date(folder: Path) -> None:
    """`#pragma once` takes equal headers for one file if they were written in the same second.

    That is chance when pip or a generator writes them, and the preprocessed text follows it. Each gets the
    newest date among its equals, so ninja finds no object outdated that included them.
    """
    equal = defaultdict(list)
    for header in folder.rglob("*.h"):
        equal[header.read_bytes()].append(header)
    for headers in equal.values():
        dates = {header: header.stat().st_mtime_ns for header in headers}
        newest = max(dates.values())
        for header in headers:
            if dates[header] != newest:
                os.utime(header, ns=(newest, newest))
