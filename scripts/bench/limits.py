"""How close Viterbi and scoring come to what the machine can do."""

import numba
import numpy as np
import torch

from bench.corpora import tagged
from bench.timing import heading, row, timed
from vptorch import Tagger
from vptorch.data.sentences import text_of
from vptorch.jit import lanes as v
from vptorch.ops.chain.viterbi import best_paths


@numba.njit(parallel=True)
def _max_plus(values, rounds):
    """Independent additions and maxima on values in registers and the first-level cache."""
    for thread in numba.prange(len(values)):
        own = values[thread]
        a = b = c = d = v.load(own, 0)
        for turn in range(rounds):
            step, place = v.repeat(own[turn & 15]), turn & 64
            a, b = v.maximum(a, v.add(step, v.load(own, place))), v.maximum(b, v.add(step, v.load(own, place + 16)))
            c, d = (
                v.maximum(c, v.add(step, v.load(own, place + 32))),
                v.maximum(d, v.add(step, v.load(own, place + 48))),
            )
        v.store(own, 0, v.add(v.add(a, b), v.add(c, d)))


def limits(data):
    heading("The machine's limits, on all cores", "work", "measured", "limit", "share")
    values, rounds = np.zeros((torch.get_num_threads(), 128), np.float32), 20_000_000
    peak = len(values) * rounds * 64 / timed(lambda: _max_plus(values, rounds))[0]
    for tags in (17, 45, 400):
        emissions, transitions = torch.randn(4096 * 25, tags), torch.randn(tags, tags)
        inputs = emissions, torch.arange(4097) * 25, None, transitions, transitions[0], transitions[1]
        rate = emissions.numel() * tags / timed(lambda inputs=inputs: best_paths(*inputs))[0]
        row(
            f"Viterbi, {tags} tags, random scores",
            f"{rate / 1e9:.0f}G transitions/s",
            f"{peak / 1e9:.0f}G add-and-max/s",
            f"{rate / peak:.0%}",
        )
    (X, y), _ = tagged(data, "conll2000")
    model = Tagger("sha-pereira").fit(X, y).model_
    inputs, table = model.problem.encode(text_of(X)).inputs, model.averaged
    rate = inputs.ids.numel() * table[0].nbytes / timed(lambda: inputs @ table, 9)[0]
    bandwidth = table.nbytes / timed(table.sum, 9)[0]
    row(
        "scoring CoNLL-2000",
        f"{rate / 1e9:.0f} GB/s of rows",
        f"{bandwidth / 1e9:.0f} GB/s, reading the table in order",
        f"{rate / bandwidth:.0%}",
    )
