"""`vptorch validate` and `vptorch test`: score a saved model."""

from itertools import chain
from typing import Any

from vptorch.cli.common import answer_help, figures_line, print_analysis
from vptorch.errors import InputError

HELP = """usage: vptorch {name} MODEL [--config FILE] [options]

Score a model folder or a checkpoint, which may also be given as --ckpt_path.

  {option:<27}or --data.dataset ID|FOLDER
  --model.mode MODE          averaged (the default), voted, sampled or last
  --confusion                add a table of gold against predicted labels
  --errors N                 add the N commonest errors
  --json                     write everything as one JSON object
  --help-all                 every option

example:
  vptorch {name} my-model {option} --errors 20"""


def main(arguments: list[str], name: str = "test") -> None:
    split = "test" if name == "test" else "validation"
    arguments = answer_help(arguments, HELP.format(name=name, option=f"--data.{split} FILE"))
    from vptorch.cli.lightning import Command
    from vptorch.training import PerceptronModule
    from vptorch.training.quiet import hushed

    with hushed():
        command = Command(name, arguments)
        if (module := command.saved) is None:
            raise InputError(f"name the model first: vptorch {name} MODEL, or give --ckpt_path CHECKPOINT")
        module.mode, module.max_voters, data = command.model.mode, command.model.max_voters, command.datamodule
        if isinstance(module, PerceptronModule):
            module.backend = command.model.backend
        schema = getattr(module.model().task, "schema", None)
        data.follow(module)
        examples = data.required(split)
        getattr(command.trainer, name)(module, datamodule=data, verbose=False)
    if command.trainer.is_global_zero:
        _report(command.config, split, module, examples, schema)


def _report(options: Any, split: str, module: Any, examples: Any, schema: Any) -> None:
    from vptorch.data.text import Column
    from vptorch.metrics.analysis import analyse

    result, columns = dict(module.figures), list[Any]()
    if "map" in result and (options.confusion or options.errors):
        raise InputError("a ranker predicts no labels, so it has no confusion table or list of errors")
    if options.confusion or options.errors or (options.json and schema):
        predicted = module.model().predict(examples, module.mode, module.max_voters)
        if schema is None:
            columns = [None, *(Column.of(map(str, labels.tolist())) for labels in (examples.targets, predicted))]
        else:
            columns = [next(iter(examples.columns), None), examples.tags, Column.of(chain(*predicted))]
            result |= analyse(examples.tags, columns[2], examples.offsets, scheme=schema.tagset.scheme)
    print_analysis(options, result, figures_line(split, module.figures), columns)
