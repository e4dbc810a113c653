"""Cached machine code follows every source file that went into it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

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
