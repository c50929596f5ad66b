"""Small compiles for the tests of the launcher."""

KERNEL = "__global__ void add(int* sum) { atomicAdd(sum, STEP); }\n"


def gencode(*archs):
    return [word for arch in archs for word in ("-gencode", f"arch=compute_{arch},code=sm_{arch}")]


def nvcc_command(toolchain, source, *flags):
    host = f"-ccbin={toolchain.gcc}/bin/g++"
    return [f"{toolchain.cuda}/bin/nvcc", host, "-Wno-deprecated-gpu-targets", *flags, "-c", str(source)]
