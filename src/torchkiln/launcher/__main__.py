"""`python -m torchkiln.launcher SCCACHE COMPILER ARGUMENT...`"""

import os
import sys

from torchkiln.launcher.architectures import sharing_architectures
from torchkiln.launcher.heavy import wait_for_memory
from torchkiln.launcher.precompiled import PRECOMPILED, compile_with_fallback

sccache, compiler, *arguments = sys.argv[1:]
# CMake's probes run in folders with random names, so the cache would never find them again.
if "-c" not in arguments or "/CMakeFiles/CMakeScratch/" in os.getcwd():
    os.execvp(compiler, [compiler, *arguments])
wait_for_memory(arguments)
if os.path.basename(compiler) == "nvcc":
    os.environ["TORCHKILN_SHARING"] = " ".join(sharing_architectures(compiler, arguments))
    os.environ["TORCHKILN_NVCC"] = compiler
    compiler = os.path.join(os.environ["TORCHKILN_BUILD_DIR"], "launchers/for-sccache/nvcc")
elif any(word.endswith(PRECOMPILED) for word in arguments):
    sys.exit(compile_with_fallback([sccache, compiler, *arguments]))
os.execv(sccache, [sccache, compiler, *arguments])
