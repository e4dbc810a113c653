"""The CUDA path without a card: its tests on the simulated one, and its kernels through the real compiler."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import ROOT

pytest.importorskip("triton")
HERE = Path(__file__).parent
#: Capability, tags, order and type. Each tile size and each generation of card is among them.
CASES = ["75:1:1:float32", "75:400:1:float32", "80:3:2:float32", "86:45:1:float64", "89:100:1:float32"]
CASES += ["90:9:1:float32", "90:17:1:float32", "90:45:2:float32", "100:200:1:float32", "120:17:1:float32"]
CASES += ["120:400:1:float32"]


def in_two_processes(commands, **variables):
    def run(arguments):
        command, environment = [sys.executable, *arguments], os.environ | variables | {"OMP_NUM_THREADS": "1"}
        result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
        return result.stdout

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, commands))


@pytest.mark.skipif(torch.cuda.is_available(), reason="they run on the real card")
def test_cuda_tests_pass_on_the_simulated_card():
    files = sorted(HERE.glob("test_cuda_*.py"), reverse=True)
    outputs = in_two_processes([["-m", "pytest", "-q", file] for file in files], SIMULATE_CUDA="1")
    for summary in (output.splitlines()[-1] for output in outputs):
        assert "passed" in summary
        assert "skipped" not in summary


def test_kernels_compile_as_they_are_launched():
    outputs = in_two_processes([[HERE / "compile_kernels.py", *CASES[half::2]] for half in (0, 1)])
    kernels = [json.loads(line) for output in outputs for line in output.splitlines()]
    sources = "".join(path.read_text() for path in (ROOT / "vptorch" / "ops").rglob("*_triton.py"))
    assert len({kernel["kernel"] for kernel in kernels}) == sources.count("@triton_kernel") + sources.count(
        "(triton_kernel"
    )
    assert {kernel["case"] for kernel in kernels} == set(CASES)
    for kernel in kernels:  # what the smallest of these cards can launch
        assert kernel["shared"] <= 48 * 1024, kernel
        assert kernel["registers"] * kernel["warps"] * 32 <= 64 * 1024, kernel
        assert not (kernel["kernel"] == "_search_in_registers" and kernel["spilled"] > 64), kernel
