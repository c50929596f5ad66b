"""Gets real tools and libraries for other platforms, and keeps them in the user's torchkiln cache."""

import asyncio
import functools
import os
import shutil
import subprocess
import sys

import pytest
import rattler

from torchkiln.toolchains.conda import package_files
from torchkiln.util.locations import home
from torchkiln.util.stamps import ensure_cached, locked, tool_cache

_update = functools.cache(lambda: subprocess.run(["apt-get", "update", "-qq"], check=True))


def need_debian(program, *packages):
    if shutil.which(program):
        return
    if not shutil.which("apt-get") or os.geteuid() != 0:
        pytest.skip(f"needs {program}: apt-get install {' '.join(packages)}")
    install = ["apt-get", "install", "-qq", "--yes", "--no-install-recommends", *packages]
    with locked(home() / "test-inputs/apt"):  # apt refuses a second process, instead of waiting
        _update()
        subprocess.run(install, check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


def kept(name, inputs, fill):
    folder = home() / "toolchains" / f"tests-{name}"
    ensure_cached(folder, inputs, lambda folder: fill(folder) or {})
    return folder


def install_conda(specs, subdir, prefix):
    async def install(files):
        records = [await rattler.RepoDataRecord.from_package_archive(file) for file in files]
        options = {"show_progress": False, "execute_link_scripts": False, "platform": rattler.Subdir(subdir)}
        await rattler.install(records, prefix, cache_dir=home() / "conda/packages", **options)

    files = package_files(specs, subdir)
    with tool_cache(home() / "conda/packages", by_entry=True):
        asyncio.run(install(files))


def install_wheels(requirements, platform, python, target):
    wanted = ["--only-binary=:all:", f"--platform={platform}", f"--python-version={python}", *requirements]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", target]
    subprocess.run([*pip, *wanted], check=True)


def kernels_in_c(toolchain, folder, archs, section):
    """A source file that holds real nvcc's output for `archs`, in the section where nvcc would put it."""
    (folder / "add.cu").write_text("__global__ void add(int *total, int a) { *total += a; }\n")
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    nvcc = [toolchain.cuda / "bin/nvcc", "-ccbin", toolchain.gcc / "bin/g++", "-Wno-deprecated-gpu-targets"]
    subprocess.run([*nvcc, *targets, "--fatbin", "add.cu", "-o", "add.fatbin"], cwd=folder, check=True)
    data = ",".join(map(str, (folder / "add.fatbin").read_bytes()))
    return f'__attribute__((section("{section}"), aligned(8))) const unsigned char kernels[] = {{{data}}};\n'
