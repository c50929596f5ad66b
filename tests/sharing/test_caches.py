"""Real Redis, WebDAV and S3 servers, with the real sccache and gcc."""

import os
import signal
import socket
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest
from loopback import http_server
from sharing.rig import Service, finish, free_port, wait_until

from torchkiln.sccache.headers import give_equal_headers_one_date
from torchkiln.toolchains.conda import install_packages
from torchkiln.util.locations import home
from torchkiln.util.stamps import ensure_cached

pytestmark = pytest.mark.real_tools
PASSWORD, IN_A_URL = "hush/hush@1", "hush%2Fhush%401"


@pytest.fixture(scope="session")
def programs(kepler_plan):
    specs, prefix = ["redis-server", "rclone"], home() / "test-inputs/cache-servers"
    ensure_cached(prefix, specs, lambda folder: install_packages(specs, folder))
    return prefix / "bin"


@pytest.fixture
def serve(programs, tmp_path, monkeypatch):
    """Starts a server of that kind, and points builds at it."""
    port, store = free_port(), tmp_path / "store"
    (store / "objects").mkdir(parents=True)
    at = f"127.0.0.1:{port}"
    rclone = [programs / "rclone", "--config=", "--log-level=ERROR", "serve"]
    kinds = {
        "redis": (
            [programs / "redis-server", "--bind", "127.0.0.1", "--port", port, "--requirepass", PASSWORD],
            f"redis://:{IN_A_URL}@{at}/2",
        ),
        "webdav": (
            [*rclone, "webdav", f"--addr={at}", "--user=me", f"--pass={PASSWORD}", store],
            f"http://me:{IN_A_URL}@{at}/objects/",
        ),
        "s3": (
            [*rclone, "s3", f"--addr={at}", f"--auth-key=builder,{PASSWORD}", store],
            f"s3://objects/torch?endpoint=http://{at}",
        ),
    }

    def start(kind, *, wrong=""):
        command, url = kinds[kind]
        monkeypatch.setenv("TORCHKILN_CACHE", url.replace(IN_A_URL, IN_A_URL + wrong))
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "builder")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD + wrong)
        return Service(command, port, cwd=store)

    return start


@pytest.mark.parametrize(("is_dated", "hits"), [(False, 0), (True, 1)])
def test_equal_headers_that_were_written_a_second_apart(is_dated, hits, build_in, tmp_path, monkeypatch):
    monkeypatch.setenv("SCCACHE_DIR", str(tmp_path / "cache"))
    for gap in (0, 1):
        with build_in(tmp_path / f"gap{gap}").running() as build:
            for name, date in (("c10.h", 1e9), ("torch.h", 1e9 + gap)):
                (build.folder / name).write_text("#pragma once\nstruct _object;\n")
                os.utime(build.folder / name, (date, date))
            if is_dated:
                give_equal_headers_one_date(build.folder)
            build.run(*build.command("a", '#include "c10.h"\n#include "torch.h"\n'))
            assert build.counts()["hits"] == gap * hits


@pytest.mark.parametrize("kind", ["redis", "webdav", "s3"])
def test_a_second_clean_home_gets_its_objects_from_the_server(kind, serve, build_in, tmp_path, monkeypatch):
    with serve(kind):
        with build_in(tmp_path / "first").running() as first:
            made = [first.compile(name) for name in "abc"]
            assert first.counts() == {"hits": 0, "misses": 3, "remote": 0}
        with build_in(tmp_path / "second").running() as second:
            assert [second.compile(name) for name in "abc"] == made
            assert second.counts() == {"hits": 3, "misses": 0, "remote": 0}
    assert (second.said("using the cache at"), second.said("Compile requests executed")) == (1, 1)
    assert "hush" not in f"{second.env} {second.log.read_text()}"

    monkeypatch.delenv("TORCHKILN_CACHE")
    for name in ("first", "second"):  # each has kept its own copy
        with build_in(tmp_path / name).running() as alone:
            assert (alone.compile("a"), alone.counts()["hits"]) == (made[0], 1)


@pytest.mark.parametrize("kind", ["redis", "webdav", "s3"])
def test_a_wrong_password_costs_only_the_cache(kind, serve, build_in, tmp_path, impatient, capsys):
    with serve(kind, wrong="x"), build_in(tmp_path / "home").running() as build:
        assert build.compile("a")
    (line,) = capsys.readouterr().err.splitlines()
    assert ("password" in line, line.endswith("going on without it")) == (True, True)
    assert not build.said("hush")


@pytest.mark.parametrize("url", ["redis://127.0.0.1:{}", "http://127.0.0.1:{}"])
@pytest.mark.parametrize("state", ["dead", "silent"])
def test_a_cache_that_is_out_from_the_start(url, state, build_in, tmp_path, monkeypatch, impatient):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if state == "silent":
            server.listen()
        monkeypatch.setenv("TORCHKILN_CACHE", url.format(server.getsockname()[1]))
        with build_in(tmp_path / "home").running() as build:
            assert (build.compile("a") == build.compile("a"), build.counts()["hits"]) == (True, 1)
    assert (build.said("going on without it"), build.said("using")) == (1, 0)


@pytest.mark.parametrize(
    ("kind", "blow"), [("redis", "SIGKILL"), ("redis", "SIGSTOP"), ("webdav", "SIGSTOP")]
)
def test_a_cache_that_goes_midway_and_comes_back(kind, blow, serve, build_in, tmp_path, impatient):
    with serve(kind) as server, build_in(tmp_path / "home").running() as build:
        before = build.compile("a")
        server.signal(getattr(signal, blow))
        for job in [build.start(*build.command(name)) for name in "bcd"]:
            finish(job)
        wait_until(lambda: build.said("going on without it"))
        hits = wait_until(lambda: build.steps == 2 and build.ready.is_set() and build.counts())["hits"]
        assert (build.compile("a"), build.counts()["hits"]) == (before, hits + 1)
        if blow == "SIGSTOP":
            server.signal(signal.SIGCONT)
            wait_until(lambda: build.said("using the cache") >= 2)
            assert build.compile("e")


def test_a_cache_that_keeps_coming_and_going_is_given_up(serve, build_in, tmp_path, impatient, monkeypatch):
    monkeypatch.setattr("torchkiln.sccache.session._MOST_RESTARTS", 2)
    with serve("redis") as server, build_in(tmp_path / "home").running() as build:
        for step, blow in enumerate((signal.SIGSTOP, signal.SIGCONT), 2):
            server.signal(blow)
            wait_until(lambda step=step: build.steps == step)
        assert (bool(build.compile("a")), build.said("keeps changing; going on alone")) == (True, 1)


def test_a_cache_that_takes_nothing_is_read_only_if_asked_for(
    serve, programs, build_in, tmp_path, monkeypatch
):
    with serve("redis") as server:
        with build_in(tmp_path / "first").running() as build:
            build.compile("a")
        full = [
            programs / "redis-cli",
            "-h",
            "127.0.0.1",
            "-p",
            str(server.port),
            "config",
            "set",
            "maxmemory",
            "1",
        ]
        subprocess.run(full, env={"REDISCLI_AUTH": PASSWORD}, check=True, capture_output=True)
        with build_in(tmp_path / "second").running() as build:
            build.compile("a"), build.compile("a")
            assert (build.said("takes no objects"), build.counts()["misses"]) == (1, 1)
        monkeypatch.setenv("SCCACHE_REDIS_RW_MODE", "READ_ONLY")
        with build_in(tmp_path / "third").running() as build:
            build.compile("a")
            assert build.counts()["hits"] == 1


def test_the_users_own_variables_still_name_a_cache(serve, build_in, tmp_path, monkeypatch):
    with serve("redis") as server:
        monkeypatch.delenv("TORCHKILN_CACHE")
        monkeypatch.setenv("SCCACHE_REDIS_ENDPOINT", f"redis://127.0.0.1:{server.port}")
        monkeypatch.setenv("SCCACHE_REDIS_PASSWORD", PASSWORD)
        for hits, name in enumerate(["first", "second"]):
            monkeypatch.setenv("SCCACHE_DIR", str(tmp_path / f"{name}-disk"))
            with build_in(tmp_path / name).running() as build:
                build.compile("a")
                assert (build.counts()["hits"], "hush" in str(build.env)) == (hits, False)
    assert list((tmp_path / "first-disk").rglob("*"))


def test_githubs_cache_is_asked_with_the_jobs_token(build_in, tmp_path, monkeypatch):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            asked.append(("CacheService" in self.path, self.headers["Authorization"]))
            self.send_error(403)

    with http_server(Refusing) as url:
        monkeypatch.setenv("TORCHKILN_CACHE", "github")
        monkeypatch.setenv("ACTIONS_RESULTS_URL", f"{url}/")
        monkeypatch.setenv("ACTIONS_RUNTIME_TOKEN", "hush")
        with build_in(tmp_path / "home").running() as build:
            assert build.compile("a")
    assert (set(asked), build.said("GitHub's cache refuses")) == ({(True, "Bearer hush")}, 1)
