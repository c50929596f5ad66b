"""Inputs, and comparison within a tolerance."""

from typing import Any, Callable, Dict, Optional, Tuple

import numpy as np
import torch

from torchkiln.smoke.api import Gpu, Skip, cpu_check, gpu_check

Array = Any  # NumPy's
Tensor = Any
# What was computed -> torch's answer, and the right one from NumPy where there is a formula for it.
Answers = Dict[str, Tuple[Tensor, Optional[Array]]]
Computation = Callable[[str], Answers]

FLOAT32, FLOAT64, HALF, BFLOAT16 = 1e-4, 1e-10, 5e-3, 4e-2

# Ampere and later would otherwise round float32 convolutions and products to ten bits.
if hasattr(torch.backends.cudnn, "allow_tf32"):
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


def sample(*shape: int, seed: int = 0) -> Array:
    """Repeatable values in -1..1 that half precision holds exactly, so every type gets the same input."""
    return np.random.RandomState(seed).randint(-1024, 1025, shape) / 1024


def tensor(values: Array, device: str, dtype: object = torch.float32) -> Tensor:
    # Through lists both ways, so that a broken NumPy bridge fails its own check and no other.
    return torch.tensor(values.tolist(), dtype=dtype).to(device)


def array(values: Tensor) -> Array:
    return np.array(values.detach().cpu().tolist(), dtype=np.float64)


def assert_close(what: str, got: Array, wanted: Array, tolerance: float) -> float:
    """The error is the largest difference, as a fraction of the largest wanted value."""
    assert got.shape == np.shape(wanted), f"{what}: shape {got.shape}, not {np.shape(wanted)}"
    error = float(np.abs(got - wanted).max() / (np.abs(wanted).max() or 1.0))
    assert error <= tolerance, f"{what}: error {error:.1e} is over the tolerance, {tolerance:.0e}"
    return error


def use(gpu: Gpu) -> str:
    """Make the GPU torch's current one, and give its device name."""
    if gpu.ordinal >= torch.cuda.device_count():
        torch.cuda.init()  # raises with the reason, such as a driver that is too old
        raise AssertionError(f"the driver shows {gpu.name}, but torch does not see it")
    torch.cuda.set_device(gpu.ordinal)
    torch.cuda.empty_cache()
    return gpu.device


def compared(tolerance: float) -> Callable[[Computation], Computation]:
    """Make `compute(device)` two checks: the CPU against NumPy, and each GPU against the CPU and NumPy."""

    def register(compute: Computation) -> Computation:
        def on_cpu() -> str:
            return _judge(compute("cpu"), {}, tolerance)

        def on_gpu(gpu: Gpu) -> str:
            return compare_with_cpu(compute, gpu, tolerance)

        on_cpu.__name__ = on_gpu.__name__ = compute.__name__
        cpu_check(on_cpu)
        gpu_check(on_gpu)
        return compute

    return register


def compare_with_cpu(compute: Computation, gpu: Gpu, tolerance: float) -> str:
    answers = compute(use(gpu))
    for what, (got, _) in answers.items():
        assert str(got.device) == gpu.device, f"{what} was computed on {got.device}"
    try:
        on_cpu = compute("cpu")
    except Skip:
        on_cpu = {}  # a build without LAPACK, say; NumPy's answers remain
    return _judge(answers, on_cpu, tolerance)


def _judge(answers: Answers, on_cpu: Answers, tolerance: float) -> str:
    errors = []
    for what, (got, wanted) in answers.items():
        if what in on_cpu:
            errors.append(
                assert_close(f"{what} against the CPU", array(got), array(on_cpu[what][0]), tolerance)
            )
        if wanted is not None:
            errors.append(assert_close(f"{what} against NumPy", array(got), wanted, tolerance))
    return f"error {max(errors):.0e}, tolerance {tolerance:.0e}"


def correlate(images: Array, kernels: Array) -> Array:
    """What conv2d computes, with no padding."""
    rows, columns = images.shape[2] - kernels.shape[2] + 1, images.shape[3] - kernels.shape[3] + 1
    return sum(
        np.einsum("nchw,oc->nohw", images[:, :, y : y + rows, x : x + columns], kernels[:, :, y, x])
        for y, x in np.ndindex(*kernels.shape[2:])
    )


def sigmoid(values: Array) -> Array:
    return 1 / (1 + np.exp(-values))
