"""Keeps a build's sccache server on those remotes that answer, by starting another when they change."""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from torchkiln.errors import Unavailable
from torchkiln.running.reporting import log, say
from torchkiln.sharing.caches import SharedCache
from torchkiln.sharing.server import Server, Setup
from torchkiln.sharing.settings import SECONDS_TO_ANSWER, Remotes

SECONDS_BETWEEN_CHECKS = 10.0
_FAILURES_TO_GIVE_UP = 2  # a busy machine can miss one check


class Watch:
    def __init__(self, setup: Setup, wanted: Remotes) -> None:
        self.wanted = wanted
        self._setup, self._ended = setup, setup.ended
        self._failures = Counter({remote.name: _FAILURES_TO_GIVE_UP - 1 for remote in wanted.each})
        self._workers = 0
        self._said: set[str] = set()
        self._turn = threading.Condition()  # guards the next three
        self._borrowers, self._held_back = 0, False
        self._server = self._started(self._answering())
        self._thread = threading.Thread(target=self._keep_checking, daemon=True)
        self._thread.start()

    @contextmanager
    def borrowed(self) -> Iterator[Server]:
        with self._turn:
            self._turn.wait_for(lambda: not self._held_back)
            if self._server.stopped:
                raise ConnectionAbortedError
            self._borrowers += 1
            server = self._server
        try:
            yield server
        finally:
            with self._turn:
                self._borrowers -= 1
                self._turn.notify_all()

    def end(self) -> None:
        self._ended.set()
        with self._turn:
            self._report_failures()
            self._server.log_statistics()
            self._server.stop()
            self._hold_back(False)
        self._thread.join()  # a check may have a server of its own to stop

    def _keep_checking(self) -> None:
        while not self._ended.wait(SECONDS_BETWEEN_CHECKS):
            workers, answering = self._workers, self._answering()
            with self._turn:
                if self._ended.is_set():
                    return
                self._report_failures()
                used = {remote.name for remote in self._server.remotes.each}
                lost_worker = self._server.remotes.cluster and self._workers < workers
                if lost_worker:
                    say("    the cluster has lost a worker; going on without it", style="yellow")
                if used - answering or lost_worker or not self._server.is_alive():
                    # Jobs may be waiting on what is gone, so they all start again.
                    self._replace(used & answering)
                    continue
                # What has come back can wait for the running jobs, so that no work is thrown away.
                self._hold_back(bool(answering - used))
                if self._held_back:
                    self._turn.wait_for(lambda: not self._borrowers, SECONDS_BETWEEN_CHECKS)
                    if not self._borrowers and not self._ended.is_set():
                        self._replace(answering)

    def _answering(self) -> set[str]:
        for remote in self.wanted.each:
            try:
                if isinstance(remote, SharedCache):
                    self._check_cache(remote)
                else:
                    self._workers = remote.capacity(SECONDS_TO_ANSWER).workers
                self._failures[remote.name] = 0
            except Unavailable as error:
                self._failures[remote.name] += 1
                if self._failures[remote.name] == _FAILURES_TO_GIVE_UP and not self._ended.is_set():
                    log(error.advice)
                    say(f"    {remote.name} {error.message}; going on without it", style="yellow")
                    self._said.discard(f"using {remote.name}")
        return {name for name, failures in self._failures.items() if failures < _FAILURES_TO_GIVE_UP}

    def _check_cache(self, cache: SharedCache) -> None:
        # A server reads from its cache before it listens, which checks any kind of cache and its password.
        try:
            trial = Server(self._setup, Remotes(cache), SECONDS_TO_ANSWER)
        except Unavailable as error:
            refused = re.search(r"PermissionDenied|status: 40[13]|(?i:authentication)", error.message)
            fault = "refuses the password or key" if refused else "does not answer, or refuses the password"
            raise Unavailable(fault, error.message) from error
        trial.stop()
        # When one level cannot be written to, sccache writes to none, so the disk would keep no new object.
        if trial.cannot_write and not cache.may_be_read_only:
            raise Unavailable("takes no objects (it is full, or read-only)")

    def _replace(self, names: set[str]) -> None:
        self._server.log_statistics()
        self._server.stop()
        try:
            self._server = self._started(names)
        except (Unavailable, OSError) as error:  # each client now runs its own compiler
            log(f"sccache did not start again: {error}")
        self._hold_back(False)

    def _started(self, names: set[str]) -> Server:
        try:
            server = Server(self._setup, self.wanted.only(names))
        except Unavailable as error:
            if not names:
                raise
            log(error.message)
            self._say_once(f"sccache did not start with {' and '.join(sorted(names))}; going on alone")
            return Server(self._setup, Remotes())
        for name in sorted(names):
            self._say_once(f"using {name}", style="")
        return server

    def _hold_back(self, held: bool) -> None:
        self._held_back = held
        self._turn.notify_all()

    def _report_failures(self) -> None:
        counts = self._server.statistics()
        if counts.get("dist_errors"):
            self._say_once("the cluster did not take or finish some jobs; those are compiled here")
        if counts.get("cache_write_errors") and self._server.remotes.cache:
            self._say_once(f"{self._server.remotes.cache.name} did not store some objects")

    def _say_once(self, text: str, style: str = "yellow") -> None:
        if text not in self._said:
            self._said.add(text)
            say(f"    {text}", style=style)
