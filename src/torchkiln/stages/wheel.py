"""wheel: configure, check that nothing was dropped, then `setup.py bdist_wheel`."""

import json
import re
import shutil
from pathlib import Path

from torchkiln.data import table
from torchkiln.errors import Failed
from torchkiln.planning.plan import ProjectPlan
from torchkiln.running.reporting import say
from torchkiln.running.stamps import Facts, Stamp, emptied, file_sha256, fingerprint, read_stamp, write_whole
from torchkiln.stages.compiler_cache import compiler_cache
from torchkiln.stages.compiling import OnLine, compile_project, outlasting_faults
from torchkiln.stages.environment import CMAKE_FOLDER, inherited_environment, project_settings
from torchkiln.stages.nox_session import run_step
from torchkiln.stages.patch import source_list
from torchkiln.stages.workspace import Tools, Workspace


def wheel(
    space: Workspace, tools: Tools, project: ProjectPlan, sources: Stamp, against: list[Stamp], jobs: int
) -> Stamp:
    """`against` stands for the libraries, and the torch, that the project is compiled against."""
    settings = project_settings(space, tools, project)
    foundation = fingerprint(tools.identity, [stamp.identity for stamp in against])
    requirements = space.plan.toolchain.build_requirements
    cmake_files = [file_sha256(path) for path in sorted(CMAKE_FOLDER.glob("*.*"))]
    configuration = fingerprint(settings, requirements, project.features, cmake_files, foundation)

    def attempt(jobs: int, watch: OnLine) -> None:
        with compiler_cache(space, jobs) as cache:
            env = inherited_environment(space) | cache | settings
            _configure(space, tools, project, env, fingerprint(configuration, sources.identity), foundation)
            _remove_packed_files(space, project)
            compile_project(space, tools, project, env, jobs, watch)

    def build() -> Facts:
        outlasting_faults(space, attempt, jobs)
        return {"wheel": unrepaired_wheel(space, project).name}

    name = f"wheel {project.name} for {space.plan.python}"
    return space.stage(name, (configuration, sources.identity), [space.unrepaired(project)], build)


def unrepaired_wheel(space: Workspace, project: ProjectPlan) -> Path:
    found = list(space.unrepaired(project).glob("*.whl"))
    if [path.name.split("-")[:3] for path in found] != [project.wheel.split("-")[:3]]:
        raise Failed(
            f"setup.py made {', '.join(path.name for path in found) or 'no wheel'}, not {project.wheel}.",
            "Check that the source is the project and version that the plan names.",
        )
    return found[0]


def _configure(
    space: Workspace,
    tools: Tools,
    project: ProjectPlan,
    env: dict[str, str],
    configuration: str,
    foundation: str,
) -> None:
    stamp_path, build = space.stamp_path(f"configure {project.name}"), space.tree(project) / "build"
    earlier = read_stamp(stamp_path)
    if earlier and earlier.inputs == configuration and (build / "CMakeCache.txt").exists():
        return
    _remove_installed_files(space, project)
    if earlier and earlier.facts["foundation"] != foundation and build.exists():
        # ninja goes by dates, and another toolchain's files can be older than the objects.
        shutil.rmtree(build)
    # Upstream ignores new settings for as long as a CMake cache exists.
    for cache in [*build.glob("CMakeCache.txt"), *build.glob("temp.*/CMakeCache.txt")]:
        cache.unlink()
    write_whole(stamp_path, Stamp(inputs="", facts={"foundation": foundation}).model_dump_json())

    say("    configuring")
    printed: list[str] = []
    run_step(space, tools.python, env, "configure", project.name, on_line=printed.append)
    if dropped := dropped_features(project, printed):
        raise Failed(
            f"{project.name} was configured without {', '.join(dropped)}, which the plan asks for. "
            "Nothing was compiled.",
            "The log shows why upstream's setup left it out.",
        )
    write_whole(stamp_path, Stamp(inputs=configuration, facts={"foundation": foundation}).model_dump_json())


def dropped_features(project: ProjectPlan, printed: list[str]) -> list[str]:
    patterns = table("building")["configured"][project.name]
    text = "\n".join(line.rstrip() for line in printed)
    return [f for f in project.features if f in patterns and not re.search(patterns[f], text, re.MULTILINE)]


def _remove_installed_files(space: Workspace, project: ProjectPlan) -> None:
    # torch installs into its source tree and packs whatever is there, an earlier configuration's files too.
    tree = space.tree(project)
    manifest = tree / "build/install_manifest.txt"
    if manifest.exists():
        sources = {tree / name for name in json.loads(source_list(space, project).read_bytes())}
        for path in map(Path, manifest.read_text().splitlines()):
            if path.is_relative_to(tree) and path not in sources:
                path.unlink(missing_ok=True)


def _remove_packed_files(space: Workspace, project: ProjectPlan) -> None:
    emptied(space.unrepaired(project))
    build = space.tree(project) / "build"
    for packed_earlier in [*build.glob("lib.*"), *build.glob("bdist.*")]:
        shutil.rmtree(packed_earlier)
