"""One plan's folders in the cache, and the bookkeeping of its stages."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchkiln.model.plan import Plan, ProjectPlan
from torchkiln.model.times import Compiles, StageTime, append_time
from torchkiln.util.cpu_time import cpu_seconds
from torchkiln.util.files import atomic_write
from torchkiln.util.locations import home
from torchkiln.util.process import nox_venv
from torchkiln.util.reporting import duration, say
from torchkiln.util.seals import Seal
from torchkiln.util.stamps import Facts, Stamp, fingerprint, is_intact, read_stamp

Outputs = Callable[[], Sequence[Path]]  # files and folders; some are known only after the work


@dataclass(frozen=True)
class Workspace:
    plan: Plan
    root: Path
    # Of the stage that is running.
    _compiles: list[Compiles] = field(default_factory=list, init=False, compare=False, repr=False)

    @classmethod
    def of(cls, plan: Plan) -> "Workspace":
        # Python is left out on purpose: in the same folder, a second one finds its objects in the cache.
        variant = hashlib.sha256(" ".join([plan.recipe, plan.platform, *plan.archs]).encode()).hexdigest()[:6]
        return cls(
            plan, home() / "builds" / f"torch-{plan.torch}-cu{plan.cuda_series.replace('.', '')}-{variant}"
        )

    @property
    def plan_file(self) -> Path:
        return self.root / "plan.json"

    @property
    def packages(self) -> Path:
        """The prefix of the plan's conda packages."""
        return self.root / "libs"

    @property
    def built_libraries(self) -> Path:
        return self.root / "built-libs"

    @property
    def python_folder(self) -> Path:
        return self.root / f"py{self.plan.python}"

    @property
    def venv(self) -> Path:
        return nox_venv(self.python_folder, "build-venv")

    @property
    def torch_site(self) -> Path:
        """The torch that the other two build against. In the venv, torch's own build would see it."""
        return self.python_folder / "torch-site"

    @property
    def scratch(self) -> Path:
        return self.root / "tmp"

    def pristine(self, project: ProjectPlan) -> Path:
        return self.root / "sources" / project.name

    def tree(self, project: ProjectPlan) -> Path:
        """The patched sources, with the objects compiled from them."""
        return self.root / project.name

    def unrepaired(self, project: ProjectPlan) -> Path:
        return self.python_folder / "unrepaired" / project.name

    def repaired(self, project: ProjectPlan) -> Path:
        return self.python_folder / "repaired" / project.name / project.wheel

    def stamp_path(self, name: str) -> Path:
        return self.root / "stamps" / f"{name.replace(' ', '-')}.json"

    def seal(self, name: str) -> Seal:
        return Seal(self.stamp_path(name).with_suffix(".seal"), self.root)

    @property
    def compiles(self) -> Compiles:
        """What the running stage has compiled. It is recorded with the stage's time."""
        if not self._compiles:
            self._compiles.append(Compiles())
        return self._compiles[0]

    def compile_settings(self, project: ProjectPlan) -> str:
        """Fingerprint of what the folder's name leaves open, and a compile's time depends on."""
        plan = self.plan
        patches = [patch.sha256 for patch in project.patches]
        ours = (project.unity, project.precompiled_headers)
        return fingerprint(project.source, patches, ours, plan.env.get(project.name), plan.gcc)

    def stage(self, name: str, inputs: Any, outputs: Outputs, work: Callable[[], Facts | None]) -> Stamp:
        """Do `work`, unless it was finished with these inputs and its outputs are as it left them."""
        stamp, seal = read_stamp(self.stamp_path(name)), self.seal(name)
        if (
            stamp
            and stamp.inputs == fingerprint(inputs)
            and (
                is_intact(seal, stamp.identity)
                if seal.file.exists()
                else all(map(os.path.lexists, outputs()))
            )
        ):
            say(f"==> {name}: up to date", style="dim")
            if not seal.file.exists():
                seal.write(outputs(), stamp.identity)
            return stamp
        say(f"==> {name}", style="bold")
        self.stamp_path(name).unlink(missing_ok=True)
        self._compiles.clear()
        started, cpu_before = time.monotonic(), cpu_seconds()
        stamp = Stamp(inputs=fingerprint(inputs), facts=work() or {})
        seal.write(outputs(), stamp.identity)
        atomic_write(self.stamp_path(name), stamp.model_dump_json())
        spent = StageTime(
            stage=name,
            ended=time.time(),
            seconds=time.monotonic() - started,
            cpu_seconds=cpu_seconds() - cpu_before,
            compiles=next(iter(self._compiles), None),
        )
        append_time(self.root, spent)
        say(f"    done in {duration(spent.seconds)}")
        return stamp


@dataclass(frozen=True)
class Tool:
    root: Path
    version: str  # as the record shows it
    identity: str  # changes when its files do


@dataclass(frozen=True)
class Tools:
    """What `deps` installed."""

    python: Path
    compiler: Tool
    cuda: Tool
    cudnn: Tool | None
    packages: Stamp
    nvtx: Tool | None = None  # where the toolkit has none
    prebuilt: dict[str, Tool] = field(default_factory=dict)  # "mkl", "nccl"

    @property
    def identities(self) -> Facts:
        """One for each part of the toolchain, excluding Python."""
        parts = {"compiler": self.compiler, "cuda": self.cuda, "cudnn": self.cudnn, **self.prebuilt}
        packages = {f"conda:{name}": version for name, version in self.packages.facts.items()}
        return {name: fingerprint(tool) for name, tool in parts.items() if tool} | packages
