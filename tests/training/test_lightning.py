import csv
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import SAMPLE, assert_same_state, data, fitted, trainer
from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

import vptorch
from vptorch.training import PerceptronModule, TaggingDataModule


def test_module_and_estimator_train_alike(sample):
    tagger = vptorch.Tagger(epochs=2, batch_size=20).fit(*sample[:2])
    fitted(max_epochs=2).save("model")
    assert vptorch.Tagger.load("model").predict_kbest(sample[2], 2) == tagger.predict_kbest(sample[2], 2)


@pytest.mark.parametrize("mode", ["averaged", "voted", "last"])
def test_validation_mode(mode, sample):
    module = fitted(PerceptronModule(vote=True, mode=mode), max_steps=3)
    assert (module.global_step, module.learner.examples) == (3, 60)
    module.save("model")
    [figures] = trainer().test(module, data(), verbose=False)
    assert figures["test_f1"] == pytest.approx(vptorch.Tagger.load("model").score(*sample[2:], mode))


def test_callbacks_logger_and_progress_bar(capsys):
    best = ModelCheckpoint("checkpoints", monitor="val_f1", mode="max")
    callbacks = [best, EarlyStopping("val_f1", mode="max", patience=2)]
    module = fitted(max_epochs=99, callbacks=callbacks, logger=CSVLogger("logs"), enable_progress_bar=True)
    assert 2 < module.current_epoch < 99
    assert "val_f1" in capsys.readouterr().out
    rows = list(csv.DictReader(next(Path("logs").rglob("metrics.csv")).read_text().splitlines()))
    errors = [float(row["train_error"]) for row in rows if row["train_error"]]
    assert errors[-1] < errors[0]
    restored = PerceptronModule.load_from_checkpoint(best.best_model_path, weights_only=True)
    [figures] = trainer().validate(restored, data(), verbose=False)
    assert figures["val_f1"] == pytest.approx(max(float(row["val_f1"]) for row in rows if row["val_f1"]))


@pytest.mark.parametrize(
    ("saving", "options"),
    [
        ({}, {}),
        ({}, {"limit_val_batches": 0}),
        ({"every_n_train_steps": 1}, {"limit_val_batches": 0}),
        ({"every_n_train_steps": 1}, {}),
        ({"save_on_train_epoch_end": False}, {}),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}),
    ],
)
def test_resuming_from_any_checkpoint_is_exact(saving, options):
    saver = ModelCheckpoint("checkpoints", save_top_k=-1, **saving)
    whole = fitted(max_epochs=3, callbacks=[saver], **options)
    for path in Path("checkpoints").iterdir():
        assert_same_state(fitted(PerceptronModule(), data(), path, max_epochs=3, **options), whole)


@pytest.mark.parametrize("every", [1, 2, 5])
@pytest.mark.parametrize("options", [{}, {"limit_val_batches": 0}, {"val_check_interval": 2}])
def test_resuming_again_and_again_is_exact(every, options):
    class Crash(Callback):
        steps = 0

        def on_train_batch_start(self, *_):
            self.steps += 1
            if self.steps > every:
                raise MemoryError

    for _ in range(30):
        with suppress(MemoryError):
            saver = ModelCheckpoint("checkpoints", save_last=True, every_n_train_steps=every)
            resumed = fitted(ckpt_path="last", max_epochs=4, callbacks=[Crash(), saver], **options)
            break
    assert_same_state(resumed, fitted(max_epochs=4))


@pytest.mark.parametrize("steps", [3, 5, 7])
def test_resuming_after_max_steps_is_exact(steps):
    fitted(max_steps=steps).trainer.save_checkpoint("stop.ckpt")
    assert_same_state(fitted(ckpt_path="stop.ckpt", max_epochs=3), fitted(max_epochs=3))


def test_resuming_refuses_other_settings_and_data():
    fitted(max_steps=2).trainer.save_checkpoint("stop.ckpt")
    with pytest.raises(ValueError, match="order is 2 here, but the model was trained with 1"):
        fitted(PerceptronModule(order=2), ckpt_path="stop.ckpt", max_epochs=2)
    with pytest.raises(ValueError, match="other data"):
        fitted(datamodule=data(train=SAMPLE / "test.txt"), ckpt_path="stop.ckpt", max_epochs=2)


@pytest.mark.parametrize("precision", ["bf16-true", "bf16-mixed", "16-true"])
def test_low_precision_is_refused(precision):
    with pytest.raises(ValueError, match="Use precision 32"):
        fitted(max_epochs=1, precision=precision)


def test_seed_everything_sets_the_seed():
    seed_everything(5)
    assert (PerceptronModule().options["seed"], PerceptronModule(seed=1).options["seed"]) == (5, 1)


def test_the_module_learns_the_batches_that_its_loader_yields():
    class FirstHalves(TaggingDataModule):
        def on_after_batch_transfer(self, step, dataloader_idx):
            step.batches = [batch._replace(examples=batch.examples[:10]) for batch in step.batches]
            return step

    module = fitted(datamodule=FirstHalves(SAMPLE / "train.txt", batch_size=20), max_steps=3)
    assert module.learner.examples == 30
