"""Keeps the files that take the most memory from being compiled together."""

import fcntl
import itertools
import os
import re
import time

_SECONDS_BETWEEN_TRIES = 0.2


def wait_for_memory(arguments: list[str]) -> None:
    """For a heavy file, take one of the build's places. The kernel frees it when the compile ends."""
    places = int(os.environ.get("TORCHKILN_HEAVY_JOBS", 0))
    if not places or not any(re.search(os.environ["TORCHKILN_HEAVY_FILES"], word) for word in arguments):
        return
    for place in itertools.cycle(range(places)):
        lock = os.open(os.path.join(os.environ["TMPDIR"], f"heavy-{place}"), os.O_CREAT | os.O_WRONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            time.sleep(_SECONDS_BETWEEN_TRIES / places)
        else:
            os.set_inheritable(lock, True)
            return
