"""Timing and table rows."""

import gc
import os
import platform
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch
from pytorch_lightning import Callback

from vptorch.data.sentences import text_of
from vptorch.training import PerceptronModule, TaggingDataModule
from vptorch.training.quiet import fit_quietly


def timed(function, repeats=3, warm=True, least=0.0):
    """The median seconds of `function`, with the garbage collector off, and its last result.

    It is called at least `repeats` times, and until `least` seconds have passed.
    """

    def now():
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    result, times = function() if warm else None, []
    gc.disable()
    while len(times) < repeats or sum(times) < least:
        result, began = None, now()
        result = function()
        times.append(now() - began)
    gc.enable()
    return statistics.median(times), result


def process(*arguments, **options):
    """Wall seconds and peak megabytes of a Python process."""
    # A small launcher, because a child's peak starts at the size of its parent.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    began = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-S", "-c", launcher, sys.executable, *map(str, arguments)], **options
    )
    return time.perf_counter() - began, int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def duration(seconds):
    scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms")) if seconds * pair[0] >= 0.9995), (1e6, "µs"))
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999.5 else f"{seconds * scale:,.0f} {unit}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def ratio(work, ours, theirs, note=""):
    row(work, duration(ours), duration(theirs), f"{theirs / ours:.1f}×", note)


def hardware():
    name = platform.processor()
    with suppress(OSError, StopIteration):
        name = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line).split(
            ": "
        )[1]
    card = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{name}, {os.cpu_count()} cores{card}; Python {platform.python_version()}, torch {torch.__version__}"


def training_alone(X, y, device="cpu", **options):
    """Seconds from the first step to the averaged weights, through Lightning."""

    class Watch(Callback):
        def on_train_start(self, trainer, module):
            self.began = time.perf_counter()

    batch_size, epochs = options.pop("batch_size", None), options.pop("epochs", 10)
    batches = {"batch_size": batch_size, "batches_per_step": options.pop("batches_per_step", None)}
    module, watch = PerceptronModule(**options), Watch()
    data = TaggingDataModule.from_examples(text_of(X, y), **batches)

    def train():
        fit_quietly(module, data, epochs, torch.device(device), watch)
        module.model().averaged[:1].cpu()
        return time.perf_counter() - watch.began

    return timed(train, 1, warm=False)[1]
