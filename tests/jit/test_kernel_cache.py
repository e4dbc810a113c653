"""Cached machine code follows every source file that went into it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SAMPLE

from vptorch.jit.threads import kernel

CALLEE = """
from vptorch.jit.constants_for_test import FACTOR
from vptorch.jit.threads import kernel

@kernel
def scaled(number):
    return FACTOR * number
"""
CALLER = """
from vptorch.jit import callee_for_test as callee
from vptorch.jit.threads import kernel

@kernel
def outer(number):
    return callee.scaled(number) + 1
"""
SCRIPT = "from vptorch.jit.caller_for_test import outer; print(outer(10), sum(outer.stats.cache_hits.values()))"


def test_an_edit_two_imports_away_renews_the_machine_code():
    def result_and_cache_hits(**variables):
        env = os.environ | {"PYTHONPATH": os.getcwd(), "PYTHONDONTWRITEBYTECODE": "1"} | variables
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True).split()

    shutil.copytree(ROOT / "vptorch", "vptorch", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in {"constants": "FACTOR = 2", "callee": CALLEE, "caller": CALLER}.items():
        Path(f"vptorch/jit/{name}_for_test.py").write_text(source)
    assert result_and_cache_hits() == ["21", "0"]
    Path("vptorch/jit/unrelated_for_test.py").write_text("")
    assert result_and_cache_hits() == ["21", "1"]
    Path("vptorch/jit/constants_for_test.py").write_text("FACTOR = 3")
    assert result_and_cache_hits() == ["31", "0"]
    assert result_and_cache_hits(NUMBA_BOUNDSCHECK="1") == ["31", "0"]


def test_a_kernel_without_a_source_file_runs_uncached():
    doubled = kernel(eval("lambda number: 2 * number"))
    assert (doubled(4), doubled.stats.cache_path) == (8, None)


FIRST_FIT = """
import sys
from vptorch.cli import main
from vptorch.jit import ahead
from vptorch.ops.chain.fused_numba import _decode_share
ahead.free_cores = lambda: 2
main(["fit", "--data.train", sys.argv[1], "--trainer.accelerator", "cpu"])
print(len(_decode_share.stats.cache_hits), len(_decode_share.stats.cache_misses))
"""


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs a fork and two cores")
def test_the_first_fit_finds_its_decoder_compiled_by_another_process():
    env = os.environ | {"NUMBA_CACHE_DIR": "empty"}
    output = subprocess.check_output([sys.executable, "-c", FIRST_FIT, SAMPLE / "train.txt"], env=env, text=True)
    assert output.splitlines()[-1] == "1 0"
