"""`vptorch fit`: train, save and report."""

import warnings
from typing import Any

from vptorch.cli.common import answer_help, figures_line
from vptorch.errors import DataWarning, InputError

CALIBRATION_BYTES = 400  # the most that one adds to a model folder
HELP = """usage: vptorch fit [--config FILE] [options] --output FOLDER

Train a model, save it, and report its scores. Any option can also stand in a YAML config.

  --data.train FILE          tagged tokens, or an annotation export; also --data.validation and --data.test
  --data.dataset ID|FOLDER   a Hugging Face data set, in place of files
  --data.label COLUMN        by index or name; the last by default
  --data.inputs '[A,B]'      the input columns; those left of the label by default
  --data.tag_names NAMES     for integer tags: their names from 0 up, such as O,B-PER,I-PER, or plain
  --data.encoding NAME       utf-8 by default
  --data.task TASK           tagging or entities, as the data shows; classification or ranking
  --data.raw FILE            running text for a stronger tagger to label; name it with --data.teacher MODEL
  --model.features SPEC      auto, sha-pereira, ratnaparkhi, mentions, a list of these and templates, or a CRF++ file
  --model.word_vectors NAME  add the clusters of a Hugging Face encoder, or of a word2vec, GloVe or fastText file
  --model.loss crf           train a CRF, in the same learner
  --model.order N            1 or 2
  --model.phrases LISTS      entities: files of phrases by name, such as '{city: cities.txt}'
  --model.vote true          keep the history that the voted mode needs
  --model.structure CLASS    a problem of your own, as MODULE.CLASS
  --trainer.max_epochs N     10 by default
  --trainer.devices N        a GPU is used if there is one
  --learner gradient         a neural tagger, in place of the perceptron
  --model.encoder CLASS      gradient: sparse, bilstm, transformer, or yours as MODULE.CLASS; likewise --model.head
  --optimizer CLASS          gradient: such as SGD, with --optimizer.lr 0.1; likewise --lr_scheduler
  --ckpt_path FILE           resume from a checkpoint
  --precision P              drop doubtful spans, to reach a precision such as 0.95 on the validation data
  --max_bytes N              prune the saved model to this size
  --help-all                 every option

examples:
  vptorch fit --data.train train.txt --data.validation dev.txt --output my-model
  vptorch fit --data.train export.jsonl --output my-recognizer
  vptorch fit --config configs/conll2003.yaml --output my-model"""


def main(arguments: list[str]) -> None:
    arguments = answer_help(arguments, HELP)
    from vptorch.ops.chain.fused_numba import compile_decoder_ahead

    compile_decoder_ahead()  # while Lightning is imported
    from vptorch.cli.lightning import Command, DataSummary, train
    from vptorch.problems.calibration import check_target
    from vptorch.training.quiet import hushed

    with hushed():
        warnings.simplefilter("ignore", DataWarning)  # the summary says the same; `hushed` resets it
        command = Command("fit", arguments)
        check_target(command.config.precision)
        if command.config.precision is not None and command.datamodule.options.source("validation") is None:
            raise InputError("--precision is reached on held-out data: give --data.validation FILE")
        module, seconds = train(command, DataSummary())
    if command.trainer.is_global_zero:
        _report(command, _finished(command, module), seconds)


def _finished(command: Any, module: Any) -> Any:
    """Prune, calibrate and save a trained module's model. Returns the model as it is saved."""
    config, validation = command.config, command.datamodule.examples("validation")
    if config.output and (config.prune is not None or config.max_bytes is not None):
        room = config.max_bytes
        if room is not None and validation is not None:
            room = max(1, room - CALIBRATION_BYTES)
        module.save(config.output, config.prune, room)
        module = command.open_module(config.output)
    model = module.model().to(command.trainer.strategy.root_device)
    if validation is not None and model.calibration is None:
        model.calibrate_after_training(validation)
    try:
        if config.precision is not None:
            model.calibrate(validation, config.precision)
    except InputError as error:
        raise InputError(f"{error}. The model is saved without a threshold" if config.output else error) from None
    finally:
        if config.output:
            module.save(config.output)
    return model


def _report(command: Any, model: Any, seconds: float) -> None:
    from vptorch.training.internals import log_after_fit

    config, data, trained = command.config, command.datamodule, command.model
    pruned = config.prune is not None or config.max_bytes is not None
    mode, max_voters = ("averaged", None) if pruned else (trained.mode, trained.max_voters)
    splits = [split for split in ("validation", "test") if data.examples(split) is not None]
    if not splits and not data.options.stream and data.options.unknown is None:
        splits = ["train"]
    for split in splits:
        figures = model.evaluate(data.examples(split), mode, max_voters)
        print(figures_line(split, figures, model.problem.percentages))
        if split == "test":
            log_after_fit(command.trainer, {f"test_{name}": value for name, value in figures.items()})
    if model.calibration is not None:
        print(f"{'calibration':<12}{model.calibration}")
    speed, unit = "", model.problem.unit
    if factors := trained.factors_seen:  # spawned ranks keep their count
        speed = f" for {factors:,} {unit}: {factors / seconds:,.0f} {unit}/s"
    print(f"{'time':<12}{seconds:.2f} s{speed}")
    if (best := command.trainer.checkpoint_callback) is not None and getattr(best, "monitor", None):
        print(f"{'weights':<12}the best by {best.monitor}, from {best.best_model_path}")
    elif (kept := trained.monitor.best) is not None:
        print(f"{'weights':<12}the best by {kept['monitor']}, from epoch {kept['epoch']}")
    print(f"{'model':<12}{config.output or 'not saved: give --output FOLDER'}")
