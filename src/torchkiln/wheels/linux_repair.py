"""Makes a Linux wheel stand alone.

auditwheel bundles the ordinary libraries and checks the manylinux policy. NVIDIA's are kept from it,
because it renames what it copies and they open one another by name.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from torchkiln.util.archives import Unreadable, extract
from torchkiln.util.data import table
from torchkiln.util.errors import Failed
from torchkiln.util.files import link_or_copy
from torchkiln.util.process import own_module, own_tool, run
from torchkiln.util.reporting import log, say
from torchkiln.wheels.binary import Binary, Region
from torchkiln.wheels.elf import read_elf
from torchkiln.wheels.elf_tables import MAGIC
from torchkiln.wheels.packing import add_dependencies
from torchkiln.wheels.policy import libraries, matches

_BARE_NVRTC = "libnvrtc.so"  # cuDNN 8 opens it by this name
_LOADED_ON_IMPORT = ("libc10.so", "libtorch.so", "libtorch_cuda.so")


@dataclass(frozen=True)
class Repair:
    platform_tag: str
    bundle_nvidia: bool
    cuda_series: str
    nvidia_folders: list[Path]
    library_folders: list[Path]
    torch_site: Path | None  # where torch is installed, for the wheels that are built against it
    scratch: Path
    page_size: int | None = None  # every binary must load on a kernel with pages this large
    nvidia_wheels: dict[str, Path] = field(default_factory=dict)  # to require, by their pins
    compiler: Path = Path("gcc")

    def run(self, wheel: Path, tree: Path, nvidia_folder: str) -> list[str]:
        """Unpack the repaired wheel into `tree`. Returns NVIDIA's libraries that are left to the machine."""
        nvidia, from_torch = self._nvidia_libraries(), self._torch_libraries()
        with zipfile.ZipFile(wheel) as archive:  # with no RPATH yet, auditwheel would not find these
            own = [Path(name).name for name in archive.namelist() if fnmatch(Path(name).name, "*.so*")]
        self._run_auditwheel(wheel, tree, excluded=[*nvidia, *from_torch, *own])
        binaries = _binaries(tree)
        needed = [name for linkage in binaries.values() for name in linkage.needed]
        present = {*from_torch, *(path.name for path in binaries)}
        wanted = self._with_their_own_needs(needed, {n: p for n, p in nvidia.items() if n not in present})
        if self.bundle_nvidia:
            for name in wanted:
                (tree / nvidia_folder).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(nvidia[name], tree / nvidia_folder / name)
        nvrtc = read_linkage(nvidia[_BARE_NVRTC]) if self.nvidia_wheels and _BARE_NVRTC in wanted else None
        wanted |= {str(nvrtc.soname)} if nvrtc else set()
        required = self._require(wanted, tree) if self.nvidia_wheels else {}
        _set_rpaths(tree, from_torch, required)
        if nvrtc:
            self._answer_to_bare_nvrtc(tree, nvidia[_BARE_NVRTC], required[str(nvrtc.soname)])
        if self.page_size:
            _check_alignment(tree, self.page_size)
        return [] if self.bundle_nvidia or self.nvidia_wheels else sorted(wanted)

    def _require(self, wanted: set[str], tree: Path) -> dict[str, Path]:
        """Have the wheel require the packages that hold these. Returns each one's folder in site-packages."""
        held: dict[str, tuple[str, Path]] = {}
        for pin, wheel in self.nvidia_wheels.items():
            with zipfile.ZipFile(wheel) as archive:
                held |= {path.name: (pin, path.parent) for path in map(Path, archive.namelist())}
        if lacking := sorted(name for name in wanted - set(held) if not matches(name, libraries().optional)):
            raise Failed(
                f"The wheel needs {', '.join(lacking)}, which none of NVIDIA's packages in the plan holds.",
                "Run the same command with --bundle all. What is compiled is kept.",
            )
        found = {name: held[name] for name in sorted(wanted) if name in held}
        add_dependencies(tree, sorted({pin for pin, _ in found.values()}))
        return {name: folder for name, (_, folder) in found.items()}

    def _answer_to_bare_nvrtc(self, tree: Path, nvrtc: Path, packaged: Path) -> None:
        """NVIDIA's package has no file of that name, so cuDNN would take any other CUDA's from the machine.

        An empty library with that soname is loaded with cuDNN, and needs the real one.
        """
        for path, linkage in _binaries(tree).items():
            if any(name.startswith("libcudnn.so") for name in linkage.needed):
                stub, folder = path.with_name(_BARE_NVRTC), path.parent.relative_to(tree)
                flags = f"-Wl,-soname,{_BARE_NVRTC},--no-as-needed,-z,noexecstack,-z,max-page-size=65536"
                run([self.compiler, "-shared", "-nostdlib", flags, nvrtc, "-o", stub])
                _set_rpath(stub, [f"$ORIGIN/{os.path.relpath(packaged, folder)}"])
                run([own_tool("patchelf"), "--add-needed", _BARE_NVRTC, path])

    def _nvidia_libraries(self) -> dict[str, Path]:
        found = (path for folder in reversed(self.nvidia_folders) for path in sorted(folder.glob("lib*.so*")))
        return {path.name: path for path in found if not matches(path.name, libraries().driver)}

    def _torch_libraries(self) -> dict[str, Path]:
        """Each one's folder in site-packages. A second libtorch would register every operator twice."""
        if self.torch_site is None:
            return {}
        return {path.name: Path("torch/lib") for path in (self.torch_site / "torch/lib").glob("*.so*")}

    def _run_auditwheel(self, wheel: Path, tree: Path, excluded: list[str]) -> None:
        machines = (name for name in (*libraries().driver, *libraries().optional) if ".so" in name)
        excluded = sorted({*excluded, *machines})
        policy = self.platform_tag if self.platform_tag.startswith("manylinux") else "auto"
        env = {
            "PATH": os.pathsep.join([str(own_tool("patchelf").parent), os.defpath]),
            "LD_LIBRARY_PATH": "",
            "AUDITWHEEL_LD_LIBRARY_PATH": os.pathsep.join(map(str, self.library_folders)),
            "TMPDIR": str(self.scratch),
        }
        with tempfile.TemporaryDirectory(dir=self.scratch) as output:
            # Ubuntu's linker drops an unused libc, and auditwheel can then tell glibc only from the name.
            renamed = Path(output, "input", wheel.name.replace("-linux_", "-manylinux_2_17_"))
            renamed.parent.mkdir()
            link_or_copy(wheel, renamed)
            # Not compressed: it is unpacked again at once.
            options = ["--plat", policy, "--only-plat", "--no-update-tags", "-z", "0", "--wheel-dir", output]
            exclusions = [f"--exclude={name}" for name in excluded]
            run(
                [*own_module("auditwheel"), "repair", *options, *exclusions, renamed],
                env=env,
                name="auditwheel",
            )
            extract(next(Path(output).glob("*.whl")), tree)

    def _with_their_own_needs(self, needed: list[str], available: dict[str, Path]) -> set[str]:
        wanted: set[str] = set()
        waiting = list(needed)
        while waiting:
            name = waiting.pop()
            if name in available and name not in wanted:
                wanted.add(name)
                linkage = read_linkage(available[name])
                waiting += [*(linkage.needed if linkage else ()), *self._opened_by(name, available)]
        return wanted

    def _opened_by(self, name: str, available: Iterable[str]) -> list[str]:
        major = name.partition(".so.")[2].split(".")[0]
        opened = []
        opens = table("building")["repair"]["opens"]
        for pattern in next((opens[opener] for opener in opens if fnmatch(name, opener)), ()):
            pattern = pattern.format(major=major, cuda=self.cuda_series)
            found = [other for other in available if fnmatch(other, pattern)]
            if not found and "*" not in pattern:
                raise Failed(f"{name} opens {pattern} at run time, and the toolkit does not have it.")
            opened += found
        return opened


def check_torch_loads(tree: Path, nvidia_folders: Iterable[Path]) -> None:
    """Run libtorch's static initialisers, whose order the link decides. Only a crash is the wheel's fault."""
    load = "import ctypes, sys; list(map(ctypes.CDLL, sys.argv[1:]))"
    found = [path for name in _LOADED_ON_IMPORT if (path := tree / "torch/lib" / name).exists()]
    done = subprocess.run(
        [sys.executable, "-I", "-c", load, *found],
        env={"LD_LIBRARY_PATH": os.pathsep.join(map(str, nvidia_folders))},
        cwd=tree.parent,  # for a core file
        capture_output=True,
        errors="replace",
    )
    if done.returncode < 0:
        log(done.stderr)
        raise Failed(
            "This torch crashes as it loads, so `import torch` would too.",
            "Unity builds can cause that. Set `unity = false` under the recipe's `projects.torch`.",
        )
    if done.returncode:
        say(f"    warning: the check that torch loads was skipped: {done.stderr.strip().splitlines()[-1]}")


def _binaries(tree: Path) -> dict[Path, Binary]:
    files = (path for path in sorted(tree.rglob("*")) if path.is_file())
    return {path: linkage for path in files if (linkage := read_linkage(path))}


def _check_alignment(tree: Path, page_size: int) -> None:
    misaligned = [
        path.relative_to(tree).as_posix()
        for path, linkage in _binaries(tree).items()
        if any(offset % page_size for offset in linkage.load_offsets)
    ]
    if misaligned:
        raise Failed(
            f"These would not load on a kernel with {page_size // 1024} KiB pages: {', '.join(misaligned)}.",
            f"Link them with -Wl,-z,max-page-size={page_size}. A recipe's LDFLAGS must keep that flag.",
        )


def _set_rpaths(tree: Path, from_torch: dict[str, Path], required: dict[str, Path]) -> None:
    """Have each binary look in its own folder, where its needs are, and nowhere else."""
    binaries = _binaries(tree)
    folders = from_torch | {path.name: path.parent.relative_to(tree) for path in binaries}
    for path, linkage in binaries.items():
        own = path.parent.relative_to(tree)
        wanted = [own, *(folders[name] for name in linkage.needed if name in folders)]
        if not required.keys().isdisjoint(linkage.needed):  # all, since torch opens NVRTC by name
            wanted += required.values()
        relative = (os.path.relpath(folder, own) for folder in dict.fromkeys(wanted))
        rpath = ["$ORIGIN" if step == "." else f"$ORIGIN/{step}" for step in relative]
        if linkage.runpath or list(linkage.rpath) != rpath:
            _set_rpath(path, rpath)
        if linkage.executable_stack:
            _clear_executable_stack(path)


def read_linkage(path: Path) -> Binary | None:
    """None for a file that the dynamic loader has nothing to do with."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return None
        try:
            binary = read_elf(path.name, Region.whole(file), gpu_code=False)
        except Unreadable as error:
            raise Failed(f"{path} cannot be read: {error}.") from error
    return binary if binary and binary.is_dynamic else None


def _set_rpath(path: Path, folders: list[str]) -> None:
    # RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH, where users often have another CUDA or cuDNN.
    run([own_tool("patchelf"), "--remove-rpath", path])
    if folders:
        run([own_tool("patchelf"), "--force-rpath", "--set-rpath", ":".join(folders), path])


def _clear_executable_stack(path: Path) -> None:
    run([own_tool("patchelf"), "--clear-execstack", path])
