"""`vptorch inspect`: what a model has learnt, and why a token got its tag."""

import json
from argparse import ArgumentParser

from vptorch.cli.common import add_model_options, model_of, printable
from vptorch.errors import check_count


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch inspect",
        description="Show each tag's top features and the transitions, or explain the tags of a sentence.",
        epilog='example: vptorch inspect my-model --explain "Ada moved to Oslo" --token 3',
    )
    add_model_options(parser)
    parser.add_argument("--top", type=int, default=10, help="how many features and transitions to show (10)")
    parser.add_argument("--tag", help="show only the tags that contain this, such as PER")
    parser.add_argument("--explain", metavar="SENTENCE", help="tokens between spaces, their columns joined by /")
    parser.add_argument("--token", type=int, help="the token to explain, from 0; all by default")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    check_count("--top", options.top)

    model = model_of(options)
    if options.explain is None:
        report = model.problem.overview(model, options.top, options.tag or "")
    else:
        report = model.problem.explanations(model, options.explain, options.token, options.top)
    if options.json:
        print(json.dumps(report.values, ensure_ascii=False))
        return
    for title, rows in report.sections:
        print(printable(title), *(f"{weight:9.3f}  {printable(name)}" for name, weight in rows), "", sep="\n")
