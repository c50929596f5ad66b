"""The Python packages of a build and of its smoke test, as wheels for the plan's Python and platform."""

from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from torchkiln.fetching.cache import add_to_cache, download_once
from torchkiln.model.plan import Plan
from torchkiln.planning.toolchain import run_time_requirements
from torchkiln.util.archives import Unreadable
from torchkiln.util.errors import Unavailable
from torchkiln.util.files import link_or_copy
from torchkiln.util.locations import home
from torchkiln.util.ownership import temporary_folder
from torchkiln.util.process import CommandFailed, own_module, run
from torchkiln.util.reporting import say
from torchkiln.util.stamps import Facts, ensure_cached, fingerprint
from torchkiln.wheels.metadata import applying, marker_environment, read_metadata, requirements_of

_PIP = "pip>=21.3"  # an older one does not know manylinux_2_N
# Of a machine that builds offline: Ubuntu 20.04. JetPack 4, the only one with CUDA 10, has 27.
_OLDEST_GLIBC = 31


def build_packages(plan: Plan) -> list[Path]:
    return _wheels(plan, [_PIP, *plan.toolchain.build_requirements])


def run_time_packages(plan: Plan) -> list[Path]:
    """What installing the finished wheels pulls in, with the torch that they were built against."""
    wanted = run_time_requirements(plan)
    if plan.torch_wheel:
        wanted += (
            _needs_of(Path(plan.torch_wheel), plan)
            if plan.torch_wheel.endswith(".whl")
            else [plan.torch_wheel]
        )
    return [*_wheels(plan, sorted(set(wanted))), *nvidia_wheels(plan).values()]


def nvidia_wheels(plan: Plan) -> dict[str, Path]:
    """The file of each pin in `plan.nvidia_packages`."""
    if not plan.nvidia_packages:
        return {}
    wheels = _wheels(plan, list(plan.nvidia_packages), any_python=True)
    files = {parse_wheel_filename(each.name)[0]: each for each in wheels}
    return {pin: files[canonicalize_name(Requirement(pin).name)] for pin in plan.nvidia_packages}


def pip_settings(plan: Plan) -> dict[str, str]:
    """The variables that make pip install from these wheels and nothing else."""
    wheels = sorted({*build_packages(plan), *run_time_packages(plan)})

    def link(folder: Path) -> Facts:
        for wheel in wheels:
            link_or_copy(wheel, folder / wheel.name)
        return {}

    folder = home() / "offline" / f"py{plan.python}-{fingerprint(wheels)[:12]}"
    ensure_cached(folder, wheels, link)
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder.as_uri()}


def _needs_of(wheel: Path, plan: Plan, extras: Iterable[str] = ()) -> list[str]:
    try:
        return list(map(str, applying(requirements_of(read_metadata(wheel)), _environment(plan), extras)))
    except Unreadable as error:
        raise Unavailable(f"{wheel} cannot be read: {error}") from error


def _environment(plan: Plan) -> dict[str, str]:
    system = "windows" if plan.platform.startswith("windows") else "linux"
    return marker_environment(system, _processor(plan), plan.python)


def _processor(plan: Plan) -> str:
    return "x86_64" if plan.platform.endswith("x86_64") else "aarch64"


def _wheels(plan: Plan, requirements: list[str], *, any_python: bool = False) -> list[Path]:
    """pip would judge each dependency's markers by this machine, so it is told every package by name."""

    def download() -> list[Path]:
        say(f"    downloading {' '.join(requirements)}")
        wanted: dict[str, Requirement] = {}
        wheels: dict[str, Path] = {}
        needs = list(applying(map(Requirement, requirements), _environment(plan)))
        while needs:
            changed = _merge(needs, wanted)
            lacking = [wanted[name] for name in changed if not _satisfies(wheels.get(name), wanted[name])]
            wheels |= _download(plan, lacking) if lacking else {}
            found = (_needs_of(wheels[name], plan, wanted[name].extras) for name in changed)
            needs = [Requirement(text) for texts in found for text in texts]
        return sorted(wheels.values())

    python = "3" if any_python else plan.python
    return download_once(f"{' '.join(requirements)} for Python {python} on {plan.platform}", download)


def _merge(needs: list[Requirement], wanted: dict[str, Requirement]) -> list[str]:
    """Add the needs to those known, and name the packages that this changes."""
    before = {name: str(need) for name, need in wanted.items()}
    for need in needs:
        known = wanted.setdefault(canonicalize_name(need.name), need)
        known.specifier = SpecifierSet(",".join({*map(str, known.specifier), *map(str, need.specifier)}))
        known.extras |= need.extras
    return [name for name, need in wanted.items() if before.get(name) != str(need)]


def _satisfies(wheel: Path | None, need: Requirement) -> bool:
    return wheel is not None and need.specifier.contains(
        parse_wheel_filename(wheel.name)[1], prereleases=True
    )


def _download(plan: Plan, needs: list[Requirement]) -> dict[str, Path]:
    pip = [*own_module("pip"), "download", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:"]
    target = [f"--python-version={plan.python}.99", *(f"--platform={tag}" for tag in _platform_tags(plan))]
    with temporary_folder() as scratch:
        try:
            run([*pip, *target, "--dest", scratch, "--", *map(str, needs)])
        except CommandFailed as error:
            raise Unavailable(f"pip could not download them: {error.output.splitlines()[-1]}") from error
        return {parse_wheel_filename(wheel.name)[0]: add_to_cache(wheel) for wheel in scratch.iterdir()}


def _platform_tags(plan: Plan) -> list[str]:
    if plan.platform.startswith("windows"):
        return ["win_amd64"]
    machine = _processor(plan)
    glibc = 27 if plan.platform == "tegra" and plan.cuda.startswith("10.") else _OLDEST_GLIBC
    numbered = [f"manylinux_2_{minor}" for minor in range(glibc, 4, -1)]
    return [f"{name}_{machine}" for name in (*numbered, "manylinux2014", "manylinux2010", "manylinux1")]
