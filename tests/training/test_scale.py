"""Several processes, corpora on disk, and runs that are stopped."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
import torch
from helpers import LOOPBACK, SAMPLE, assert_same_state, data, fitted, python
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint

from vptorch import InputError, Tagger
from vptorch.data import formats
from vptorch.training import PerceptronModule


def test_ranks_stay_identical_and_equal_one_process():
    Path("validation").write_text("in O\nOslo B-LOC\n\nAda B-PER\n")  # fewer sentences than ranks
    python(Path(__file__).with_name("ranks.py"), SAMPLE / "train.txt", "validation", 3)
    for name in ("gradient", "perceptron"):
        states, figures, counted = zip(*(torch.load(f"{name}-3-{rank}.pt") for rank in range(3)), strict=True)
        weights = [
            state["_extra_state"]["learner"] if name == "perceptron" else state | {"_extra_state": 0}
            for state in states
        ]
        torch.testing.assert_close(weights[1:], weights[:-1], rtol=0, atol=0)
        assert figures[0] == figures[1] == figures[2]
        assert sorted(counted) == [0, 1, 2]
    alone = fitted(
        PerceptronModule(vote=True, dropout=0),
        data(train=SAMPLE / "train.txt", validation="validation", batch_size=89),
        max_epochs=3,
    )
    assert alone.figures == figures[0]
    torch.testing.assert_close(
        *({**state, "history": None} for state in (alone.learner.state_dict(), weights[0])), rtol=0, atol=0
    )


def test_command_line_on_two_devices(sample):
    report = python(
        "-m",
        "vptorch",
        "fit",
        "--data.dataset=sample",
        "--trainer.accelerator=cpu",
        "--trainer.devices=2",
        "--output=model",
    )
    assert report.count("tokens/s") == 1
    assert Tagger.load("model").score(*sample[2:]) > 0.75


def test_two_nodes(sample):
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = LOOPBACK | {"MASTER_PORT": str(free.getsockname()[1]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "vptorch", "fit", "--data.dataset=sample", "--trainer.accelerator=cpu"]
    command += ["--trainer.num_nodes=2", "--model.dropout=0", "--output=model"]
    nodes = [
        subprocess.Popen(command, env=env | {"NODE_RANK": rank}, stdout=subprocess.PIPE, text=True) for rank in "01"
    ]
    assert ["tokens/s" in node.communicate(timeout=200)[0] for node in nodes] == [True, False]
    alone = Tagger(dropout=0).fit(*sample[:2])
    assert Tagger.load("model").predict_kbest(sample[2], 1) == alone.predict_kbest(sample[2], 1)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(formats, "PAGE_TOKENS", 50)
    monkeypatch.setattr("vptorch.problems.tagging.splits.PIECE_TOKENS", 200)
    monkeypatch.setattr("vptorch.features.sketch.SKETCH_BITS", 12)  # so that features share counters
    monkeypatch.setattr("vptorch.data.formats.records.RECORDS_PER_PAGE", 7)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("options", [{}, {"min_count": 2}, {"table_size": 5000}])
def test_streaming_equals_training_in_memory(options, sample):
    """In order and one sentence at a time, the pieces' edges make no difference."""
    rows = datasets.Dataset.from_dict({"tokens": [[word for (word,) in row] for row in sample[0]], "tags": sample[1]})
    sources = [{}, {"stream": True}, {"stream": True, "train": rows.to_iterable_dataset()}]
    found = []
    for source in sources:
        module = fitted(
            PerceptronModule(dropout=0, **options), data(batch_size=1, shuffle=False, **source), max_epochs=2
        )
        module.save("model")
        found.append((module.problem.structure.shape, Tagger.load("model").predict_kbest(sample[2], 1, "last")))
    assert len(module.trainer.train_dataloader.corpus.sizes) > 2
    assert found[0] == found[1] == found[2]
    assert os.listdir() == ["model"]


@pytest.mark.usefixtures("small_pieces")
def test_streaming_resumes_exactly():
    fitted(datamodule=data(stream=True, batch_size=8), max_steps=5).trainer.save_checkpoint("stop.ckpt")
    runs = (
        fitted(datamodule=data(stream=True, batch_size=8), ckpt_path=path, max_epochs=2) for path in (None, "stop.ckpt")
    )
    assert_same_state(*runs)


def test_tables_that_cannot_fit_are_refused():
    tags = [f"t{number}" for number in range(30)]
    with pytest.raises(InputError, match=r"need 1,440\.0 GB.*table_size"):
        Tagger(table_size=2 * 10**9).fit([tags], [tags])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_a_checkpoint(number):
    class Interrupt(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 6:
                signal.raise_signal(number)

    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as stop:
        fitted(max_epochs=3, callbacks=[Interrupt(), ModelCheckpoint("checkpoints")])
    assert (stop.value.code, signal.getsignal(number)) == (128 + number, handler)
    assert torch.load("checkpoints/last.ckpt", weights_only=True)["global_step"] == 7
    assert_same_state(
        fitted(ckpt_path="last", max_epochs=3, callbacks=[ModelCheckpoint("checkpoints")]), fitted(max_epochs=3)
    )


def test_full_disk_leaves_the_last_checkpoint_whole(monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    trainer = fitted(max_steps=2).trainer
    trainer.save_checkpoint("stop.ckpt")
    before = Path("stop.ckpt").read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted(max_steps=3).trainer.save_checkpoint("stop.ckpt")
    assert (os.listdir(), Path("stop.ckpt").read_bytes()) == (["stop.ckpt"], before)
