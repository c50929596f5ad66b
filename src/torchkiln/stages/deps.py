"""deps: the toolchain, and the venv in which wheels are built."""

from torchkiln.model.workspace import Tool, Tools, Workspace
from torchkiln.platforms import platform_for
from torchkiln.stages.support.build_venv import SESSION, pip
from torchkiln.toolchains.conda import install_packages
from torchkiln.toolchains.cuda import provide_cuda
from torchkiln.toolchains.cudnn import provide_cudnn
from torchkiln.toolchains.prebuilt import provide_prebuilt
from torchkiln.util.files import reset_dir
from torchkiln.util.reporting import say
from torchkiln.util.stamps import Facts, ensure_cached


def deps(space: Workspace) -> Tools:
    plan, platform = space.plan, platform_for(space.plan)
    say("==> deps", style="bold")
    # CUDA first: it is the part most likely to be missing.
    cuda = provide_cuda(plan)
    cudnn = provide_cudnn(plan) if plan.cudnn else None
    compiler = platform.provide_compiler(plan)

    def install(prefix: object) -> Facts:
        specs = plan.toolchain.packages
        versions = install_packages(specs, space.packages) if specs else {}
        platform.prepare_packages(space.packages, compiler)
        return versions

    packages = ensure_cached(space.packages, (plan.toolchain.packages, compiler), install)
    prebuilt: dict[str, Tool] = {each.name: provide_prebuilt(each) for each in plan.toolchain.prebuilt}
    python, nvtx = platform.provide_python(plan), platform.provide_nvtx(plan)
    tools = Tools(python, compiler, cuda, cudnn, packages, nvtx, prebuilt)
    nvidia = f"CUDA: {cuda.version}; cuDNN: {cudnn.version if cudnn else 'none'}"
    say(f"    {platform.compiler_name} {compiler.version}; {nvidia}")

    def make_venv() -> None:
        reset_dir(space.venv).rmdir()
        pip(space, tools, "install", "pip>=21.3")  # Python 3.6 comes with one that knows too few wheel tags
        pip(space, tools, "install", "--no-compile", "--prefer-binary", *plan.toolchain.build_requirements)

    inputs = (plan.toolchain.build_requirements, tools.python, SESSION)
    space.stage(f"venv {plan.python}", inputs, lambda: [space.venv], make_venv)
    return tools
