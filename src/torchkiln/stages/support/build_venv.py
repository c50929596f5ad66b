"""Runs pip and upstream's builds in the build venv, through the noxfile's `build-venv` session."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from torchkiln.model.plan import ProjectPlan
from torchkiln.model.workspace import Tools, Workspace
from torchkiln.platforms import platform_for
from torchkiln.platforms.environment import tool_environment
from torchkiln.util.process import VENV_PYTHON, nox_command, run

SESSION = "build-venv"
_HOOKS = str(Path(__file__).with_name("setup_hooks.py"))


def pip(space: Workspace, tools: Tools, *arguments: str | Path) -> None:
    command = ["-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    env = tool_environment(space, tools) | {VENV_PYTHON: str(tools.python)}
    run(nox_command(SESSION, space.python_folder, space.root, *command), env=env, name="pip")


def installed_versions(space: Workspace) -> dict[str, str]:
    installed = sorted(space.venv.glob(f"{platform_for(space.plan).site_packages}/*.dist-info"))
    return dict(path.stem.rsplit("-", 1) for path in installed)


def run_backend(
    space: Workspace,
    tools: Tools,
    project: ProjectPlan,
    step: Literal["configure", "wheel"],
    env: dict[str, str],
    on_line: Callable[[str], None],
) -> None:
    """Run a step of the project's build back end."""
    run(
        nox_command(
            SESSION, space.python_folder, space.tree(project), *_arguments(space, project, step, env)
        ),
        env=env | {VENV_PYTHON: str(tools.python)},
        on_line=on_line,
        name=f"The step '{step} {project.name}'",
    )


def _arguments(space: Workspace, project: ProjectPlan, step: str, env: dict[str, str]) -> list[str]:
    output = str(space.unrepaired(project))
    if project.backend == "pep517":
        return [
            "-m",
            "pip",
            "wheel",
            "--verbose",
            "--no-build-isolation",
            "--no-deps",
            "--wheel-dir",
            output,
            ".",
        ]
    if project.backend == "setuptools":
        is_torch = project.name == "torch"
        if step == "configure":
            return ["setup.py", "build", "--cmake-only"] if is_torch else [_HOOKS, "probe", "build"]
        setup = [_HOOKS, "merge"] if "TORCHKILN_UNITY" in env and not is_torch else ["setup.py"]
        # wheel would deflate torch's gigabyte on one core, and repair unpacks it at once.
        return [*setup, "bdist_wheel", "--dist-dir", output, *["--compression=stored"] * is_torch]
    # torch passes its CMAKE_ variables on only after project(), which is too late for this one.
    settings = {
        "build-dir": "build",
        "cmake.define.CMAKE_PROJECT_INCLUDE": env["CMAKE_PROJECT_INCLUDE"],
    }
    if step == "configure":  # it has no such step, so build and install nothing
        settings |= {"build.targets": "help", "install.components": "none"}
        output = str(space.scratch / "configured")
    flags = ["--wheel", "--no-isolation", "--skip-dependency-check", "--outdir", output]
    return ["-m", "build", *flags, *(f"-C{name}={value}" for name, value in settings.items())]
