"""`vptorch validate`."""

from vptorch.cli.evaluate import evaluate


def main(arguments: list[str]) -> None:
    evaluate("validate", "validation", arguments)
