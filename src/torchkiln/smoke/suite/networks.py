"""Convolution, a recurrent layer, attention and training: with cuDNN, and with torch's own kernels."""

import contextlib
from typing import Iterator, List

import numpy as np
import torch

from torchkiln.smoke.api import Gpu, Skip, cpu_check, gpu_check
from torchkiln.smoke.suite._features import needs_release, require
from torchkiln.smoke.suite._numbers import (
    Answers,
    Computation,
    Tensor,
    assert_close,
    compare_with_cpu,
    compared,
    correlate,
    sample,
    sigmoid,
    tensor,
    use,
)

_TOLERANCE = 1e-3  # cuDNN may choose Winograd or FFT algorithms, which round more
_STEPS, _STEPS_COMPARED = 40, 5


@contextlib.contextmanager
def _cudnn(enabled: bool) -> Iterator[None]:
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, enabled
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


def _with_cudnn(compute: Computation, gpu: Gpu) -> str:
    probe = torch.empty(1, device=use(gpu))
    require("torch", "cudnn", torch.backends.cudnn.is_available())
    with _cudnn(True):
        assert torch.backends.cudnn.is_acceptable(probe), "torch has cuDNN but will not use it"
        return compare_with_cpu(compute, gpu, _TOLERANCE)


def _convolve(device: str) -> Answers:
    images, kernels, slope = sample(4, 8, 18, 18), sample(16, 8, 3, 3, seed=1), sample(4, 16, 16, 16, seed=2)
    x, w = tensor(images, device).requires_grad_(), tensor(kernels, device).requires_grad_()
    y = torch.nn.functional.conv2d(x, w)
    y.backward(tensor(slope, device))
    padded = np.pad(slope, [(0, 0), (0, 0), (2, 2), (2, 2)], "constant")
    return {
        "output": (y, correlate(images, kernels)),
        "input gradient": (x.grad, correlate(padded, kernels.swapaxes(0, 1)[:, :, ::-1, ::-1])),
        "weight gradient": (w.grad, correlate(images.swapaxes(0, 1), slope.swapaxes(0, 1)).swapaxes(0, 1)),
    }


@compared(_TOLERANCE)
def convolution(device: str) -> Answers:
    with _cudnn(False):
        return _convolve(device)


@gpu_check
def convolution_cudnn(gpu: Gpu) -> str:
    return _with_cudnn(_convolve, gpu)


def _recur(device: str) -> Answers:
    steps, from_input, from_state = sample(6, 3, 10), sample(64, 10, seed=1) / 2, sample(64, 16, seed=2) / 2
    layer = torch.nn.LSTM(10, 16, bias=False)
    layer.load_state_dict(
        {"weight_ih_l0": tensor(from_input, "cpu"), "weight_hh_l0": tensor(from_state, "cpu")}
    )
    x = tensor(steps, device).requires_grad_()
    output, _ = layer.to(device)(x)
    output.sum().backward()

    state, cell, wanted = np.zeros((3, 16)), np.zeros((3, 16)), []
    for step in steps:
        admit, keep, new, emit = np.split(step @ from_input.T + state @ from_state.T, 4, axis=1)
        cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(new)
        state = sigmoid(emit) * np.tanh(cell)
        wanted.append(state)
    return {
        "output": (output, np.stack(wanted)),
        "input gradient": (x.grad, None),
        "weight gradient": (layer.weight_hh_l0.grad, None),
    }


@compared(_TOLERANCE)
def lstm(device: str) -> Answers:
    with _cudnn(False):
        return _recur(device)


@gpu_check
def lstm_cudnn(gpu: Gpu) -> str:
    return _with_cudnn(_recur, gpu)


@compared(_TOLERANCE)
def attention(device: str) -> Answers:
    """torch picks a kernel by the GPU. Kepler has only the plain one."""
    needs_release(torch, (2, 0))
    queries, keys, values = (sample(2, 4, 32, 16, seed=seed) for seed in range(3))
    q, k, v = (tensor(each, device).requires_grad_() for each in (queries, keys, values))
    output = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    output.sum().backward()
    weights = np.tril(np.exp(queries @ keys.swapaxes(2, 3) / 4))
    return {
        "output": (output, weights / weights.sum(3, keepdims=True) @ values),
        "query gradient": (q.grad, None),
    }


def _gate(x: Tensor) -> Tensor:
    return x.sigmoid() * x


@gpu_check
def compiled(gpu: Gpu) -> str:
    """Triton starts at 7.0. Below that torch.compile must say so, and work with another back end."""
    needs_release(torch, (2, 1))
    a = sample(1000)

    def run(backend: str) -> str:
        try:
            gate = torch.compile(_gate, backend=backend)
        except RuntimeError as error:  # it came late to Windows and to each new Python
            raise Skip(str(error)) from error
        return compare_with_cpu(
            lambda device: {
                "gate": ((_gate if device == "cpu" else gate)(tensor(a, device)), sigmoid(a) * a)
            },
            gpu,
            _TOLERANCE,
        )

    note = f"aot_eager: {run('aot_eager')}"
    if gpu.capability >= (7, 0):
        return note
    torch.compiler.reset()
    try:
        return f"{note}; inductor: {run('inductor')}"
    except RuntimeError as error:
        if "triton" not in str(error).lower():
            raise
        return f"{note}; inductor refuses this GPU"


def _train(device: str) -> List[float]:
    """Teach a small network which of an image's three channels is the brightest."""
    labels = np.arange(48) % 3
    images = sample(48, 3, 8, 8) + np.eye(3)[labels][:, :, None, None]
    x, wanted = tensor(images, device), tensor(labels, device, torch.int64)
    torch.manual_seed(0)
    nn = torch.nn
    layers = [
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(72, 3),
    ]
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)
    losses = []
    for _ in range(_STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), wanted)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 4, f"the loss went from {losses[0]:.3f} only to {losses[-1]:.3f}"
    return losses


def _describe(losses: List[float]) -> str:
    return f"loss {losses[0]:.3f} to {losses[-1]:.3f} in {_STEPS} steps"


@cpu_check
def training() -> str:
    return _describe(_train("cpu"))


@gpu_check
def training_like_the_cpu(gpu: Gpu) -> str:
    losses, on_cpu = _train(use(gpu)), _train("cpu")
    assert_close("first losses", np.array(losses[:_STEPS_COMPARED]), on_cpu[:_STEPS_COMPARED], 1e-2)
    return _describe(losses)
