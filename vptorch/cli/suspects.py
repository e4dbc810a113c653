"""`vptorch suspects`: the likely label errors in training data."""

import json
import sys
from argparse import ArgumentParser
from typing import Any

from vptorch.cli.common import add_reader_options, column_key, printable, reader_of
from vptorch.errors import check_count

CONTEXT = 3  # words on each side
WIDEST = 40  # characters of tags that a column makes room for


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch suspects",
        description="List the likely label errors in training data by cross-validation, the most suspicious first.",
        epilog="example: vptorch suspects train.txt --count 20",
    )
    parser.add_argument("files", nargs="+", metavar="FILE", help="labelled data; - is standard input")
    parser.add_argument("--count", type=int, default=100, metavar="N", help="how many suspects to list (100)")
    parser.add_argument("--json", action="store_true", help="write the suspects as a JSON list")
    parser.add_argument("--folds", type=int, default=5, help="how many models are trained (5)")
    parser.add_argument("--seed", type=int, default=0, help="decides the folds")
    parser.add_argument("--like", metavar="MODEL", help="train with the settings of this saved tagger")
    parser.add_argument("--scheme", help="such as IOB2 or plain; by default it is recognised")
    # The readers' errors spell these options as `fit` does.
    parser.add_argument("--label", "--data.label", type=column_key, metavar="COLUMN", help="by index or name")
    parser.add_argument("--inputs", "--data.inputs", type=_columns, metavar="A,B", help="the input columns")
    parser.add_argument("--unknown", "--data.unknown", metavar="TAG", help="what marks a token as unlabelled")
    parser.add_argument("--tag_names", "--data.tag_names", metavar="NAMES", help="of integer tags from 0 up, or plain")
    add_reader_options(parser)
    options = parser.parse_intermixed_args(arguments)
    check_count("--count", options.count)

    from vptorch.curation.suspects import suspects_in
    from vptorch.data.choosing import Choice
    from vptorch.estimators.tagger import Tagger

    tagger = Tagger() if options.like is None else Tagger.load(options.like)
    if options.scheme is not None:
        tagger.set_params(scheme=options.scheme)
    choice = Choice(options.label, options.inputs, options.unknown, options.tag_names)
    text = choice.labelled(reader_of(options, columns=choice.column_names).table(options.files))
    suspects = suspects_in(text, tagger, options.folds, options.seed)
    listed = suspects[: options.count]
    if options.json:
        print(json.dumps([suspect._asdict() for suspect in listed], ensure_ascii=False))
    elif listed:
        print(_aligned([["place", "given", "likely", "probability", "words"], *(_row(one, text) for one in listed)]))
    print(f"{len(listed):,} of {len(suspects):,} suspects in {len(text):,} sentences", file=sys.stderr)


def _columns(text: str) -> list[int | str]:
    return [column_key(key.strip()) for key in text.strip("[]").split(",")]


def _row(suspect: Any, text: Any) -> list[str]:
    first, stop = text.offsets[suspect.sentence : suspect.sentence + 2].tolist()
    start, end = first + suspect.start, first + suspect.end
    place = text.locate(start) if suspect.line is None else f"{suspect.file}:{suspect.line}:"
    words = []
    if text.columns:
        before = [text.columns[0].values[code] for code in text.columns[0].codes[max(first, start - CONTEXT) : start]]
        after = [text.columns[0].values[code] for code in text.columns[0].codes[end : min(stop, end + CONTEXT)]]
        words = [*before, f"[{' '.join(suspect.words)}]", *after]
    given = ["?" if tag is None else tag for tag in suspect.given]
    return [place, " ".join(given), " ".join(suspect.likely), f"{suspect.probability:.3f}", " ".join(words)]


def _aligned(rows: list[list[str]]) -> str:
    """Return rows as text, flush left. A cell that is far longer than the others of its column pushes its row on."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(len(row[at]) for row in cells if at == 0 or len(row[at]) <= WIDEST) for at in range(len(rows[0]))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
