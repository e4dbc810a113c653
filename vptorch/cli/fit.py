"""`vptorch fit`: train, save and report."""

from vptorch.cli.common import answer_help, figures_line

HELP = """usage: vptorch fit [--config FILE] [options] --output FOLDER

Train a model, save it, and report its scores. Any option can also stand in a YAML config.

  --data.train FILE          also --data.validation and --data.test
  --data.dataset ID|FOLDER   a Hugging Face data set, in place of files
  --data.label COLUMN        by index or name; the last by default
  --data.inputs '[A,B]'      the input columns; those left of the label by default
  --data.tag_names NAMES     for integer tags: their names from 0 up, such as O,B-PER,I-PER, or plain
  --data.encoding NAME       utf-8 by default
  --data.task TASK           tagging (the default), classification or ranking
  --model.features SPEC      auto, sha-pereira, ratnaparkhi, mentions, a list of these and templates, or a CRF++ file
  --model.order N            1 or 2
  --model.vote true          keep the history that the voted mode needs
  --model.structure CLASS    a problem of your own, as MODULE.CLASS
  --trainer.max_epochs N     10 by default
  --trainer.devices N        a GPU is used if there is one
  --learner gradient         a neural tagger or a linear CRF, in place of the perceptron
  --ckpt_path FILE           resume from a checkpoint
  --max_bytes N              prune the saved model to this size
  --help-all                 every option

examples:
  vptorch fit --data.train train.txt --data.validation dev.txt --output my-model
  vptorch fit --config configs/conll2003.yaml --output my-model"""


def main(arguments: list[str]) -> None:
    arguments = answer_help(arguments, HELP)
    from vptorch.cli.lightning import Command, DataSummary, train
    from vptorch.training.quiet import hushed

    with hushed():
        command = Command("fit", arguments)
        module, seconds = train(command, DataSummary())
    config, data, trained = command.config, command.datamodule, command.model
    if not command.trainer.is_global_zero:
        return
    pruned = config.prune is not None or config.max_bytes is not None
    if config.output:
        module.save(config.output, config.prune, config.max_bytes)
        if pruned:
            module = command.open_module(config.output)  # the scores are those of the pruned model

    model, factors = module.model().to(command.trainer.strategy.root_device), trained.factors_seen
    mode, max_voters = ("averaged", None) if pruned else (trained.mode, trained.max_voters)
    splits = [split for split in ("validation", "test") if data.examples(split) is not None]
    if not splits and not data.options.stream and data.options.unknown is None:
        splits = ["train"]
    for split in splits:
        print(figures_line(split, model.evaluate(data.examples(split), mode, max_voters), model.problem.percentages))
    unit = model.problem.unit
    speed = (
        f" for {factors:,} {unit}: {factors / seconds:,.0f} {unit}/s" if factors else ""
    )  # spawned ranks keep their count
    print(f"{'time':<12}{seconds:.2f} s{speed}")
    if (best := command.trainer.checkpoint_callback) is not None and getattr(best, "monitor", None):
        print(f"{'weights':<12}the best by {best.monitor}, from {best.best_model_path}")  # type: ignore[attr-defined]
    print(f"{'model':<12}{config.output or 'not saved: give --output FOLDER'}")
