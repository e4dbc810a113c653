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
    default_tagging(data)


def default_tagging(data):
    """No tagger with these features can do less than sum their rows of weights, and make a list for each sentence."""
    (X, y), (test, _) = tagged(data, "conll2003")
    tagger = Tagger().fit(X, y)
    model, text = tagger.model_, text_of(test)
    batch = model.problem.encode(text)
    path = model.decoder()(batch)
    stages = {
        "reading the lists": lambda: text_of(test),
        "features": lambda: model.problem.encode(text),
        "scoring and Viterbi": lambda: model.decoder()(batch),
        "making lists of tags": lambda: model.problem.outputs([path], text),
        "all": lambda: tagger.predict(test),
        "the least": lambda: (batch.inputs @ model.averaged, list(map(list, test))),
    }
    seconds = {name: timed(stage, least=1.0)[0] for name, stage in stages.items()}
    whole, least = seconds.pop("all"), seconds.pop("the least")
    rates = (f"{text.tokens / time / 1e6:.1f}M tokens/s" for time in (whole, least))
    row("`Tagger.predict` with defaults, CoNLL-2003", *rates, f"{least / whole:.0%}")
    print(
        "\nOf the time for its stages:",
        ", ".join(f"{name} {time / sum(seconds.values()):.0%}" for name, time in seconds.items()),
    )
