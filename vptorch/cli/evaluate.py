"""Scoring a saved model, for `vptorch validate` and `vptorch test`."""

from vptorch.cli.lightning import Command, figures_line
from vptorch.errors import InputError
from vptorch.training.quiet import hushed


def evaluate(name: str, split: str, arguments: list[str]) -> None:
    with hushed():
        command = Command(name, f"Score a model. Example: vptorch {name} my-model --data.{split} FILE", arguments)
        if (module := command.saved) is None:
            raise InputError(f"name the model: vptorch {name} MODEL, or --ckpt_path CHECKPOINT")
        module.mode, module.max_voters, data = command.model.mode, command.model.max_voters, command.datamodule
        data.follow(getattr(module.model().task, "layout", None))
        data.required(split)
        [figures] = getattr(command.trainer, name)(module, datamodule=data, verbose=False)
    print(figures_line(split, {key.partition("_")[2]: value for key, value in figures.items()}))
