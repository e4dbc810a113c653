"""Kernels follow torch's thread count without importing torch, whichever of the two is loaded first."""

import sys

import numba
import numpy as np
import pytest
import torch
from helpers import python

from vptorch.jit.internals import spread
from vptorch.jit.threads import in_shares

LOAD_KERNELS = "from vptorch.jit.threads import share_count"
FORK = """
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
STEPS = {"kernels": LOAD_KERNELS, "torch": "import torch; torch.set_num_threads(2); torch.ones(10**6).sum()"}
linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not fork safely")


def output_of(*lines):
    return python("-c", "\n".join(["import os, sys", *lines])).split()


def test_kernels_have_one_thread_until_torch_is_loaded():
    shares = "print('torch' in sys.modules, share_count(99, 10**9))"
    found = output_of(LOAD_KERNELS, shares, "import torch; torch.set_num_threads(3)", shares)
    assert found == ["False", "1", "True", "3"]


@linux
@pytest.mark.parametrize("order", ["kernels torch fork", "torch fork kernels", "kernels fork torch"])
def test_a_forked_process_computes_with_one_thread(order):
    steps = [(STEPS | {"fork": FORK})[name] for name in order.split()]
    report = "print(torch.get_num_threads(), share_count(99, 10**9), int(torch.ones(10**6).sum()))"
    assert output_of(*steps, "from vptorch import viterbi", report) == ["1", "1", "1000000"]


@linux
def test_a_forked_process_can_ask_torch_for_more_threads():
    """It would wait forever for the parent's threads, had OpenMP not been told to end them."""
    more = "import signal; signal.alarm(30); torch.set_num_threads(2); print(int(torch.ones(10**6).sum()))"
    assert output_of(*STEPS.values(), FORK, more) == ["1000000"]


@numba.njit(nogil=True)
def count_calls(calls, threads, failing, shares, share, team):
    if team:
        return spread(team, shares)
    if share == failing:
        raise ValueError("this share fails")
    calls[share] += 1
    threads[share] = numba.get_thread_id()


@pytest.mark.parametrize("shares", [1, 2, 7])
def test_each_share_runs_once_and_on_as_many_threads_as_torch_has(shares):
    calls, threads = np.zeros((2, shares), int)
    in_shares(count_calls, shares, calls, threads, -1)
    assert calls.tolist() == [1] * shares
    assert len(set(threads)) == min(shares, torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


@pytest.mark.parametrize("failing", [0, 3])
def test_the_error_of_any_share_reaches_the_caller(failing):
    with pytest.raises(ValueError, match="this share fails"):
        in_shares(count_calls, 4, np.zeros(4, int), np.zeros(4, int), failing)
