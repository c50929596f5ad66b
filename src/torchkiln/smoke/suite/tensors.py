"""torch's own kernels, and getting tensors in and out."""

import io
import math

import numpy as np
import torch

from torchkiln.smoke.suite._numbers import FLOAT32, Answers, compared, sample, sigmoid, tensor


@compared(FLOAT32)
def elementwise(device: str) -> Answers:
    a, b = sample(61, 67), sample(61, 67, seed=1)  # odd sizes reach the tails of vectorized loops
    x, y = tensor(a, device), tensor(b, device)
    return {
        "arithmetic": (x * y + x / (y + 2) - 3, a * b + a / (b + 2) - 3),
        "exp": (x.exp(), np.exp(a)),
        "log": ((x + 2).log(), np.log(a + 2)),
        "sqrt": (x.abs().sqrt(), np.sqrt(np.abs(a))),
        "pow": ((x + 2) ** y, (a + 2) ** b),
        "sin": (x.sin(), np.sin(a)),
        "tanh": (x.tanh(), np.tanh(a)),
        "erf": (x.erf(), np.vectorize(math.erf)(a)),
        "sigmoid": (x.sigmoid(), sigmoid(a)),
        "where": (torch.where(x > y, x, y), np.maximum(a, b)),
        "softmax": (x.softmax(1), np.exp(a) / np.exp(a).sum(1, keepdims=True)),
    }


@compared(FLOAT32)
def reductions(device: str) -> Answers:
    a = sample(129, 257) + 0.5
    a[np.arange(129), np.arange(129) * 2] = 2  # one largest value in each row
    x = tensor(a, device)
    return {
        "sum": (x.sum(), a.sum()),
        "mean": (x.mean(0), a.mean(0)),
        "std": (x.std(1), a.std(1, ddof=1)),
        "min": (x.min(0)[0], a.min(0)),
        "argmax": (x.argmax(1), a.argmax(1)),
        "cumsum": (x.cumsum(1), a.cumsum(1)),
        "norm": (x.norm(), np.sqrt((a * a).sum())),
    }


@compared(0)
def atomic_sums(device: str) -> Answers:
    """Before Pascal and Volta, a GPU adds doubles and halves by compare-and-swap."""
    values, bins = np.arange(1000) % 5, np.arange(1000) % 7  # every partial sum is exact in half precision
    index = tensor(bins, device, torch.int64)
    answers: Answers = {}
    for dtype in [torch.float32, torch.float64, torch.int64] + [torch.float16] * (device != "cpu"):
        sums = torch.zeros(7, dtype=dtype, device=device).index_add_(0, index, tensor(values, device, dtype))
        answers[str(dtype)] = (sums, np.bincount(bins, values))
    return answers


@compared(0)
def sort(device: str) -> Answers:
    a = np.random.RandomState(0).permutation(10000)  # the GPU sorts long and short rows differently
    x, rows = tensor(a, device), a.reshape(100, 100)
    values, order = x.sort()
    return {
        "values": (values, np.sort(a)),
        "order": (order, np.argsort(a)),
        "rows": (x.view(100, 100).sort(1)[0], np.sort(rows, 1)),
        "topk": (x.topk(7)[0], np.sort(a)[::-1][:7]),
    }


@compared(2e-2)
def random_numbers(device: str) -> Answers:
    def draw(seed: int) -> "torch.Tensor":
        torch.manual_seed(seed)
        return torch.randn(500000, device=device)

    normal, uniform = draw(1), torch.rand(500000, device=device)
    assert torch.equal(normal, draw(1)), "one seed gave two sequences"
    assert not torch.equal(normal, draw(2)), "two seeds gave one sequence"
    assert sorted(torch.randperm(1000, device=device).tolist()) == list(range(1000))
    # Each device has its own generator, so only the moments can agree. The tolerance is ten sigma.
    return {
        "normal": (torch.stack([normal.mean(), normal.std()]), np.array([0, 1])),
        "uniform": (torch.stack([uniform.mean(), uniform.std()]), np.array([0.5, 12**-0.5])),
    }


@compared(0)
def save_and_load(device: str) -> Answers:
    a, file = sample(33, 17), io.BytesIO()
    torch.save({"weights": tensor(a, device), "columns": tensor(a, device, torch.float64).t()}, file)
    file.seek(0)
    loaded = torch.load(file)
    return {"weights": (loaded["weights"], a), "columns": (loaded["columns"], a.T)}


@compared(0)
def numpy_round_trip(device: str) -> Answers:
    a = sample(33, 17)
    doubled = torch.from_numpy(a).to(device) * 2
    back = doubled.cpu().numpy()
    assert back.dtype == np.float64 and np.array_equal(back, a * 2), "the array changed on its way back"
    return {"doubled": (doubled, a * 2)}
