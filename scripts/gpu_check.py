"""Test and time the CUDA path, and write the figures with the card's name. It needs no data sets and no network.

With `--device cpu` and a small `--tokens` it runs anywhere, which checks the script itself.
"""

import argparse
import contextlib
import io
import subprocess
import sys
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))  # so that it runs from a checkout that is not installed

import torch  # noqa: E402
from bench import generated  # noqa: E402
from bench.decoders import compare_decoders  # noqa: E402
from bench.timing import duration, hardware, heading, row, timed, training_alone  # noqa: E402

import vptorch  # noqa: E402
from vptorch.ops.viterbi import best_paths  # noqa: E402

SHAPES = [(1, 128, 17), (32, 128, 9), (32, 128, 17), (256, 128, 17), (32, 128, 64), (8, 128, 400)]


def tests():
    files = [str(ROOT / "tests" / name) for name in ("test_devices.py", "test_triton.py")]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", "not compile", *files], cwd=ROOT, capture_output=True, text=True
    )
    print("\n### Tests\n\n```", *result.stdout.splitlines()[-1 if result.returncode == 0 else -60 :], "```", sep="\n")
    return result.returncode


def kernels(device, tokens):
    heading("The Viterbi kernel", "lattice", "tokens", "time", "tokens/s")
    even, uneven = (
        torch.full((tokens // 25,), 25),
        (torch.rand(tokens // 25) ** -0.9 * 4).long().clamp(max=tokens // 40),
    )
    cases = [
        (9, 1, even),
        (17, 1, even),
        (17, 1, uneven),
        (400, 1, even[: len(even) // 16]),
        (45, 2, even[: len(even) // 16]),
    ]
    for tags, order, lengths in cases:
        offsets, states = torch.cat([lengths[:1] * 0, lengths.cumsum(0)]).to(device), tags**order
        emissions, transitions, ends = (
            torch.randn(shape, device=device) for shape in ((int(offsets[-1]), tags), (states, tags), (2, states))
        )
        seconds = timed(partial(best_paths, emissions, offsets, None, transitions, *ends))[0]
        title = f"{tags} tags, order {order}" + ", uneven lengths" * (lengths is uneven)
        row(title, f"{len(emissions):,}", duration(seconds), f"{len(emissions) / seconds:,.0f}")


def training(device, corpus, tokens):
    heading("Training through Lightning", "corpus", "device", "an epoch", "tokens/s", "held-out F1")
    X, y = vptorch.read_conll(corpus) if corpus else zip(*generated.sentences(min(tokens, 225_000)), strict=True)
    cut = len(X) * 9 // 10
    large = tuple(zip(*generated.sentences(tokens), strict=True))
    runs = [((X[:cut], y[:cut]), name, {}) for name in dict.fromkeys(["cpu", device])]
    runs += [(runs[0][0], device, {"cuda_graphs": False}), (large, device, {}), (large, device, {"batch_size": 16_384})]
    for train, name, options in runs:
        count, epochs = sum(map(len, train[0])), 3 if train is large else 30
        seconds = (
            min(training_alone(*train, name, epochs=epochs, **options) for _ in range(1 if train is large else 2))
            / epochs
        )
        scored = (
            ""
            if options or train is large
            else f"{100 * vptorch.Tagger(device=name).fit(*train).score(X[cut:], y[cut:]):.2f}"
        )
        row(f"{count:,} tokens {options or ''}", name, duration(seconds), f"{count / seconds:,.0f}", scored)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="a tagged file; by default a corpus is generated")
    parser.add_argument("--output", type=Path, default="gpu-figures.md")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tokens", type=int, default=10_000_000, help="of the large corpus")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    options.output.write_text(hardware() + "\n", "utf-8")
    parts = [
        tests,
        partial(kernels, options.device, options.tokens * 2 // 5),
        partial(training, options.device, options.corpus, options.tokens),
    ]
    failed = False
    for part in (*parts, partial(compare_decoders, options.device, SHAPES)):
        with contextlib.redirect_stdout(io.StringIO()) as text:
            failed |= bool(part())
        with options.output.open("a", encoding="utf-8") as file:  # so that a time limit loses only the last part
            for stream in (file, sys.stdout):
                print(text.getvalue(), file=stream, flush=True)
    sys.exit(failed)
