import copy
import functools
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from loopback import file_server, git_server
from pipeline.upstream import publish_repositories, publish_toolkit

from torchkiln.model.workspace import Workspace
from torchkiln.platforms.environment import inherited_environment
from torchkiln.platforms.linux_launchers import launcher
from torchkiln.sccache.session import compiler_cache
from torchkiln.util.locations import home
from torchkiln.util.reporting import logging_to

CHECKOUT = Path(__file__).parents[2]
ONE_SCREEN = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

RECIPE = """
extends = "kepler-1.13"
cudnn = "none"
blas = "none"

[toolchain]
cuda_providers = ["nvidia"]
cudnn_providers = ["pypi"]

[projects.torch]
source = {{ git = "{git}/torch", tag = "v1.13.1", commit = "{commits[torch]}" }}
features = ["cuda"]

[projects.torchvision]
source = {{ git = "{git}/vision", tag = "v0.14.1", commit = "{commits[vision]}" }}
features = ["cuda", "png", "jpeg"]
"""


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def github(tmp_path_factory):
    folder = tmp_path_factory.mktemp("github")
    commits = publish_repositories(folder)
    with git_server(folder) as url:
        yield SimpleNamespace(url=url, commits=commits, folder=folder)


class Kiln:
    """Runs the product as a user does, on the tiny project, in a cache folder of its own."""

    def __init__(self, folder, nvidia_url, recipe):
        self.folder, self.home, self.wheelhouse = folder, folder / "home", folder / "wheelhouse"
        self.recipe, self.base_recipe = folder / "tiny.toml", recipe
        self.env = os.environ | {"TORCHKILN_HOME": str(self.home), "TORCHKILN_NVIDIA_MIRROR": nvidia_url}
        self.program, self.cwd = [sys.executable, "-m", "invoke"], CHECKOUT
        self.set_recipe()

    def set_recipe(self, *, top="", torch="", vision=""):
        text = self.base_recipe.replace("[projects.torch]\n", f"[projects.torch]\n{torch}\n")
        self.recipe.write_text(f"{top}\n{text}\n{vision}\n")

    def writing_to(self, wheelhouse):
        other = copy.copy(self)
        other.wheelhouse = wheelhouse
        return other

    def command(self, task, *flags):
        target = ["--recipe", self.recipe, "--wheelhouse", self.wheelhouse]
        return [*self.program, task, *target, *flags]

    def run(self, command, *, status=0, env=None):
        result = subprocess.run(command, cwd=self.cwd, env=self.env | (env or {}), **ONE_SCREEN)
        assert result.returncode == status, result.stdout
        return result.stdout

    def invoke(self, task, *flags, **keywords):
        return self.run(self.command(task, *flags), **keywords)

    def start(self, task, *flags):
        # A test run that was started in the background ignores Ctrl-C, and its children would inherit that.
        heed_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        command = self.command(task, *flags)
        return subprocess.Popen(command, cwd=self.cwd, env=self.env, preexec_fn=heed_ctrl_c, **ONE_SCREEN)

    def processes(self):
        found = psutil.process_iter(["environ", "cmdline"])
        folders = ((p, (p.info["environ"] or {}).get("TORCHKILN_BUILD_DIR", "")) for p in found)
        return [process for process, folder in folders if folder.startswith(str(self.home))]

    def contents(self):
        """The SHA256 of each file in each wheel, so that a difference names its file."""
        archives = [zipfile.ZipFile(self.wheel(project)) for project in ("torch", "torchvision")]
        return {name: hashlib.sha256(a.read(name)).hexdigest() for a in archives for name in a.namelist()}

    def forget_compiled_work(self):
        for stamp in self.home.glob("builds/*/stamps/wheel-*"):
            stamp.unlink()
        for folder in [*self.home.glob("builds/*/torch*/build"), *self.home.glob("sccache")]:
            shutil.rmtree(folder)

    def last_log(self):
        return max((self.home / "logs").iterdir()).read_text()

    def wheel(self, project):
        (path,) = self.wheelhouse.glob(f"{project}-*.whl")
        return path


@pytest.fixture(scope="session")
def kiln(tmp_path_factory, toolchain, cudnn, github):
    folder = tmp_path_factory.mktemp("kiln")
    # What is not under test here is shared with the user's cache, to save minutes.
    (folder / "home/toolchains").mkdir(parents=True)
    for tool in (toolchain.gcc, toolchain.python.parent.parent, cudnn):
        (folder / "home/toolchains" / tool.name).symlink_to(tool)
    (folder / "home/conda").symlink_to(home() / "conda")
    publish_toolkit(toolchain.cuda, folder / "nvidia", "11.2.2")
    with file_server(folder / "nvidia") as url:
        yield Kiln(folder, url, RECIPE.format(git=github.url, commits=github.commits))
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def namespaces():
    """The start of a command that runs in namespaces of its own."""
    command = ["unshare", "--user", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*command, "--mount", "--net", "true"]).returncode:
        pytest.skip("this machine does not allow user namespaces")
    return command


@pytest.fixture
def compiling(kepler_plan, toolchain, empty_home):
    """Opens a build folder, and gives a function that compiles in it as ninja would."""

    @contextmanager
    def folder(name):
        space = Workspace(kepler_plan, empty_home / name)
        with logging_to(space.root / "log"), compiler_cache(space) as cache:
            env = inherited_environment(space) | cache | {"PATH": f"{toolchain.gcc}/bin:{os.defpath}"}

            def compile_(*words):
                command = [launcher(space), *words]
                return subprocess.run(command, cwd=space.root, env=env, capture_output=True, text=True)

            yield space.root, compile_

    return folder
