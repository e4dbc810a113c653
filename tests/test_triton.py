"""The Triton kernels against their definitions: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from oracles import assert_partition_matches, random_lattice

from vptorch.ops import viterbi_torch

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = [(1, 1, False), (3, 1, False), (9, 1, False), (40, 1, False), (150, 1, False), (3, 2, True), (12, 2, False)]


@pytest.mark.parametrize(("tags", "order", "crossed"), SHAPES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_viterbi_kernel_equals_definition(tags, order, crossed, dtype):
    from vptorch.ops import viterbi_triton

    for seed in range(3):
        emissions, offsets, mask, *lattice = (part.to(DEVICE) for part in random_lattice(seed, tags, order, crossed))
        if seed == 0:
            emissions, mask = emissions.nan_to_num(0, neginf=0) * 0.37, None
        inputs = emissions.to(dtype), offsets, mask, *(part.to(dtype) for part in lattice)
        torch.testing.assert_close(viterbi_triton.search(*inputs), viterbi_torch.search(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("tags", [1, 5, 70])
@pytest.mark.parametrize("scale", [1, 2e4])
def test_partition_kernels_equal_definition(tags, scale):
    from vptorch.ops import partition_triton

    assert_partition_matches(partition_triton, tags, scale, torch.float64, DEVICE)
    assert_partition_matches(partition_triton, tags, 1, torch.float32, DEVICE)


def test_kernels_compile_for_gpus():
    """In a process of its own, since the interpreter replaces the compiler."""
    script = Path(__file__).with_name("compile_kernels.py")
    result = subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[-3000:]
    assert b"sm_80" in result.stdout
    assert b"sm_90" in result.stdout
