"""Compares the torch of two Pythons on the CPU: results from one seed, and CPU time on one thread.

    python scripts/compare_cpu.py OFFICIAL_VENV/bin/python OUR_VENV/bin/python [--without-onednn]

The two take turns, and the quickest of each one's runs counts. It prints figures and judges nothing.
--without-onednn turns it off on both sides, for a build that lacks it.
"""

from __future__ import annotations  # the wheels may be for Python 3.8

import hashlib
import json
import subprocess
import sys
import time
from typing import Any

_ROUNDS, _REPEATS = 5, 5
_NO_ONEDNN = "--without-onednn"


def measure() -> dict[str, Any]:
    import torch
    from torch.nn import functional

    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = _NO_ONEDNN not in sys.argv
    torch.manual_seed(0)
    # From a batch of 16, a torch without oneDNN would take NNPACK, which the other may lack.
    square, images, filters = torch.rand(1536, 1536), torch.rand(15, 64, 56, 56), torch.rand(64, 64, 3, 3)
    signals, heads = torch.rand(2048, 4096), torch.randn(3, 2, 4, 256, 64)
    layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True).eval()
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
    tiny = torch.rand(8, 64)

    def gradients() -> Any:
        with torch.enable_grad():
            return torch.autograd.grad(model(tiny).square().mean(), [*model.parameters()])[0]

    cases = {
        "matmul": lambda: square @ square,
        "convolution": lambda: functional.conv2d(images, filters),
        "FFT": lambda: torch.view_as_real(torch.fft.rfft(signals)),
        "solve": lambda: torch.linalg.solve(square, square.T),
        "softmax": lambda: signals.softmax(1),
        "sort": lambda: signals[:256].sort().values,
        "transformer layer": lambda: layer(signals[:256].view(32, 128, 256)),
        "dropout": lambda: functional.dropout(signals),
        "exponential_": lambda: torch.empty_like(signals).exponential_(),
        "multinomial": lambda: signals.multinomial(1),
        # Small tensors time the dispatcher and autograd, which is the code that unity groups merge.
        "small operators": lambda: [(tiny + 1).relu().t().sum(0) for _ in range(5000)][-1],
        "small model's gradients": lambda: [gradients() for _ in range(500)][-1],
    }
    if hasattr(functional, "scaled_dot_product_attention"):  # from torch 2.0
        cases["bfloat16 attention"] = lambda: functional.scaled_dot_product_attention(*heads.bfloat16())
    results = {}
    for name, case in cases.items():
        seconds = []
        for _ in range(_REPEATS):
            torch.manual_seed(0)
            started = time.process_time()
            with torch.no_grad():
                value = case()
            seconds.append(time.process_time() - started)
        results[name] = min(seconds), hashlib.sha256(value.double().contiguous().numpy()).hexdigest()
    return results


def main(first: str, second: str, *flags: str) -> None:
    pythons = [first, second] * _ROUNDS
    runs = [json.loads(subprocess.check_output([each, __file__, "--measure", *flags])) for each in pythons]
    for name in runs[0]:
        theirs, ours = (min(run[name][0] for run in runs[side::2]) for side in (0, 1))
        bits = "the same bits" if len({run[name][1] for run in runs}) == 1 else "other bits"
        print(f"{name:<24}{theirs * 1000:8.1f} ms{ours * 1000:8.1f} ms{ours / theirs:7.2f}x  {bits}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure()))
    elif len(sys.argv) >= 3 and sys.argv[3:] in ([], [_NO_ONEDNN]):
        main(*sys.argv[1:])
    else:
        sys.exit(__doc__)
