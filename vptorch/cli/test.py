"""`vptorch test`."""

from vptorch.cli.evaluate import evaluate


def main(arguments: list[str]) -> None:
    evaluate("test", "test", arguments)
