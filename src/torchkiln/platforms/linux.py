"""Building on Linux: x86_64, aarch64 and Jetson."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torchkiln.model.plan import Library, Plan, ProjectPlan
from torchkiln.model.workspace import Tool, Tools, Workspace
from torchkiln.platforms.doctor import check_machine
from torchkiln.platforms.interface import Endpoint, search_path
from torchkiln.platforms.linux_launchers import launched_compiler, launched_toolkit, launcher
from torchkiln.platforms.survey import survey
from torchkiln.toolchains.gcc import provide_gcc, system_gcc
from torchkiln.toolchains.nonshared import nonshared_folder, provide_nonshared
from torchkiln.toolchains.python import provide_python, system_python
from torchkiln.toolchains.python_packages import nvidia_wheels
from torchkiln.util.errors import Refused
from torchkiln.util.files import atomic_write, reset_dir
from torchkiln.util.locations import home
from torchkiln.util.process import run
from torchkiln.util.stamps import Facts, fingerprint

# The conda packages bring a newer gcc's runtime. A wheel linked against it would need a newer system.
_FOREIGN_RUNTIME = ("libstdc++.so", "libgcc_s.so", "libatomic.so", "libitm.so", "libgomp.so*")
_OLD_SYSROOT_FLAGS = "-D__STDC_FORMAT_MACROS"  # glibc 2.17 hides PRId64 from C++ without it


class Linux:
    system = "linux"
    compiler_name = "gcc"
    repair_tools: tuple[str, ...] = ("auditwheel", "patchelf")
    site_packages = "lib/*/site-packages"
    has_compiler_cache = True
    page_size: int | None = None  # the largest that the processor's kernels use, unless the linker's will do

    def prepare(self, plan: Plan) -> None:
        if unsafe := re.search(r"[^A-Za-z0-9_./:+@~-]", str(home())):
            raise Refused(
                f"The cache folder {home()} has {unsafe[0]!r} in its path, which upstream cannot build in.",
                "Set TORCHKILN_HOME to a folder whose path has only ASCII letters, digits, '-', '_' and '.'.",
            )

    def provide_compiler(self, plan: Plan) -> Tool:
        gcc = system_gcc() if plan.toolchain.system_compiler else provide_gcc(str(plan.gcc))
        if plan.toolchain.oldest_libstdcxx:
            provide_nonshared(gcc, plan.toolchain.oldest_libstdcxx)
        return gcc

    def provide_python(self, plan: Plan) -> Path:
        return provide_python(plan.python)

    def provide_nvtx(self, plan: Plan) -> Tool | None:
        return None

    def prepare_packages(self, prefix: Path, compiler: Tool) -> None:
        for pattern in _FOREIGN_RUNTIME:
            for path in (prefix / "lib").glob(pattern):
                path.unlink()
        # BLAS and torch must share one OpenMP runtime, or each starts a thread for every core.
        (prefix / "lib").mkdir(exist_ok=True)
        openmp = Path(run([compiler.root / "bin/g++", "-print-file-name=libgomp.so.1"]))
        (prefix / "lib/libgomp.so.1").symlink_to(openmp.resolve())

    def package_root(self, prefix: Path) -> Path:
        return prefix

    def base_environment(self, scratch: Path) -> dict[str, str]:
        return {"TMPDIR": str(scratch)}  # nvcc fills a small /tmp

    def compiler_environment(self, space: Workspace, tools: Tools) -> dict[str, str]:
        gcc, cuda = tools.compiler.root / "bin", tools.cuda.root
        programs = [
            space.venv / "bin",
            # The system's folder comes last, or its nvcc and libpng-config would stand in for ours.
            *([] if space.plan.toolchain.system_compiler else [gcc]),
            cuda / "bin",
            space.built_libraries / "bin",
            space.packages / "bin",
        ]
        libraries = [space.built_libraries / "lib", space.packages / "lib"]
        link_flags = ["-Wl,-z,noexecstack", *(f"-L{folder}" for folder in libraries)]
        link_flags += [f"-Wl,-rpath-link,{folder}" for folder in (*libraries, *_nvidia_folders(tools))]
        link_flags += [f"-Wl,-z,max-page-size={self.page_size}"] if self.page_size else []
        if not space.plan.toolchain.system_compiler:
            link_flags.append(f"-specs={_link_specs(tools.compiler.root, space.root)}")
        if oldest := space.plan.toolchain.oldest_libstdcxx:
            link_flags.insert(0, f"-L{nonshared_folder(tools.compiler, oldest)}")
        return {
            "PATH": search_path(
                [*programs, "/usr/bin", "/bin", Path(shutil.which("git") or "/bin/git").parent]
            ),
            "CC": str(gcc / "gcc"),
            "CXX": str(gcc / "g++"),
            "CUDAHOSTCXX": str(gcc / "g++"),
            "CUDACXX": str(cuda / "bin/nvcc"),
            "CFLAGS": _OLD_SYSROOT_FLAGS,
            "CXXFLAGS": _OLD_SYSROOT_FLAGS,
            "LDFLAGS": " ".join(link_flags),
            # Python's own defaults name its prefix, which has another linker and another libstdc++.
            "LDSHARED": f"{gcc / 'gcc'} -pthread -shared",
            "LDCXXSHARED": f"{gcc / 'g++'} -pthread -shared",
            "TORCHKILN_GCC_MAJOR": tools.compiler.version.split(".")[0],
            "LC_ALL": "C.UTF-8",
        }

    def launcher(self, space: Workspace) -> Path:
        return launcher(space)

    def extension_environment(self, space: Workspace, tools: Tools, project: ProjectPlan) -> dict[str, str]:
        flags = f"{_OLD_SYSROOT_FLAGS} -g0"
        nvcc_flags = []
        if int(tools.compiler.version.split(".")[0]) >= 8:
            flags += f" -Wp,-fmacro-prefix-map={space.root}=."
            nvcc_flags.append(f"-Xcompiler=-Xpreprocessor,-fmacro-prefix-map={space.root}=.")
        # torchaudio's CMake takes the launcher itself, and wants the real toolkit.
        toolkit = tools.cuda.root
        if project.name != "torchaudio":
            toolkit = launched_toolkit(space, toolkit, nvcc_flags)
        path = self.compiler_environment(space, tools)["PATH"].split(os.pathsep)
        if "TORCHVISION_USE_FFMPEG" in project.features_off:
            path = [_without_ffmpeg(Path(folder), space.root / "path") for folder in path]
        return {
            "PATH": search_path(path),
            "CXX": str(launched_compiler(space, tools.compiler.root / "bin/g++")),
            "CFLAGS": flags,
            "CXXFLAGS": flags,
            "CUDA_HOME": str(toolkit),
            "CUDAFLAGS": " ".join(nvcc_flags),
            # setup.py imports torch, which may have left these libraries to the machine.
            "LD_LIBRARY_PATH": search_path(_nvidia_folders(tools)),
        }

    def library_commands(self, library: Library, prefix: Path) -> list[list[str]]:
        if library.name == "zlib":
            # Static, because auditwheel counts libz as the system's and would not bundle a shared one.
            configure = ["env", "CFLAGS=-O3 -fPIC", "sh", "./configure", "--static", f"--prefix={prefix}"]
            return [configure, ["make", "install"]]
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_PREFIX": prefix,
            "CMAKE_INSTALL_LIBDIR": "lib",
            "CMAKE_SKIP_RPATH": "ON",
            "ZLIB_INCLUDE_DIR": prefix / "include",
            "ZLIB_LIBRARY": prefix / "lib/libz.a",
            "PNG_STATIC": "OFF",
            "PNG_TESTS": "OFF",
            "PNG_TOOLS": "OFF",
        }
        configure = [
            "cmake",
            "-GNinja",
            "-S.",
            "-Bbuild",
            *(f"-D{name}={value}" for name, value in settings.items()),
        ]
        return [configure, ["cmake", "--build", "build", "--target", "install"]]

    @contextmanager
    def cache_endpoint(self) -> Iterator[Endpoint]:
        # A private folder, so that no other user can hand the server commands; a short one, as sockets need.
        with tempfile.TemporaryDirectory(prefix="kiln-", dir="/tmp") as private:
            socket = Path(private) / "sccache"
            yield Endpoint({"SCCACHE_SERVER_UDS": str(socket)}, socket.exists)

    def repair(self, wheel: Path, tree: Path, space: Workspace, tools: Tools, project: ProjectPlan) -> Facts:
        from torchkiln.wheels.linux_repair import Repair, check_torch_loads

        repair = Repair(
            platform_tag=space.plan.platform_tag,
            bundle_nvidia=space.plan.bundle == "all",
            cuda_series=space.plan.cuda_series,
            nvidia_folders=_nvidia_folders(tools),
            library_folders=[space.built_libraries / "lib", space.packages / "lib"],
            torch_site=None if project.name == "torch" else space.torch_site,
            scratch=space.scratch,
            page_size=self.page_size,
            nvidia_wheels=nvidia_wheels(space.plan),
            compiler=tools.compiler.root / "bin/gcc",
        )
        left = repair.run(
            wheel, tree, "torch/lib" if project.name == "torch" else f"{project.distribution}.libs"
        )
        if project.name == "torch":
            check_torch_loads(tree, repair.nvidia_folders)
        return {"left_to_machine": " ".join(left)}

    def quoted(self, words: Sequence[str]) -> str:
        return shlex.join(words)


class LinuxArm(Linux):
    page_size = 65536  # as in Red Hat's kernels and NVIDIA's for Grace


@functools.cache
def _link_specs(gcc: Path, folder: Path) -> Path:
    """conda-forge's gcc writes its folder into all that it links. Only programs need that."""
    plain = subprocess.check_output([gcc / "bin/gcc", "-dumpspecs"], text=True)
    atomic_write(folder / "link.specs", f"{plain.strip()}\n\n*link:\n+ %{{!shared:-rpath {gcc / 'lib'}}}\n\n")
    return folder / "link.specs"


def _without_ffmpeg(programs: Path, views: Path) -> str:
    """Before 0.14 torchvision has no switch for it, and links whichever FFmpeg is on the PATH."""
    if not (programs / "ffmpeg").exists():
        return str(programs)
    view = reset_dir(views / fingerprint(str(programs))[:8])
    for program in programs.iterdir():
        if program.name != "ffmpeg":
            (view / program.name).symlink_to(program)
    return str(view)


def _nvidia_folders(tools: Tools) -> list[Path]:
    cupti = tools.cuda.root / "extras/CUPTI/lib64"  # where NVIDIA's installer puts it
    folders = [tool.root / "lib" for tool in (tools.cudnn, tools.prebuilt.get("nccl")) if tool]
    folders.append(tools.cuda.root / "lib64")
    return [*folders, cupti] if cupti.exists() else folders


class Tegra(LinuxArm):
    def prepare(self, plan: Plan) -> None:
        super().prepare(plan)
        # A board takes a day over torch, and runs out of memory only near the end.
        for check in check_machine(survey(), plan):
            if check.status == "problem" and check.name in ("platform", "compiler", "memory"):
                raise Refused(check.message, "`invoke doctor` shows all that this board lacks.")

    def provide_python(self, plan: Plan) -> Path:
        return system_python(plan.python) or super().provide_python(plan)
