"""One run of `vptorch compare`, in a process of its own: `python -m vptorch.cli.trial FOLDER FIT_OPTIONS`."""

import json
import sys
import time
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import psutil
import torch
from pytorch_lightning import Callback

from vptorch.cli import reporting_errors
from vptorch.cli.lightning import Command, train
from vptorch.data.text import Column, Text
from vptorch.data.writing import replace_file
from vptorch.errors import InputError
from vptorch.metrics.analysis import analyse
from vptorch.metrics.spans import counts_by_sentence
from vptorch.training.quiet import hushed

SPEED_TOKENS = 10_000


class Stopwatch(Callback):
    """Times training from its first step, without validation, and notes each validation score against that time."""

    def __init__(self) -> None:
        self.seconds = self.began = self.first_step = 0.0
        self.curve: list[tuple[float, float]] = []

    def _now(self) -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_train_start(self, *_: Any) -> None:
        self.began = self.first_step = self._now()

    def on_validation_start(self, *_: Any) -> None:
        self.seconds += self._now() - self.began

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        self.curve.append((self.seconds, next(iter(module.figures.values()))))
        self.began = self._now()

    def on_train_end(self, *_: Any) -> None:
        self.on_validation_start()


def tagging_speed(model: Any, text: Text) -> float:
    """Return the tokens a second on the first sentences, warm, and with no cached vectors."""
    offsets = text.offsets[: max(2, int(text.offsets.searchsorted(SPEED_TOKENS)) + 1)]
    columns = [Column.of(column.cells()[: int(offsets[-1])]) for column in text.columns]
    part = Text(columns, offsets) if columns else replace(text, tags=None)
    began = time.perf_counter()
    model.predict(part)
    return part.tokens / (time.perf_counter() - began)


def peak_memory() -> int:
    """Return the most bytes that this process has held."""
    try:
        import resource
    except ImportError:  # Windows, where psutil knows the peak
        memory = psutil.Process().memory_info()
        return getattr(memory, "peak_wset", memory.rss)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(folder: Path, arguments: list[str]) -> None:
    with hushed():
        command, watch = Command("fit", arguments), Stopwatch()
        data = command.datamodule
        split = "test" if data.examples("test") is not None else "validation"
        if not isinstance(text := data.required(split), Text) or text.tags is None:
            raise InputError("compare takes tagging data")
        began = time.perf_counter()
        module, _ = train(command, watch)
    if not command.trainer.is_global_zero:
        return
    module.save(folder / "model")
    model = module.model().to(command.trainer.strategy.root_device)
    predicted = model.predict(text, command.model.mode)
    tags, scheme = Column.of(chain(*predicted)), model.problem.schema.tagset.scheme
    result = {
        "split": split,
        "scores": analyse(text.tags, tags, text.offsets, scheme=scheme),
        "counts": counts_by_sentence(text.tags, tags, text.offsets, scheme).tolist(),
        "words": text.by_sentence(text.columns[0].cells() if text.columns else [""] * text.tokens),
        "gold": text.by_sentence(text.tags.cells()),
        "predicted": predicted,
        "curve": watch.curve,
        "setup_seconds": watch.first_step - began,
        "training_seconds": watch.seconds,
        "tokens_per_second": tagging_speed(model, text),
        "peak_bytes": peak_memory(),
        "model_bytes": sum(path.stat().st_size for path in (folder / "model").iterdir()),
        "device": str(model.device),
    }
    replace_file(folder / "run.json", json.dumps(result).encode())


if __name__ == "__main__":
    with reporting_errors():
        main(Path(sys.argv[1]), sys.argv[2:])
