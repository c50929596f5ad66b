"""Real servers on 127.0.0.1, and a home to compile in."""

import contextlib
import json
import socket
import subprocess
import time
from contextlib import contextmanager

import psutil

from torchkiln.running.process import own_tool
from torchkiln.running.reporting import logging_to
from torchkiln.stages.compiler_cache import compiler_cache
from torchkiln.stages.environment import inherited_environment
from torchkiln.stages.workspace import Workspace


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return found


class Service:
    def __init__(self, command, port, **options):
        self.port = port
        self.process = psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, **options)
        wait_until(self._is_listening)

    def _is_listening(self):
        assert self.process.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def family(self):
        return [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []

    def signal(self, number):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal(9)
        self.process.wait()


class Build:
    """What the wheel stage does around its compilers."""

    def __init__(self, home, plan, toolchain):
        self.space, self.toolchain = Workspace(plan, home / "builds/tiny"), toolchain
        self.folder, self.log = self.space.root, home / "log"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log.unlink(missing_ok=True)

    @contextmanager
    def running(self, local_jobs=None):
        with logging_to(self.log), compiler_cache(self.space, local_jobs) as variables:
            self.env = inherited_environment(self.space) | variables | {"PATH": "/usr/bin:/bin"}
            yield self

    def start(self, *command):
        return subprocess.Popen(
            [own_tool("sccache"), *command], cwd=self.folder, env=self.env, stderr=subprocess.PIPE, text=True
        )

    def run(self, *command):
        finish(self.start(*command))

    def command(self, name, text=None, *flags):
        """With the kinds of flag that torch's sources get."""
        source = self.folder / f"{name}.cpp"
        source.write_text(text or f"const char *{name}() {{ return __FILE__; }}\n")
        return [self.toolchain.gcc / "bin/g++", *self.flags, *flags, "-o", f"{name}.o", "-c", source]

    @property
    def flags(self):
        own = [f"-Wp,-fmacro-prefix-map={self.folder}=.", "--param=ggc-min-heapsize=524288"]
        return [
            "-O2",
            "-fPIC",
            "-fopenmp",
            "-std=gnu++14",
            "-Wall",
            "-Werror=format",
            "-MD",
            "-MF",
            "d",
            *own,
        ]

    def compile(self, name):
        self.run(*self.command(name))
        return (self.folder / f"{name}.o").read_bytes()

    def counts(self):
        shown = [own_tool("sccache"), "--show-stats", "--stats-format=json"]
        stats = json.loads(subprocess.check_output(shown, env=self.env))["stats"]
        return {
            "hits": sum(stats["cache_hits"]["counts"].values()),
            "misses": sum(stats["cache_misses"]["counts"].values()),
            "remote": sum(stats["dist_compiles"].values()),
        }

    def said(self, text):
        return self.log.read_text().count(text)


def finish(job):
    errors = job.communicate(timeout=90)[1]
    assert job.returncode == 0, errors[:2000]
