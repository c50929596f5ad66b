"""The torch that torchvision and torchaudio are built against."""

import re
from pathlib import Path

from torchkiln.compat.gpus import gpu_of
from torchkiln.model.record import ORIGIN_FACTS, Archive, Origin, as_facts
from torchkiln.model.workspace import Tools, Workspace
from torchkiln.sccache.headers import give_equal_headers_one_date
from torchkiln.stages.support.build_venv import pip
from torchkiln.toolchains.python_packages import nvidia_wheels
from torchkiln.util.errors import Refused
from torchkiln.util.files import file_sha256, reset_dir
from torchkiln.util.locations import home
from torchkiln.util.stamps import Facts, Stamp, ensure_cached
from torchkiln.wheels.metadata import stated_cuda

_TORCHS_KERNELS = re.compile(r"torch(_cuda(_cu)?)?\.(so|dll)$")


def download_torch(space: Workspace, tools: Tools, requirement: str) -> Path:
    folder = home() / "downloads" / f"{requirement.replace('==', '-')}-py{space.plan.python}"

    def download(_: Path) -> Facts:
        pip(space, tools, "download", "--no-deps", "--only-binary=:all:", "--dest", folder, requirement)
        return {}

    ensure_cached(folder, requirement, download)
    return next(folder.glob("*.whl"))


def check_torch_wheel(space: Workspace, wheel: Path) -> None:
    """torchvision and torchaudio refuse to import beside a torch for another CUDA."""
    cuda = stated_cuda(wheel)
    if cuda is None:
        raise Refused(f"{wheel} is not a whole torch wheel: its torch/version.py cannot be read.")
    if not cuda:
        raise Refused(
            f"{wheel.name} was built without CUDA.", "Give a torch wheel that has it, or build torch too."
        )
    if cuda != space.plan.cuda_series:
        raise Refused(
            f"{wheel.name} was built for CUDA {cuda}, and this plan uses {space.plan.cuda_series}.",
            f"Add --cuda {cuda}.",
        )


def check_torch_runs(space: Workspace, wheel: Path) -> None:
    """On each GPU that was named, or with none named, on at least one of the plan's architectures."""
    plan = space.plan
    gpus = plan.gpus or [gpu_of(arch, arch) for arch in plan.archs]

    def check() -> None:
        from torchkiln.verification import verify_wheels

        (report,) = verify_wheels([wheel], gpus=gpus, driver=plan.driver).wheels
        kernels = [each for each in report.libraries if _TORCHS_KERNELS.search(each.path) and each.runs]
        unserved = [gpu.name for gpu in gpus if any(each.runs[gpu.name] == "no" for each in kernels)]
        if unserved and (plan.gpus or len(unserved) == len(gpus)):
            raise Refused(
                f"{wheel.name} cannot run on {', '.join(unserved)}: "
                f"it has SASS for {' '.join(kernels[0].sass)}.",
                "Build torch for these GPUs too: leave out --only and --torch-wheel.",
            )

    inputs = (wheel.name, wheel.stat().st_size, wheel.stat().st_mtime_ns, gpus, plan.driver)
    space.stage(f"check torch for {plan.python}", inputs, list, check)


def install_torch(space: Workspace, tools: Tools, wheel: Path) -> Stamp:
    def install() -> Facts:
        check_torch_wheel(space, wheel)
        reset_dir(space.torch_site)
        files = [wheel, *nvidia_wheels(space.plan).values()]  # or pip would download them again
        pip(space, tools, "install", "--no-compile", "--prefer-binary", "--target", space.torch_site, *files)
        give_equal_headers_one_date(space.torch_site / "torch/include")
        return as_facts({"torch": Origin(archives=(Archive(name=wheel.name, sha256=file_sha256(wheel)),))})

    inputs = (ORIGIN_FACTS, wheel.name, wheel.stat().st_size, wheel.stat().st_mtime_ns)
    return space.stage(f"install torch for {space.plan.python}", inputs, lambda: [space.torch_site], install)
