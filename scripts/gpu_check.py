"""Run the CUDA tests and benchmarks on a card, and write the figures with its name. It needs no network.

For a quick check of a machine there is `vptorch doctor`.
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
from bench import cuda  # noqa: E402
from bench.timing import hardware  # noqa: E402


def tests():
    command = [sys.executable, "-m", "pytest", "-q", *sorted((ROOT / "tests" / "gpu").glob("test_cuda_*.py"))]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print("\n### Tests\n\n```", *result.stdout.splitlines()[-1 if result.returncode == 0 else -60 :], "```", sep="\n")
    return result.returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="a tagged file; by default a corpus is generated")
    parser.add_argument("--output", type=Path, default="gpu-figures.md")
    parser.add_argument("--tokens", type=int, default=10_000_000, help="of the large corpus")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    options.output.write_text(hardware() + "\n", "utf-8")
    parts = [] if options.skip_tests else [tests]
    parts += [
        cuda.peers,
        partial(cuda.viterbi, options.tokens * 2 // 5),
        partial(cuda.epochs, options.corpus),
        partial(cuda.large_corpus, options.tokens),
    ]
    failed = False
    for part in parts:
        with contextlib.redirect_stdout(io.StringIO()) as text:
            failed |= bool(part())
        with options.output.open("a", encoding="utf-8") as file:  # so that a time limit loses only the last part
            for stream in (file, sys.stdout):
                print(text.getvalue(), file=stream, flush=True)
    sys.exit(failed)
