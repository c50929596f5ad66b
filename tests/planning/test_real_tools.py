"""The tables and patches against real nvcc, cuDNN and upstream's own files."""

import ast
import collections
import os
import re
import subprocess
import types
import typing
import zipfile
from unittest import mock

import pytest
from official import official_wheel
from planning.asking import plan, project

from torchkiln.compat import facts

pytestmark = pytest.mark.real_tools
CPP_EXTENSION = "torch/utils/cpp_extension.py"
CUDA_INIT = "torch/cuda/__init__.py"


def output(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def archs_in(text):
    return {f"{major}.{minor}" for major, minor in re.findall(r"sm_(\d+)(\d)", text)}


def official_files(version, folder):
    wanted = (CPP_EXTENSION, CUDA_INIT, "torch/version.py", "c10/cuda/driver_api.h", "public/cuda.cmake")
    with zipfile.ZipFile(official_wheel(version)) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(wanted)])
    return folder


def apply_patches(planned, tree):
    assert project(planned, "torch").patches
    for patch in project(planned, "torch").patches:
        output("git", "apply", "--exclude=aten/*", patch.path, cwd=tree)  # a wheel has no such folder


def upstream_function(file, name, **scope):
    module = ast.parse(file.read_text(encoding="utf-8"))
    module.body = [node for node in module.body if getattr(node, "name", "") == name]
    scope |= vars(typing)
    exec(compile(module, file.name, "exec"), scope)
    return scope[name]


def arch_flags(tree, arch_list, nvcc_flags=None):
    """What upstream's own function makes of an architecture list."""
    environment = types.SimpleNamespace(environ={"TORCH_CUDA_ARCH_LIST": arch_list})
    scope = {"collections": collections, "os": environment}
    return upstream_function(tree / CPP_EXTENSION, "_get_cuda_arch_flags", **scope)(nvcc_flags)


def test_nvcc_lists_the_tables_architectures(toolchain):
    assert archs_in(output(toolchain.cuda / "bin/nvcc", "--list-gpu-code")) == set(facts.cuda("11.2").archs)


def test_host_config_has_the_tables_compiler_limits(toolchain):
    header = (toolchain.cuda / "include/crt/host_config.h").read_text()
    row = facts.cuda("11.2")
    assert re.search(r"#if __GNUC__ > (\d+)", header)[1] == row.max_gcc
    first, beyond = re.search(r"#if _MSC_VER < 19(\d\d) \|\| _MSC_VER >= 19(\d\d)", header).groups()
    assert (f"14.{first}", f"14.{int(beyond) - 1}") == (row.min_msvc, row.max_msvc)


def test_cudnn_has_code_for_all_that_a_plan_pairs_it_with(toolchain, cudnn):
    library = next(cudnn.glob("lib*/libcudnn_ops_train.so.8"))
    held = archs_in(output(toolchain.cuda / "bin/cuobjdump", "--list-elf", library))
    archs = plan("--torch 1.13 --cuda 11.2 --cudnn 8.7.0").archs
    assert min(held) == archs[0] == "3.5"
    assert all(any(facts.runs_on(code, arch) for code in held) for arch in archs)


@pytest.mark.parametrize("version", ["1.10.2", "2.1.2"])
def test_upstreams_files_agree_with_the_table(version, tmp_path):
    tree = official_files(version, tmp_path)
    row = facts.torch(version)
    listed = re.search(r"supported_arches = (\[.*?\])", (tree / CPP_EXTENSION).read_text("utf-8"), re.DOTALL)
    assert tuple(ast.literal_eval(listed[1])) == row.extension_archs
    assert facts.source_table().commits["torch"][version] in (tree / "torch/version.py").read_text()
    cmake = (tree / "torch/share/cmake/Caffe2/public/cuda.cmake").read_text()
    floor = re.search(r"PyTorch requires CUDA ([\d.]+) or", cmake)[1]
    assert row.cuda.startswith(f">={floor.removesuffix('.0')},")


def test_upstream_reads_the_ten_architectures(tmp_path):
    planned = plan("--cuda 11.4")
    flags = arch_flags(official_files("2.1.2", tmp_path), planned.env["torchvision"]["TORCH_CUDA_ARCH_LIST"])
    assert archs_in(" ".join(flags)) == set(planned.archs)
    assert [flag for flag in flags if "code=compute" in flag] == ["-gencode=arch=compute_86,code=compute_86"]


@pytest.mark.parametrize(
    ("flags", "arch"),
    [("--gpu 'GTX 660'", "3.0"), ("--gpu Orin --torch 1.10", "8.7"), ("--arch 8.9 --torch 1.13", "8.9")],
)
def test_an_unlisted_architecture_gets_past_cpp_extension(flags, arch, tmp_path):
    tree, planned = official_files("1.10.2", tmp_path), plan(flags)
    with pytest.raises(ValueError, match="Unknown CUDA arch"):
        arch_flags(tree, arch)
    nvcc_flags = planned.env["torchvision"]["NVCC_FLAGS"]
    assert (arch_flags(tree, arch, nvcc_flags.split(" ")), archs_in(nvcc_flags)) == ([], {arch})
    apply_patches(planned, tree)
    assert arch_flags(tree, arch) == [nvcc_flags]


def test_the_nvml_patch_declares_the_type_that_the_driver_fills_in(toolchain, tmp_path):
    include = official_files("2.1.2", tmp_path) / "torch/include"
    (include / "use.cpp").write_text(
        "#include <c10/cuda/driver_api.h>\n"
        'static_assert(sizeof(nvmlProcessInfo_v1_t) == 16, "a pid and its memory");\n'
        "void use(unsigned* count, nvmlProcessInfo_v1_t* found) {\n"
        "  c10::cuda::DriverAPI::get()->nvmlDeviceGetComputeRunningProcesses_(nullptr, count, found);\n"
        "}\n"
    )
    command = [toolchain.gcc / "bin/g++", "-fsyntax-only", "-I.", f"-I{toolchain.cuda}/include", "use.cpp"]
    before = subprocess.run(
        command, cwd=include, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"}
    )
    assert "'nvmlProcessInfo_v1_t' was not declared" in before.stderr
    apply_patches(plan("--torch 2.1.2 --cuda 11.2"), include)
    output(*command, cwd=include)
    assert not any("nvml" in patch.name for patch in project(plan("--cuda 11.4"), "torch").patches)


@pytest.mark.parametrize(
    ("capability", "before", "after"), [((3, 5), None, "1"), ((3, 7), "0", "0"), ((5, 0), None, None)]
)
def test_a_patched_torch_keeps_cublaslt_off_kepler_alone(capability, before, after, tmp_path):
    tree, switch = official_files("2.1.2", tmp_path), "DISABLE_ADDMM_CUDA_LT"
    apply_patches(plan("--cuda 11.4"), tree)
    environ = {switch: before} if before else {}
    check = upstream_function(
        tree / CUDA_INIT,
        "_check_capability",
        os=types.SimpleNamespace(environ=environ),
        torch=mock.MagicMock(),
        device_count=lambda: 1,
        get_device_capability=lambda device: capability,
        get_device_name=str,
    )
    check()
    assert environ.get(switch) == after


@pytest.mark.parametrize("version", ["1.10.2", "2.1.2"])
def test_old_gcc_gets_no_neon_vectors_and_a_nano_512_threads(version, toolchain, tmp_path):
    neon, threads = "ATen/cpu/vec/vec256/vec256_float_neon.h", "ATen/cuda/detail/KernelUtils.h"
    with zipfile.ZipFile(official_wheel(version)) as wheel:
        for name in (neon, threads):
            (tmp_path / "aten/src" / name).parent.mkdir(parents=True)
            (tmp_path / "aten/src" / name).write_bytes(wheel.read(f"torch/include/{name}"))

    def has_neon_class(gcc):
        text = re.sub(r"#include.*", "", (tmp_path / "aten/src" / neon).read_text())
        command = [
            toolchain.gcc / "bin/g++",
            "-E",
            "-undef",
            "-D__aarch64__",
            f"-D__GNUC__={gcc}",
            "-xc++",
            "-",
        ]
        return "class Vectorized<float>" in subprocess.check_output(command, input=text, text=True)

    assert has_neon_class(7)
    for patch in project(plan("--gpu 'Jetson Nano'"), "torch").patches:
        output("git", "apply", "--include=*.h", patch.path, cwd=tmp_path)
    assert [has_neon_class(gcc) for gcc in (7, 8, 9)] == [False, False, True]
    assert "CUDA_NUM_THREADS = 512;" in (tmp_path / "aten/src" / threads).read_text()
    assert not [
        p for p in project(plan("--cuda 11.4 --platform tegra"), "torch").patches if "jetson" in p.name
    ]
