"""repair: the wheel with its libraries, under its final name."""

import shutil
from pathlib import Path

import torchkiln
from torchkiln.data import table
from torchkiln.planning.plan import ProjectPlan
from torchkiln.platforms import platform_for
from torchkiln.publishing.sbom.document import add_bill_of_materials
from torchkiln.running.stamps import Facts, Stamp, emptied, file_sha256
from torchkiln.stages.wheel import unrepaired_wheel
from torchkiln.stages.workspace import Tools, Workspace
from torchkiln.wheels.packing import add_dependencies, pack

# An update of torchkiln that repairs differently must not leave the old wheel looking fresh.
_CODE = (
    "wheels/elf.py",
    "wheels/*_repair.py",
    "wheels/packing.py",
    "wheels/deflating.py",
    "publishing/sbom/*.py",
)


def repair(space: Workspace, tools: Tools, project: ProjectPlan, built: Stamp) -> Stamp:
    wheel, repaired = unrepaired_wheel(space, project), space.repaired(project)

    def work() -> Facts:
        tree = emptied(space.scratch / f"repair-{project.name}")
        facts = platform_for(space.plan).repair(wheel, tree, space, tools, project)
        add_dependencies(tree, project.extra_dependencies)
        add_bill_of_materials(tree, wheel, space, tools, project)
        emptied(repaired.parent)
        pack(tree, repaired)
        shutil.rmtree(tree)
        return facts | {"sha256": file_sha256(repaired)}

    package = Path(torchkiln.__file__).parent
    code = [file_sha256(path) for pattern in _CODE for path in sorted(package.glob(pattern))]
    unrepaired = wheel.stat().st_mtime_ns
    target = (project.wheel, project.extra_dependencies, space.plan.bundle)
    inputs = (built.identity, unrepaired, target, table("building")["repair"], code)
    return space.stage(f"repair {project.name} for {space.plan.python}", inputs, [repaired], work)
