"""What can be known of the CUDA path without a card. The tests' simulated card and stub driver do the counting."""

import json
import subprocess
import sys
from pathlib import Path

from bench.timing import heading, row

TESTS = Path(__file__).parents[2] / "tests" / "gpu"


def lines_of(script, *arguments):
    output = subprocess.check_output([sys.executable, TESTS / script, *arguments], text=True)
    return list(map(json.loads, output.splitlines()))


def counts(data):
    corpus = data / "conll2003" / "eng.train"
    [words], [columns] = lines_of("step_cost.py", corpus, "0"), lines_of("step_cost.py", corpus)
    heading("A step in the second epoch of CoNLL-2003, counted", "", "words alone", "with POS and chunk tags")
    for name in words:
        row(name, f"{words[name]:,}", f"{columns[name]:,}")

    heading(
        "The kernels for sm_90, in float32", "kernel", "tags", "warps", "registers", "spilled bytes", "shared bytes"
    )
    largest = {}
    for kernel in lines_of("compile_kernels.py", "90:17:1:float32", "90:400:1:float32"):
        key, figures = (kernel["kernel"], kernel["case"].split(":")[1]), list(kernel.values())[2:]
        largest[key] = list(map(max, figures, largest.get(key, figures)))
    for (name, tags), figures in largest.items():
        if tags == "17" or figures != largest.get((name, "17")):
            row(f"`{name}`", tags, *figures)
