"""wheel: configure, check that nothing was dropped, then compile and pack with upstream's build back end."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from torchkiln.model.plan import ProjectPlan
from torchkiln.model.workspace import Tools, Workspace
from torchkiln.platforms import platform_for
from torchkiln.platforms.environment import CMAKE_FOLDER, inherited_environment, project_settings
from torchkiln.sccache.session import run_with_cache
from torchkiln.stages.patch import listed_sources, source_list
from torchkiln.stages.support.build_requirements import install_build_requirements
from torchkiln.stages.support.build_venv import run_backend
from torchkiln.stages.support.compiling import (
    OnLine,
    compile_project,
    job_settings,
    optional_part_advice,
    retry_transient_failures,
)
from torchkiln.util.data import table
from torchkiln.util.errors import Failed
from torchkiln.util.files import atomic_write, file_sha256, files_under, remove, reset_dir
from torchkiln.util.process import CommandFailed
from torchkiln.util.reporting import say
from torchkiln.util.seals import Seal
from torchkiln.util.stamps import Facts, Stamp, fingerprint, read_stamp


def wheel(
    space: Workspace, tools: Tools, project: ProjectPlan, sources: Stamp, against: list[Stamp], jobs: int
) -> Stamp:
    """`against` stands for the libraries, and the torch, that the project is compiled against."""
    settings = project_settings(space, tools, project)
    foundation = tools.identities | {"against": fingerprint([stamp.identity for stamp in against])}
    requirements = (*space.plan.toolchain.build_requirements, *project.build_requirements)
    cmake_files = [file_sha256(path) for path in sorted(CMAKE_FOLDER.glob("*.*"))]
    configuration = fingerprint(settings, requirements, project.features, cmake_files, foundation)

    def attempt(jobs: int, watch: OnLine) -> None:
        def step(cache: dict[str, str]) -> None:
            # The jobs too, since NCCL's `make -j` is fixed when configuring.
            env = inherited_environment(space) | cache | settings | job_settings(jobs)
            _configure(space, tools, project, env, fingerprint(configuration, sources.identity), foundation)
            _remove_packed_files(space, project)
            compile_project(space, tools, project, env, watch)

        run_with_cache(space, step, jobs)

    def build() -> Facts:
        seal = space.seal(f"compiled {project.name}")
        _drop_damaged_outputs(space, project, seal)
        with seal.opened(_outputs(space, project)):
            try:
                retry_transient_failures(space, attempt, jobs)
            except CommandFailed as error:
                error.advice = optional_part_advice(project, error.output)
                raise
        return {"wheel": unrepaired_wheel(space, project).name}

    name = f"wheel {project.name} for {space.plan.python}"
    return space.stage(name, (configuration, sources.identity), lambda: [space.unrepaired(project)], build)


def _outputs(space: Workspace, project: ProjectPlan) -> Iterator[Path]:
    """What upstream's build wrote into its tree."""
    tree, sources = space.tree(project), listed_sources(source_list(space, project))
    yield from (tree / name for name in files_under(tree) if name not in sources)


def _drop_damaged_outputs(space: Workspace, project: ProjectPlan, seal: Seal) -> None:
    """ninja goes by dates, and would link a damaged object. It remakes a missing one, but not all else."""
    sources = listed_sources(source_list(space, project))
    tree = space.tree(project)
    damaged = [p for p in seal.damaged() if p == seal.file or p.relative_to(tree).as_posix() not in sources]
    if not damaged:
        return
    say(f"    {damaged[0]} is missing or has changed, so it is made again")
    only_objects = all(path.suffix in (".o", ".obj") for path in damaged)
    for path in damaged if only_objects else list(_outputs(space, project)):
        remove(path)


def unrepaired_wheel(space: Workspace, project: ProjectPlan) -> Path:
    found = list(space.unrepaired(project).glob("*.whl"))
    # Not the tags: a project on the stable ABI names no Python.
    is_as_planned = all(path.name.split("-")[:2] == project.wheel.split("-")[:2] for path in found)
    if len(found) != 1 or not (is_as_planned or project.is_extension):
        raise Failed(
            f"The build made {', '.join(path.name for path in found) or 'no wheel'}, not {project.wheel}.",
            "Check that the source is the project and version that the plan names.",
        )
    return found[0]


def _configure(
    space: Workspace,
    tools: Tools,
    project: ProjectPlan,
    env: dict[str, str],
    configuration: str,
    foundation: Facts,
) -> None:
    stamp_path, build = space.stamp_path(f"configure {project.name}"), space.tree(project) / "build"
    earlier, has_cache = read_stamp(stamp_path), platform_for(space.plan).has_compiler_cache
    if earlier and earlier.inputs == configuration and (build / "CMakeCache.txt").exists():
        return
    _remove_installed_files(space, project)
    if not earlier or _replaces_a_part(foundation, earlier.facts):
        remove(build)  # ninja goes by dates, and another toolchain's files can be older than the objects
    elif earlier.inputs != configuration and project.name != "torch" and has_cache:
        remove(build)  # on Linux, older extension builders do not follow what a CUDA source includes
    else:
        foundation = earlier.facts | foundation  # objects may remain from a part that is gone
    # Upstream ignores new settings for as long as a CMake cache exists.
    for cache in [*build.glob("CMakeCache.txt"), *build.glob("temp.*/CMakeCache.txt")]:
        cache.unlink()
    atomic_write(stamp_path, Stamp(inputs="", facts=foundation).model_dump_json())

    say("    configuring")
    printed: list[str] = []
    if project.is_extension:
        install_build_requirements(space, tools, project)
    else:
        run_backend(space, tools, project, "configure", env, printed.append)
    if dropped := dropped_features(project, printed):
        raise Failed(
            f"{project.name} was configured without {', '.join(dropped)}, which the plan asks for. "
            "Nothing was compiled.",
            "The log shows why upstream's setup left it out.",
        )
    atomic_write(stamp_path, Stamp(inputs=configuration, facts=foundation).model_dump_json())


def _replaces_a_part(foundation: Facts, earlier: Facts) -> bool:
    """One that only comes or goes, as libjpeg does with torchvision, shows in ninja's commands or files."""
    common = foundation.keys() & earlier.keys()
    return not common or any(foundation[name] != earlier[name] for name in common)


def dropped_features(project: ProjectPlan, printed: list[str]) -> list[str]:
    patterns = table("building")["configured"].get(project.name, {})
    text = "\n".join(line.rstrip() for line in printed)
    return [f for f in project.features if f in patterns and not re.search(patterns[f], text, re.MULTILINE)]


def _remove_installed_files(space: Workspace, project: ProjectPlan) -> None:
    # torch installs into its source tree and packs whatever is there, an earlier configuration's files too.
    tree = space.tree(project)
    manifest = tree / "build/install_manifest.txt"
    if manifest.exists():
        sources = {tree / name for name in listed_sources(source_list(space, project))}
        for path in map(Path, manifest.read_text().splitlines()):
            if path.is_relative_to(tree) and path not in sources:
                path.unlink(missing_ok=True)


def _remove_packed_files(space: Workspace, project: ProjectPlan) -> None:
    reset_dir(space.unrepaired(project))
    build = space.tree(project) / "build"
    for packed_earlier in [*build.glob("lib.*"), *build.glob("bdist.*")]:
        shutil.rmtree(packed_earlier)
