"""`vptorch fit`: train, save and report."""

import time

from pytorch_lightning.callbacks import ModelCheckpoint

from vptorch.cli.lightning import Command, figures_line, open_module
from vptorch.errors import InputError
from vptorch.tasks.folder import check_writable
from vptorch.training.quiet import hushed

EPOCHS = 10
DESCRIPTION = "Train a model. Example: vptorch fit --data.train train.txt --data.validation dev.txt --output my-model"


class Fit(Command):
    def before_instantiate_classes(self) -> None:
        trainer = self.config.trainer
        if trainer.max_epochs is None and trainer.max_time is None and trainer.max_steps == -1:
            trainer.max_epochs = EPOCHS
        if self.config.output:
            check_writable(self.config.output)
        if self.saved is not None and self.saved.learner is None:
            raise InputError(f"{self.config.ckpt_path} is a model folder; resuming needs a checkpoint")


def main(arguments: list[str]) -> None:
    with hushed():
        command = Fit("fit", DESCRIPTION, arguments)
        module, data, trainer, output = command.model, command.datamodule, command.trainer, command.config.output
        data.required("train")
        splits = {split: data.examples(split) for split in ("validation", "test")}  # a bad file stops the run early
        began = time.perf_counter()
        trainer.fit(module, datamodule=data, ckpt_path=command.config.ckpt_path, weights_only=True)
        seconds, items = time.perf_counter() - began, module.items_seen
        notes = []
        best = trainer.checkpoint_callback
        if isinstance(best, ModelCheckpoint) and best.monitor and best.best_model_path:
            module = open_module(best.best_model_path)
            notes.append(f"{'weights':<12}the best by {best.monitor}, from {best.best_model_path}")
        if output:
            module.save(output)

    model = module.model()
    held_out = {split: examples for split, examples in splits.items() if examples is not None}
    for split, examples in (held_out or {"train": data.required("train")}).items():
        print(figures_line(split, model.evaluate(examples, module.mode)))
    print(f"{'time':<12}{seconds:.2f} s for {items:,} {model.task.unit}: {items / seconds:,.0f} {model.task.unit}/s")
    print(*notes, f"{'model':<12}{output or 'not saved: give --output FOLDER'}", sep="\n")
