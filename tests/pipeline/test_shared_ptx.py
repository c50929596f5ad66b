"""Architectures that share PTX, with real nvcc and sccache."""

import re
import subprocess
from types import SimpleNamespace

import pytest
from pipeline.nvcc_commands import KERNEL, gencode, nvcc_command

from torchkiln.sccache.nvcc import PAIRS, SAME_SOURCE, sharing_architectures

pytestmark = pytest.mark.real_tools


@pytest.mark.parametrize(
    ("step", "flags", "sharing"),
    [
        ("1", [], ["37", "61"]),
        ("(__CUDA_ARCH__ == 370)", [], []),
        ("\n#if __CUDA_ARCH__ >= 610\n__dp4a(1, 2, 3)\n#else\n5\n#endif\n", [], ["37"]),
        ("1", ["-gencode=arch=compute_61,code=compute_61"], ["37"]),
        ('\n#include "missing.h"\n', [], []),
    ],
)
def test_architectures_share_a_front_end_only_for_the_same_source(toolchain, tmp_path, step, flags, sharing):
    (tmp_path / "add.cu").write_text(KERNEL.replace("STEP", step))
    outputs = ["-MD", "-MF", str(tmp_path / "add.d"), "-o", str(tmp_path / "add.o")]
    nvcc, *words = nvcc_command(toolchain, tmp_path / "add.cu", *gencode(35, 37, 60, 61), *flags, *outputs)
    assert [arch for arch, source in sharing_architectures(nvcc, words) if source == SAME_SOURCE] == sharing
    assert [path.name for path in tmp_path.iterdir()] == ["add.cu"]


def test_a_shared_front_end_gives_each_card_the_code_that_it_would_have_had(compiling, toolchain):
    with compiling("shared") as (root, compile_):
        (root / "add.cu").write_text(KERNEL)
        command = nvcc_command(toolchain, root / "add.cu", "-DSTEP=1", *gencode(35, 37))
        assert compile_(*command, "-o", "shared.o").returncode == 0
        subprocess.run([*command, "-o", root / "plain.o"], check=True)
    assert re.search(r"^Cache misses \(PTX\) +1$", (root / "log").read_text(), re.MULTILINE)

    def machine_code(name):
        dump = [toolchain.cuda / "bin/cuobjdump", "-elf", root / name]
        text = subprocess.check_output(dump, text=True)
        return re.findall(r"^arch = (sm_\d+)|^\.text\..*\n(?:.*\n)((?:0x.*\n)+)", text, re.MULTILINE)

    assert [arch for arch, _ in machine_code("shared.o") if arch] == ["sm_35", "sm_37"]
    assert len([code for _, code in machine_code("shared.o") if code]) == 2
    assert machine_code("shared.o") == machine_code("plain.o")


IS_NEWER = "#if __CUDA_ARCH__ == 800\n#define IS_NEWER 1\n#else\n#define IS_NEWER 0\n#endif\n"
# Each makes the two architectures' code differ in one respect, through DIFFERS.
DIFFERENCES = """
__constant__ int table[2] = {1, 7 + DIFFERS(table)};
template <int n> __device__ __noinline__ float scaled(float x) { return x * table[n] + DIFFERS(template); }
template <int arch> __device__ int tuned() { return arch == 700 ? 3 : 4; }
__global__ void choose(int* values) {
  values[0] = tuned<700>(), values[1] = tuned<800>(), values[2] = tuned<700 + 100 * DIFFERS(choice)>();
}
__global__ void __launch_bounds__(256 + 256 * DIFFERS(bounds)) add(float* values, int count) {
  __shared__ __align__(16 + 16 * DIFFERS(alignment)) float shared[64];
  shared[threadIdx.x] = values[count];
  __syncthreads();
  constexpr int times = 2 + DIFFERS(unrolling);
#pragma unroll times
  for (int i = 0; i < count; i++) values[i] = scaled<1>(shared[i]);
  asm volatile("nanosleep.u32 %0;" ::"n"(5 + DIFFERS(assembly)));
}
__global__ void last(float* value) { *value = 3 + DIFFERS(end); }
"""
# With line information, PTX tells which architecture it was optimised for.
ON_ANOTHER_LINE = """#include <cuda_fp16.h>
#if __CUDA_ARCH__ == NEWER
template <class... T> __global__ void add(int* sum, T... more) { int all[] = {more...}; *sum = all[1]; }
#else
template <class... T> __global__ void add(int* sum, T... more) { int all[] = {more...}; *sum = all[1]; }
#endif
template __global__ void add(int*, int, int);
"""
WITH_CUB = """#include <cub/block/block_reduce.cuh>
__global__ void add(int* sum) {
  int all = cub::BlockReduce<int, 32>().Sum(sum[threadIdx.x]);
#if __CUDA_ARCH__ == 610
  *sum = all;
#else
  *sum = all;
#endif
}
"""
# NVIDIA's math library is linked after the comparison, and may choose its code by the architecture.
UNARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc
erfcinv erfcx erfinv exp exp10 exp2 expm1 floor ilogb isfinite isinf isnan j0 j1 lgamma llrint llround log
log10 log1p log2 logb nearbyint normcdf normcdfinv rcbrt rint round rsqrt signbit sin sinh sinpi sqrt tan tanh
tgamma trunc y0 y1"""
BINARY = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"
MATH = "".join(
    f"__global__ void with_{name}({kind}* x) {{ *x = {name}({operands}); }}\n"
    for names, operands in ((UNARY, "x[1]"), (BINARY, "x[1], x[2]"))
    for name in names.split()
    for kind in ("float", "double")
)


@pytest.fixture
def toolkits(toolchain, cuda12):
    return {"11.2": toolchain, "12.6": SimpleNamespace(cuda=cuda12, gcc=toolchain.gcc)}


def kept_by(compile_, command, folder):
    """The PTX and SASS of a compile, by their names."""
    folder.mkdir()
    done = compile_(*command, "--keep", "--keep-dir", folder, "-o", folder / "add.o")
    assert done.returncode == 0, done.stderr
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix in (".ptx", ".cubin")}


def plainly(*command):
    return subprocess.run(command, capture_output=True, text=True)


def ptx_of(toolchain, path):
    """That of the only architecture with PTX in an object."""
    return subprocess.check_output([toolchain.cuda / "bin/cuobjdump", "-ptx", path], text=True)


@pytest.mark.parametrize("respect", ["nothing", *re.findall(r"DIFFERS\((\w+)\)", DIFFERENCES)])
def test_the_code_is_that_of_plain_nvcc_whatever_differs(compiling, toolchain, respect):
    source = re.sub(
        r"DIFFERS\((\w+)\)", lambda found: "IS_NEWER" if found[1] == respect else "0", DIFFERENCES
    )
    with compiling("compared") as (root, compile_):
        (root / "add.cu").write_text(IS_NEWER + source)
        command = nvcc_command(toolchain, root / "add.cu", *gencode(70, 80))
        ours, plain = kept_by(compile_, command, root / "ours"), kept_by(plainly, command, root / "plain")
    assert len(plain) == 4
    assert ours == plain
    older, newer = (plain[f"add.compute_{arch}.ptx"] for arch in (70, 80))
    assert (older.replace(b"sm_70", b"sm_80") == newer) == (respect == "nothing")


@pytest.mark.thorough
@pytest.mark.parametrize(("release", "oldest"), [("11.2", 35), ("12.6", 50)])
def test_each_architecture_gets_its_own_math_functions(compiling, toolkits, release, oldest):
    pairs = {int(newer): int(older) for newer, older in PAIRS.items() if int(older) >= oldest}
    with compiling("math") as (root, compile_):
        (root / "add.cu").write_text(MATH)
        command = nvcc_command(toolkits[release], root / "add.cu", "-Xptxas=-O0")
        ours = kept_by(compile_, [*command, *gencode(*pairs.values(), *pairs)], root / "ours")
        plain = kept_by(plainly, [*command, *gencode(*pairs)], root / "plain")

    def instructions(kept, arch):
        return re.sub(rb"\.target sm_\d+", b"", kept[f"add.compute_{arch}.ptx"])

    assert [arch for arch in pairs if instructions(ours, arch) != instructions(plain, arch)] == []


@pytest.mark.parametrize(
    ("release", "older", "newer"),
    [
        ("11.2", 50, 52),
        ("11.2", 60, 61),
        ("11.2", 70, 80),
        ("11.2", 75, 86),
        ("12.6", 50, 52),
        ("12.6", 60, 61),
    ],
)
def test_equal_device_code_is_optimised_once(compiling, toolchain, toolkits, release, older, newer):
    with compiling("once") as (root, compile_):
        (root / "add.cu").write_text(ON_ANOTHER_LINE)
        flags = [*gencode(older, newer), f"-gencode=arch=compute_{newer},code=compute_{newer}", "-lineinfo"]
        command = nvcc_command(toolkits[release], root / "add.cu", f"-DNEWER={newer}0", *flags)
        assert compile_(*command, "-o", "add.o").returncode == 0
    ptx = ptx_of(toolchain, root / "add.o")
    assert re.findall(r"^\.target (.*)", ptx, re.MULTILINE) == [f"sm_{newer}"]
    assert set(re.findall(r"\.loc\s+1 (\d+)", ptx)) == {"5"}


def test_cubs_architecture_in_a_name_is_no_difference(compiling, toolchain):
    with compiling("cub") as (root, compile_):
        (root / "add.cu").write_text(WITH_CUB)
        flags = [*gencode(60, 61), "-gencode=arch=compute_61,code=compute_61", "-lineinfo"]
        assert compile_(*nvcc_command(toolchain, root / "add.cu", *flags), "-o", "add.o").returncode == 0
    lines = re.findall(r"\.loc\s+1 (\d+)", ptx_of(toolchain, root / "add.o"))
    assert "7" in lines
    assert "5" not in lines


def test_the_newer_ones_own_source_is_in_its_key_and_no_folder_is(compiling, toolchain):
    targets = [*gencode(70, 80), "-gencode=arch=compute_80,code=compute_80"]
    results = []
    for name, step in (("first", 1), ("a-second-one", 1), ("edited", 234)):
        with compiling(name) as (root, compile_):
            steps = f"#if IS_NEWER\n#define STEP {step}\n#else\n#define STEP 1\n#endif\n"
            (root / "add.cu").write_text(IS_NEWER + steps + KERNEL)
            command = nvcc_command(toolchain, root / "add.cu", *targets)
            assert compile_(*command, "-o", "add.o").returncode == 0
        misses = re.findall(r"^Cache misses \(PTX\) +(\d+)$", (root / "log").read_text(), re.MULTILINE)
        results.append((misses, ", 234;" in ptx_of(toolchain, root / "add.o")))
    assert results == [(["2"], False), ([], False), (["1"], True)]


def test_an_error_for_the_newer_one_alone_fails_the_compile(compiling, toolchain):
    with compiling("broken") as (root, compile_):
        (root / "add.cu").write_text(f'{IS_NEWER}static_assert(!IS_NEWER, "too new");\n{KERNEL}')
        done = compile_(
            *nvcc_command(toolchain, root / "add.cu", "-DSTEP=1", *gencode(70, 80)), "-o", "add.o"
        )
    assert done.returncode != 0
    assert "too new" in done.stderr
    assert "missing.bc" not in done.stderr


@pytest.mark.parametrize(
    ("source", "flags", "on_cluster", "compared"),
    [
        ("", [], False, ["80", "86"]),
        ("", [], True, []),
        ("", ["-gencode=arch=compute_80,code=lto_80"], False, []),
        ("x(__bfloat16_as_ushort(__float2bfloat16(value)))", [], False, []),
    ],
)
def test_device_code_is_compared_only_where_that_can_work(
    toolchain, tmp_path, source, flags, on_cluster, compared
):
    (tmp_path / "add.cu").write_text(f"#if __CUDA_ARCH__ >= 800\n{source}\n#endif\n")
    nvcc, *words = nvcc_command(toolchain, tmp_path / "add.cu", *gencode(35, 37, 70, 75, 80, 86), *flags)
    sharing = dict(sharing_architectures(nvcc, words, on_cluster=on_cluster))
    assert sharing.pop("37") == SAME_SOURCE
    assert list(sharing) == compared
