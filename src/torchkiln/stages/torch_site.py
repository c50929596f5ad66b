"""The torch that torchvision and torchaudio are built against."""

from pathlib import Path

from torchkiln.errors import Refused
from torchkiln.locations import home
from torchkiln.planning.torch_wheel import stated_cuda
from torchkiln.running.stamps import Facts, Stamp, emptied, file_sha256, provided
from torchkiln.stages.environment import tool_environment
from torchkiln.stages.nox_session import run_step
from torchkiln.stages.workspace import Tools, Workspace


def download_torch(space: Workspace, tools: Tools, requirement: str) -> Path:
    folder = home() / "downloads" / f"{requirement.replace('==', '-')}-py{space.plan.python}"

    def download(_: Path) -> Facts:
        run_step(
            space, tools.python, tool_environment(space, tools), "download-torch", str(folder), requirement
        )
        return {}

    provided(folder, requirement, download)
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


def install_torch(space: Workspace, tools: Tools, wheel: Path) -> Stamp:
    def install() -> Facts:
        check_torch_wheel(space, wheel)
        emptied(space.torch_site)
        run_step(space, tools.python, tool_environment(space, tools), "install-torch", str(wheel))
        return {"torch": f"{wheel.name} (SHA256 {file_sha256(wheel)})"}

    inputs = (wheel.name, wheel.stat().st_size, wheel.stat().st_mtime_ns)
    return space.stage(
        f"install torch for {space.plan.python}", inputs, [space.torch_site / "torch"], install
    )
