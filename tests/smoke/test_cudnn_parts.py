"""The check of cuDNN's parts, on the real cuDNN 8.7.0, with and without a driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import torchkiln.smoke

SMOKE = Path(torchkiln.smoke.__file__).parent


@pytest.mark.real_tools
@pytest.mark.parametrize("has_driver", [False, True])
@pytest.mark.parametrize("left_out", [None, "libcudnn_adv_train.so.8"])
def test_a_missing_part_fails_and_a_missing_driver_does_not(cudnn, toolchain, tmp_path, has_driver, left_out):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    its_needs = [*toolchain.cuda.glob("lib64/libcublas*.so.11"), toolchain.cuda / "lib64/libnvrtc.so"]
    for part in [*cudnn.glob("lib/*.so.8"), *its_needs]:
        if part.name != left_out:
            (tmp_path / "torch/lib" / part.name).symlink_to(part)
    for name in ("libcuda.so", "libcuda.so.1") if has_driver else ():
        (tmp_path / name).symlink_to(toolchain.cuda / "lib64/stubs/libcuda.so")

    env = os.environ | {"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, SMOKE, "--checks", SMOKE / "suite/libraries.py", "--json"]
    report = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE).stdout)
    (check,) = [check for check in report["checks"] if check["name"] == "cudnn_parts"]
    assert check["status"] == ("failed" if left_out else "passed"), check
