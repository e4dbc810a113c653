"""The CUDA path's speed on a card."""

import statistics
import time
from functools import partial

import torch

import vptorch
from bench import generated
from bench.decoders import compare_decoders
from bench.timing import duration, heading, row, timed, training_alone
from vptorch.estimators.base import BATCHES_PER_STEP
from vptorch.ops.chain.viterbi import best_paths

SHAPES = [(1, 128, 17), (32, 128, 9), (32, 128, 17), (256, 128, 17), (32, 512, 17), (32, 128, 64), (8, 128, 400)]


def viterbi(tokens):
    heading("Viterbi in bulk, on sentences of 25 tokens", "call", "tokens", "time", "tokens/s")

    def measure(title, count, function):
        seconds = timed(function, least=0.05)[0]
        row(title, f"{count:,}", duration(seconds), f"{count / seconds / 1e6:,.0f}M")

    for tags, count in {9: tokens, 17: tokens, 64: tokens // 4, 400: tokens // 16}.items():
        emissions, transitions = (
            torch.randn(count // 25, 25, tags, device="cuda"),
            torch.randn(tags, tags, device="cuda"),
        )
        measure(f"`viterbi`, {tags} tags", count, partial(vptorch.viterbi, emissions, transitions))
    for tags, count in {17: tokens // 4, 45: tokens // 16}.items():
        emissions, transitions, ends = (
            torch.randn(shape, device="cuda") for shape in ((count, tags), (tags**2, tags), (2, tags**2))
        )
        offsets = torch.arange(0, count + 1, 25, device="cuda")
        measure(f"second order, {tags} tags", count, partial(best_paths, emissions, offsets, None, transitions, *ends))


def epochs(corpus):
    X, y = vptorch.read_conll(corpus) if corpus else zip(*generated.sentences(200_000), strict=True)
    count = sum(map(len, X))
    heading(f"An epoch of {count:,} tokens through Lightning", "settings", "CPU", "card", "tokens/s on the card")
    runs = {
        "defaults": {},
        "as `Tagger` runs it": {"batches_per_step": BATCHES_PER_STEP},
        "`cuda_graphs=False`": {"cuda_graphs": False},
        "`vote=True`": {"vote": True},
        "`order=2`": {"order": 2},
    }
    for title, options in runs.items():
        on_cpu = "" if "cuda_graphs" in options else duration(training_alone(X, y, "cpu", **options) / 10)
        seconds = statistics.median(training_alone(X, y, "cuda", **options) for _ in range(3)) / 10
        row(title, on_cpu, duration(seconds), f"{count / seconds / 1e6:.1f}M")

    heading("`Tagger`, from Python lists", "device", "fit", "predict", "weights equal the CPU's")
    for name in ("cpu", "cuda"):
        seconds, tagger = timed(partial(vptorch.Tagger(device=name).fit, X, y), warm=False)
        if name == "cpu":
            expected = tagger.model_.averaged
        equal = torch.equal(tagger.model_.averaged.cpu(), expected)
        row(name, duration(seconds), duration(timed(partial(tagger.predict, X))[0]), "yes" if equal else "NO")


def large_corpus(tokens):
    X, y = zip(*generated.sentences(tokens), strict=True)
    heading(f"Ten epochs of {tokens:,} generated tokens", "settings", "training", "tokens/s", "with the features")
    for title, options in {"defaults": {}, "as `Tagger` runs it": {"batches_per_step": BATCHES_PER_STEP}}.items():
        began = time.perf_counter()
        seconds = training_alone(X, y, "cuda", **options)
        row(title, duration(seconds), f"{10 * tokens / seconds / 1e6:.0f}M", duration(time.perf_counter() - began))


def peers():
    compare_decoders("cuda", SHAPES)
