"""The `vptorch` command. Each subcommand's module is imported only when it runs."""

import atexit
import codecs
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from vptorch import signals
from vptorch.errors import InputError

COMMANDS = {
    "fit": "train a model",
    "validate": "score a model on validation data",
    "test": "score a model on test data",
    "calibrate": "give a model probabilities, or a threshold for a wanted precision",
    "predict": "add a model's predictions to a file",
    "score": "compare gold and predicted tags, as conlleval does",
    "inspect": "show what a model has learnt, and why a token got its tag",
    "suspects": "list the likely label errors in training data",
    "prioritize": "order unlabelled sentences by how much they are worth labelling",
    "compare": "train several taggers on the same data and report on them",
    "doctor": "check and time this machine's CPU and GPUs, for a bug report",
}
USAGE = f"""usage: vptorch COMMAND [options]

The voted perceptron, for tagging, classification and ranking.

{chr(10).join(f"  {name:<12}{purpose}" for name, purpose in COMMANDS.items())}

example:
  vptorch fit --data.train train.txt --output my-model
  vptorch predict my-model test.txt | vptorch score

`vptorch COMMAND --help` lists a command's options."""


def main(arguments: list[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if arguments is None:
        # Importing Lightning and reading a corpus make millions of lasting objects, which full collections revisit.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    with reporting_errors():
        if command in ("-h", "--help"):
            print(USAGE)
        elif command == "--version":
            print(import_module("vptorch").__version__)
        elif command in ("validate", "test"):
            import_module("vptorch.cli.evaluate").main(rest, command)
        elif command in COMMANDS:
            import_module(f"vptorch.cli.{command}").main(rest)
        else:
            raise InputError(f"unknown command {command!r}; choose from {', '.join(COMMANDS)}")


def _escape(error: Any) -> tuple[str, int]:
    """Write what the output's encoding lacks as JSON's escapes, so that JSON output stays valid."""
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


@contextmanager
def reporting_errors() -> Iterator[None]:
    """A user's mistake or a signal gets one message, and a closed pipe none."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("vptorch-escape", _escape)
        sys.stdout.reconfigure(errors="vptorch-escape")
    try:
        with signals.stoppable():
            yield
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        sys.exit(141)
    except InputError as error:
        _fail(error)
    except OSError as error:
        cause = error.strerror or error
        _fail(f"{error.filename}: {cause}" if error.filename else cause)
    except KeyboardInterrupt:
        sys.exit(signals.announce(signal.SIGINT))


def _fail(message: object) -> None:
    print(f"vptorch: error: {message}", file=sys.stderr)
    sys.exit(1)
