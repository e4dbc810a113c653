"""`vptorch calibrate`: give a saved model probabilities, and a threshold for a wanted precision."""

from pathlib import Path

from vptorch.cli.common import answer_help
from vptorch.errors import InputError

HELP = """usage: vptorch calibrate MODEL FILE [options]

Fit a tagger's or classifier's probabilities to labelled data that it was not trained on, and save them with it.

  --precision P              also choose a threshold, so that predicted spans have this precision, such as 0.95
  --output FOLDER            save the model there, and leave MODEL as it is
  --data.dataset ID|FOLDER   a data set's validation split, in place of FILE
  --help-all                 every option

example:
  vptorch calibrate my-model dev.txt --precision 0.95"""


def main(arguments: list[str]) -> None:
    arguments = answer_help(arguments, HELP)
    from vptorch.cli.lightning import Command
    from vptorch.training.quiet import hushed

    if len(arguments) > 1 and not arguments[0].startswith("-") and not arguments[1].startswith("-"):
        arguments.insert(1, "--data.validation")
    with hushed():
        command = Command("calibrate", arguments)
        module, output = command.required_module(), str(command.config.output or command.source)
    if Path(output).is_file():
        raise InputError(f"{output} is a file; name the folder for the calibrated model with --output")
    model = module.model().to(command.trainer.strategy.root_device)
    model.calibrate(command.datamodule.required("validation"), command.config.precision)
    module.save(output)
    print(f"{'calibration':<12}{model.calibration}\n{'model':<12}{output}")
