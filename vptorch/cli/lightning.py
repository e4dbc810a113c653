"""What `fit`, `validate`, `test` and `calibrate` share: LightningCLI with this project's defaults."""

import inspect
import os
import re
import sys
import time
import warnings
from argparse import SUPPRESS, ArgumentParser
from contextlib import suppress
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
import yaml
from lightning_fabric.plugins.environments import ClusterEnvironment, LightningEnvironment
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI, SaveConfigCallback
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vptorch.cli.common import add_analysis_options, allow_local_imports, config_path, printable
from vptorch.cli.parsing import CLASS_OPTIONS, Parser, opening_checkpoint, saved_options
from vptorch.data.writing import obstacle
from vptorch.errors import InputError, check_choice
from vptorch.problems.entities.problem import recognizer_of
from vptorch.problems.registry import DEFAULT_TASK, problems_of
from vptorch.problems.saving import load_model
from vptorch.problems.settings import check_same
from vptorch.storage.folder import check_writable
from vptorch.training import GradientModule, PerceptronDataModule, PerceptronModule
from vptorch.training.checkpoints import OccasionalCheckpoint, newest_checkpoint
from vptorch.training.internals import add_callback, open_logs

EPOCHS = 10
LOGS = "lightning_logs"  # where Lightning's default logger writes, in the working folder
LEARNERS: dict[str, Any] = {"perceptron": PerceptronModule, "gradient": GradientModule}
OPTIMIZATION = ("optimizer", "lr_scheduler")


class SaveConfig(SaveConfigCallback):
    """Saves `config.yaml` beside the logs, if there are any, and never over a file that is there."""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        taken = Path(trainer.log_dir or ".", self.config_filename).exists()
        if trainer.strategy.broadcast(bool(trainer.loggers) and not taken):
            super().setup(trainer, module, stage)


class DataSummary(Callback):
    """Prints how the training data was read."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.is_global_zero:
            examples = trainer.datamodule.training_examples(module.device)
            for title, line in module.problem.summary(examples).items():
                print(f"{title:<12}{printable(line)}", flush=True)


class Command(LightningCLI):
    """Builds the trainer, module and data module from options and configs; the commands run them."""

    def __init__(self, name: str, arguments: list[str]) -> None:
        self.name = name
        self.arguments = [
            equals.join([option, config_path(path)]) for option, equals, path in (x.rpartition("=") for x in arguments)
        ]
        self.learner, self.source = self._look_ahead()
        self.saved_options = {} if self.source is None else saved_options(self.source)
        self.learner = self.saved_options.get("learner", self.learner)
        if self.learner != "gradient" and (refused := self.given.intersection(OPTIMIZATION)):
            raise InputError(
                f"--{max(refused)} is for --learner gradient; the perceptron's updates follow --model.rule"
            )
        super().__init__(
            LEARNERS[self.learner],
            PerceptronDataModule,
            save_config_callback=SaveConfig,
            trainer_defaults={
                "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
                "devices": 1,
                "num_sanity_val_steps": 0,
                "log_every_n_steps": 1,
                "enable_model_summary": False,
                "enable_progress_bar": sys.stdout.isatty(),
            }
            | ({} if name == "fit" else {"logger": False}),
            seed_everything_default=False,
            parser_kwargs={"prog": f"vptorch {name}"},
            parser_class=Parser,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def _look_ahead(self) -> tuple[str, str | None]:
        """Return the learner, and any checkpoint or model folder that is named. They decide the other options."""
        parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("-c", "--config", action="append", default=[], nargs="?")
        for option in ("learner", "ckpt_path", "output"):
            parser.add_argument(f"--{option}", nargs="?")
        given, found = vars(parser.parse_known_args(self.arguments)[0]), dict[str, Any]()
        for path in given.pop("config"):
            # The real parser reports these.
            with suppress(OSError, ValueError, TypeError, AttributeError, yaml.YAMLError):
                found |= yaml.safe_load(path if path.startswith("{") else Path(path).read_bytes())
        found |= {name: value for name, value in given.items() if value}
        check_choice("learner", learner := found.get("learner", "perceptron"), LEARNERS)
        self.given = {name for name, value in found.items() if value is not None}
        self.given |= {re.split("[.=]", option[2:])[0] for option in self.arguments if option.startswith("--")}
        if CLASS_OPTIONS.search(f"{found} {self.arguments}"):
            allow_local_imports()
        source = found.get("ckpt_path")
        if self.name != "fit":
            named = self.arguments and not self.arguments[0].startswith("-")
            source = self.arguments.pop(0) if named else source or found.get("output")
        if source is None or (source == "last" and self.name == "fit"):
            return learner, None
        return learner, str(source)

    @cached_property
    def saved(self) -> Any:
        """The module of the checkpoint or model folder that the command names, if any."""
        return None if self.source is None else self.open_module(self.source)

    def required_module(self) -> Any:
        """Return `saved` with the options for prediction, and have the data module read for it."""
        if (module := self.saved) is None:
            raise InputError(f"name the model first: vptorch {self.name} MODEL, or give --ckpt_path CHECKPOINT")
        if self.name != "calibrate" and module.problem.task == "tagging" and self.datamodule.shown_task == "entities":
            module = PerceptronModule.from_model(recognizer_of(module.model()))
        module.mode, module.max_voters, module.backend = self.model.mode, self.model.max_voters, self.model.backend
        module.direct(self.datamodule)
        return module

    def open_module(self, source: str) -> Any:
        """Return the module in a checkpoint or a model folder, with whatever code the command's options give."""
        kind, code = LEARNERS[self.learner], self.model.code
        if not Path(source).is_file():
            return kind.from_model(load_model(source, **code))
        with opening_checkpoint(source):
            return kind.load_from_checkpoint(source, map_location="cpu", weights_only=True, **code)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--learner", default="perceptron", help='Or "gradient", for a neural tagger or a linear CRF.'
        )
        parser.add_argument("--output", help="The model folder: fit writes it, validate and test read it.")
        parser.add_argument("--ckpt_path", help='A checkpoint to resume from or to score; fit also takes "last".')
        parser.add_argument("--prune", type=float | None, help="Save only averaged weights of at least this size.")
        parser.add_argument("--max_bytes", type=int | None, help="Leave out the smallest weights until the model fits.")
        parser.add_optimizer_args((torch.optim.Optimizer,))
        parser.add_lr_scheduler_args()
        listed = set(inspect.signature(LEARNERS[self.learner]).parameters)
        for kind in problems_of(self.learner).values():
            for field in fields(kind.settings_class):
                if field.name not in listed:
                    parser.add_argument(f"--model.{field.name}", type=field.type, default=field.default)
                    listed.add(field.name)
        if self.name in ("fit", "calibrate"):
            parser.add_argument("--precision", type=float | None, help="Drop doubtful spans, to reach this precision.")
        else:
            if not any(option.startswith("--precision") for option in self.arguments):
                parser.add_argument("--precision", type=float | None, help=SUPPRESS)  # a fit's config.yaml has it
            add_analysis_options(parser)
            parser.add_argument("--reliability", action="store_true", help="Add how often each probability is right.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """A saved model supplies the defaults, and a setting that contradicts it is an error."""
        parser.set_defaults(self.saved_options)
        self.config = parser.parse_args(self.arguments)
        for name, unset in {"model.seed": None, "data.task": DEFAULT_TASK}.items():  # as a run's config.yaml has them
            if name in self.saved_options and self.config[name] == unset:
                self.config[name] = self.saved_options[name]
        check_same({name: self.config[name] for name in self.saved_options}, self.saved_options)

    def before_instantiate_classes(self) -> None:
        trainer = self.config.trainer
        if trainer.max_epochs is None and trainer.max_time is None and trainer.max_steps == -1:
            trainer.max_epochs = EPOCHS
        if trainer.num_nodes > 1 and trainer.strategy == "auto":  # with a device a node, Lightning would train alone
            trainer.strategy = "ddp"
        if self.name == "fit" and self.config.output:
            check_writable(self.config.output)
            if trainer.default_root_dir is None and obstacle(LOGS):
                trainer.default_root_dir = self.config.output
        if self.name == "fit" and self.source is not None and not Path(self.source).is_file():
            raise InputError(
                f"{self.config.ckpt_path} is a model folder, not a checkpoint; give it as --model.warm_start"
            )

    def after_instantiate_classes(self) -> None:
        """Hand `--optimizer` and `--lr_scheduler` to the module, which has no parameters until it has read the data."""
        for name in OPTIMIZATION:
            if not (given := self.config_init.get(name)):
                continue
            if getattr(self.model.optimization, name) is not None:
                raise InputError(f"--{name} and --model.{name} are the same option: give one of them")
            given = given.as_dict()
            arguments = given.get("init_args", {}) | given.get("dict_kwargs", {})
            setattr(self.model.optimization, name, partial(resolve_name(given["class_path"]), **arguments))

    def instantiate_trainer(self, **options: Any) -> Trainer:
        given = self.config_init.trainer
        callbacks, plugins = _listed(given.callbacks), _listed(given.plugins)
        if given.enable_checkpointing is not False and not any(isinstance(one, Checkpoint) for one in callbacks):
            options["callbacks"] = [*callbacks, OccasionalCheckpoint(save_on_train_epoch_end=True)]
        if _ignores_cluster(given) and not any(isinstance(one, ClusterEnvironment) for one in plugins):
            options["plugins"] = [*plugins, LightningEnvironment()]
        try:
            trainer = super().instantiate_trainer(**options)
            if cluster := getattr(trainer.strategy, "cluster_environment", None):
                cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
        except (ValueError, RuntimeError, MisconfigurationException) as error:
            raise InputError(f"trainer: {error}") from None
        except KeyError as error:
            raise InputError(f"trainer: the cluster job lacks the variable {error}. Was it started by srun?") from None
        return trainer


def _ignores_cluster(trainer: Any) -> bool:
    """Return whether a run on one node starts its own processes, since it needs others than the cluster job's."""
    if trainer.num_nodes > 1:
        return False
    one_device = trainer.devices in (1, "1") or (isinstance(trainer.devices, list) and len(trainer.devices) == 1)
    one_task = os.environ.get("SLURM_NTASKS") == "1"
    return one_device != one_task


def _listed(values: Any) -> list[Any]:
    if isinstance(values, list):
        return values
    return [] if values is None else [values]


def _check_log_folders(trainer: Trainer) -> None:
    """Refuse now what would stop the run at its first checkpoint."""
    logs = [Path(logger.save_dir, str(logger.name)) for logger in trainer.loggers if logger.save_dir]
    usual = logs[0] if logs else Path(trainer.default_root_dir, "checkpoints")
    for folder in [*logs, *(getattr(saver, "dirpath", None) or usual for saver in trainer.checkpoint_callbacks)]:
        if ":/" not in str(folder)[2:] and (path := obstacle(folder)):  # a URL is left to its file system
            raise InputError(
                f"cannot write logs and checkpoints in {folder}: {path} is not a folder that can be written to. Choose "
                "another (--trainer.default_root_dir, or the callback's dirpath), or set --trainer.logger false "
                "--trainer.enable_checkpointing false"
            )


def _checkpoint_to_resume(command: Command) -> str | None:
    path, trainer = command.config.ckpt_path, command.trainer
    if path != "last":
        return path
    warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # `hushed` resets it
    if getattr(trainer.checkpoint_callback, "dirpath", None) or "://" in trainer.default_root_dir:
        return path  # Lightning looks there itself
    newest = newest_checkpoint(trainer)
    if trainer.is_global_zero:
        print(f"Resuming from {newest}" if newest else "There is no checkpoint yet: starting anew", file=sys.stderr)
    if newest is None:
        return None
    for saver in trainer.checkpoint_callbacks:
        if isinstance(saver, ModelCheckpoint):  # in another folder, it would forget its best score so far
            saver.dirpath = saver.dirpath or str(newest.parent)
    return str(newest)


def train(command: Command, callback: Callback) -> tuple[Any, float]:
    """Fit a command's module. Returns the module to keep, and the seconds.

    That is the best checkpoint's if one is monitored, and else holds the best weights under `EarlyStopping`.
    """
    module, data = command.model, command.datamodule
    trainer: Any = command.trainer
    data.trainer = trainer
    _check_log_folders(trainer)
    add_callback(trainer, callback)
    (command.saved or module).direct(data)
    data.required("train")
    for split in ("validation", "test"):  # a bad file stops the run before it starts
        data.examples(split)
    if trainer.world_size > 1:
        open_logs(trainer)
    began = time.perf_counter()
    try:
        trainer.fit(module, datamodule=data, ckpt_path=_checkpoint_to_resume(command), weights_only=True)
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping conditioned on"):
            raise
        raise InputError(f"trainer: {error}") from None
    seconds, best = time.perf_counter() - began, trainer.checkpoint_callback
    if best is not None and best.monitor and best.best_model_path and trainer.is_global_zero:
        module = command.open_module(best.best_model_path)
    return module, seconds
