"""Nox's sessions: building, smoke tests, and torchkiln's own checks.

A wheel's Python is known only once there is a plan, or a set of wheels. So `build` and `smoke` install
that Python, and then come back here for `build-venv` and `smoke-venv`, which make the venvs.
"""

import os
import sys

import nox

nox.options.error_on_missing_interpreters = True
nox.options.sessions = ["lint", "types", "tests"]

WHEELS_PYTHON = os.environ.get("TORCHKILN_VENV_PYTHON")


@nox.session(python=False)
def build(session: nox.Session) -> None:
    """Build wheels. Flags after `--` are those of `invoke build`."""
    session.chdir(session.invoked_from)
    session.run(sys.executable, "-m", "torchkiln", "build", *session.posargs)


# The backend is venv, because virtualenv no longer makes Python 3.8 environments.
@nox.session(name="build-venv", python=WHEELS_PYTHON, venv_backend="venv")
def build_venv(session: nox.Session) -> None:
    """For the stages: make the build venv, and run pip or upstream's build in it."""
    if not WHEELS_PYTHON:
        session.error("Run `nox -s build`, which calls this session.")
    folder, *arguments = session.posargs
    session.chdir(folder)
    session.run("python", *arguments)


@nox.session(python=False)
def smoke(session: nox.Session) -> None:
    """Install the wheels in a fresh venv and check their results. Flags go after `--`."""
    from torchkiln.smoke.session import run_smoke

    session.chdir(session.invoked_from)
    if run_smoke(session.posargs):
        session.error("see above")


@nox.session(name="smoke-venv", python=WHEELS_PYTHON, venv_backend="venv")
def smoke_venv(session: nox.Session) -> None:
    """For `smoke`: make a fresh venv, and install a set of wheels in it."""
    if not WHEELS_PYTHON:
        session.error("Run `nox -s smoke`, which calls this session.")
    session.chdir(session.invoked_from)
    session.install(*session.posargs)


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """Run the tests that need no toolchain. pytest's flags go after `--`."""
    _pytest(session, "-m", "not real_tools", "--numprocesses=2", "--dist=worksteal")


@nox.session(python=False)
def integration(session: nox.Session) -> None:
    """Run the tests with real compilers, servers and wheels. One that lacks its tool fails."""
    _with_real_tools(session, "real_tools and not thorough")


@nox.session(python=False)
def thorough(session: nox.Session) -> None:
    """Run the few tests with real tools that CI has no time for."""
    _with_real_tools(session, "thorough")


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and check that imports go one way."""
    session.run(sys.executable, "-m", "ruff", "check")
    session.run(sys.executable, "-m", "ruff", "format", "--check")
    session.run(os.path.join(os.path.dirname(sys.executable), "lint-imports"), "--no-cache")


@nox.session(python=False)
def types(session: nox.Session) -> None:
    """Run mypy on the source."""
    session.run(sys.executable, "-m", "mypy")


def _with_real_tools(session: nox.Session, marks: str) -> None:
    # By the groups of tests/conftest.py, in its order. They often wait, so four keep two cores busy.
    processes = ["--numprocesses=4", "--dist=loadgroup", "--no-loadscope-reorder"]
    _pytest(session, "-m", marks, *processes, "--no-skips")


def _pytest(session: nox.Session, *flags: str) -> None:
    session.run(sys.executable, "-m", "pytest", *flags, *session.posargs)
