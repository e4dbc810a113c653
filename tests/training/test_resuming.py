"""A run resumes only as itself, from the checkpoint that the user means."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import GRADES, QID, SAMPLE, X, data, fitted
from sklearn.datasets import dump_svmlight_file

from vptorch import InputError
from vptorch.training import GradientModule, PerceptronDataModule, PerceptronModule

TEXT = (SAMPLE / "train.txt").read_text()
LEARNERS = [(PerceptronModule, False), (PerceptronModule, True), (GradientModule, False)]
# With these, no edit below changes the vocabulary or the tag set.
TWICE = f"{TEXT.strip()}\n\n{TEXT.strip()}\n\n"
ENDINGS = {
    "original": "in O\nOslo B-LOC\n\nin O\nin O\n",
    "tag": "in O\nOslo B-PER\n\nin O\nin O\n",
    "token": "in O\nOslo B-LOC\n\nin O\nOslo O\n",
    "order": "in O\nin O\n\nin O\nOslo B-LOC\n",
    "break": "in O\nOslo B-LOC\nin O\n\nin O\n",
}


def corpus(ending="original", **options):
    Path("train.txt").write_text(TWICE + ENDINGS[ending])
    return data(train="train.txt", **options)


@pytest.mark.parametrize(("kind", "stream"), LEARNERS)
def test_any_change_to_the_run_is_refused(kind, stream):
    def resume(datamodule, **options):
        return fitted(kind(features=["word[0]"]), datamodule, "stop.ckpt", **{"max_epochs": 2} | options)

    fitted(kind(features=["word[0]"]), corpus(stream=stream), max_epochs=1).trainer.save_checkpoint("stop.ckpt")
    for ending in ("tag", "token", "order", "break"):
        for epochs in (1, 2):  # also where nothing is left to train
            with pytest.raises(InputError, match="its examples, their labels or their order differ"):
                resume(corpus(ending, stream=stream), max_epochs=epochs)
    changes = {"batch_size": 21, "shuffle": False}
    if kind is PerceptronModule:
        changes |= {"batches_per_step": 2, "stream": not stream}
    for name, value in changes.items():
        with pytest.raises(InputError, match=f"{name} is {value} here, but the run to resume had"):
            resume(corpus(**{"stream": stream, name: value}))
    changes = {"limit_train_batches": 1}
    if kind is GradientModule:
        changes |= {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5, "precision": "64-true"}
    for name, value in changes.items():
        with pytest.raises(InputError, match=f"{name} is {value!r} here"):
            resume(corpus(stream=stream), **{name: value})
    corpus()
    shutil.move("train.txt", "moved.txt")
    assert resume(data(train="moved.txt", stream=stream)).global_step == 20


@pytest.mark.parametrize("task", ["classification", "ranking"])
def test_changed_labels_of_vectors_are_refused(task):
    def vectors(labels):
        dump_svmlight_file(X, labels, "train.svm", query_id=QID)
        return PerceptronDataModule("train.svm", task=task)

    fitted(PerceptronModule(), vectors(GRADES), max_epochs=1).trainer.save_checkpoint("stop.ckpt")
    assert fitted(PerceptronModule(), vectors(GRADES), "stop.ckpt", max_epochs=2).current_epoch == 2
    with pytest.raises(InputError, match="other data"):
        fitted(PerceptronModule(), vectors(GRADES[::-1]), "stop.ckpt", max_epochs=2)


def test_a_new_trainer_may_go_on_with_another_batch_size():
    module = fitted(fitted(max_epochs=1), data(batch_size=50), max_epochs=1)
    assert (module.global_step, module.learner.examples) == (2, 180)


def test_the_other_learners_checkpoint_is_refused():
    fitted(max_steps=1).trainer.save_checkpoint("stop.ckpt")
    with pytest.raises(InputError, match="is the perceptron learner's, and this is the gradient learner"):
        fitted(GradientModule(), ckpt_path="stop.ckpt", max_epochs=1)


def test_a_truncated_checkpoint_is_named(run):
    options = ["--data.dataset=sample", "--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.dirpath=saved"]
    run("fit", *options, "--trainer.callbacks.save_last=true", "--trainer.max_epochs=1")
    whole = Path("saved/last.ckpt").read_bytes()
    for size in (0, 10, 5000, len(whole) - 10):
        Path("saved/last.ckpt").write_bytes(whole[:size])
        for path in ("last", "saved/last.ckpt"):
            message = run("fit", *options, "--ckpt_path", path, fails=True)
            assert "last.ckpt: it is damaged" in message
            assert "remove it and start anew" in message
    torch.save([1], "other.ckpt")
    assert "not a vptorch checkpoint" in run("fit", *options, "--ckpt_path=other.ckpt", fails=True)


def test_a_failed_checkpoint_is_named(run, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    message = run("fit", "--data.dataset=sample", "--trainer.logger=false", "--trainer.max_epochs=1", fails=True)
    assert message.startswith("vptorch: error: cannot write the checkpoint")
    assert all(part in message for part in (".ckpt: No space left", "--trainer.default_root_dir"))


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs a folder that not even root can write to")
def test_a_read_only_working_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir("/proc")
    options = ["--data.dataset=sample", "--trainer.max_epochs=1"]
    assert "--trainer.default_root_dir" in run("fit", *options, fails=True)
    run("fit", *options, "--data.stream=true", "--output", tmp_path / "model")
    assert len(list(tmp_path.glob("model/lightning_logs/*/checkpoints/*.ckpt"))) == 1
    assert "F1" in run("test", tmp_path / "model", "--data.dataset=sample")


def test_the_checkpoint_folders_of_a_callback_are_checked_first(run):
    Path("file").touch()
    options = ["--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.dirpath=file/saved"]
    assert "file is not a folder" in run("fit", "--data.dataset=sample", *options, fails=True)
