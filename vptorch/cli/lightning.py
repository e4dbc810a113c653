"""What `fit`, `validate` and `test` share: LightningCLI with this project's defaults."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vptorch.errors import InputError
from vptorch.tasks.folder import load_model
from vptorch.training import PerceptronDataModule, PerceptronModule
from vptorch.training.module import check_settings

SHIPPED = Path(__file__).parents[1]  # an installed package holds configs/ itself


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> Any:
        raise InputError(message)  # without pages of usage


class Command(LightningCLI):
    """Builds the trainer, module and data module from options and configs; the commands run them."""

    def __init__(self, name: str, description: str, arguments: list[str]) -> None:
        self.name, self.arguments = name, [_with_shipped_config(argument) for argument in arguments]
        super().__init__(
            PerceptronModule,
            PerceptronDataModule,
            save_config_kwargs={"overwrite": True},
            trainer_defaults={
                "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
                "devices": 1,
                "num_sanity_val_steps": 0,
                "log_every_n_steps": 1,
                "enable_model_summary": False,
                "enable_progress_bar": sys.stdout.isatty(),
            },
            seed_everything_default=False,
            parser_kwargs={"prog": f"vptorch {name}", "description": description},
            parser_class=Parser,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        if self.name != "fit":
            parser.add_argument("folder", nargs="?", metavar="MODEL", help="A model folder or a checkpoint.")
        parser.add_argument("--output", help="The model folder: fit writes it, validate and test read it.")
        parser.add_argument("--ckpt_path", help='A checkpoint to resume from or to score, or "last".')

    def instantiate_trainer(self, **options: Any) -> Trainer:
        try:
            return super().instantiate_trainer(**options)
        except (ValueError, MisconfigurationException) as error:
            raise InputError(f"trainer: {error}") from None

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """A saved model supplies the defaults, and a setting that contradicts it is an error."""
        self.config = parser.parse_args(self.arguments)
        source = (
            self.config.ckpt_path
            if self.name == "fit"
            else self.config.folder or self.config.ckpt_path or self.config.output
        )
        self.saved = None if source in (None, "last") else open_module(source)
        if self.saved is not None:
            task = self.saved.model().task
            defaults = {f"model.{name}": value for name, value in asdict(task.settings).items()}
            parser.set_defaults(defaults | {"data.task": task.name})
            self.config = parser.parse_args(self.arguments)
            check_settings(
                self.config.model.as_dict() | {"task": self.config.data.task},
                asdict(task.settings) | {"task": task.name},
            )


def open_module(source: str) -> PerceptronModule:
    """From a checkpoint or a model folder."""
    if not Path(source).is_file():
        if source.endswith(".ckpt"):
            raise InputError(f"there is no checkpoint at {source}")
        return PerceptronModule.from_model(load_model(source))
    try:
        return PerceptronModule.load_from_checkpoint(source, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many unrelated types
        cause = error if isinstance(error, InputError) else "it is damaged, or is not a vptorch checkpoint"
        raise InputError(f"cannot open the checkpoint {source}: {cause}") from None


def _with_shipped_config(argument: str) -> str:
    """`configs/NAME.yaml` means the installed copy where there is no such file."""
    option, equals, path = argument.rpartition("=")
    if path.startswith("configs/") and not Path(path).exists() and (SHIPPED / path).is_file():
        return f"{option}{equals}{SHIPPED / path}"
    return argument


def figures_line(split: str, figures: dict[str, float]) -> str:
    """Ranking figures are fractions by custom, and the others percentages."""
    names = {"f1": "F1", "map": "MAP", "mrr": "MRR", "ndcg": "NDCG@10"}
    cells = [
        f"{names.get(name, name)} {f'{value:.4f}' if 'map' in figures else f'{100 * value:.2f}'}"
        for name, value in figures.items()
    ]
    return f"{split:<12}{'   '.join(cells)}"
