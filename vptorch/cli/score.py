"""`vptorch score`: conlleval's input and report."""

from argparse import ArgumentParser
from dataclasses import replace

from vptorch.cli.common import add_analysis_options, add_reader_options, print_analysis
from vptorch.errors import InputError


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch score",
        description="Score a file whose last two columns are the gold and the predicted tag.",
        epilog="example: vptorch predict my-model test.txt | vptorch score --errors 20",
    )
    parser.add_argument("file", nargs="?", default="-", help="standard input by default")
    parser.add_argument("--gold", help="the gold column, by index or name, if it is not the last but one")
    parser.add_argument("--strict", action="store_true", help="count only spans that are well formed in gold's scheme")
    add_analysis_options(parser)
    add_reader_options(parser)
    options = parser.parse_args(arguments)

    import torch

    from vptorch.data.formats.columns import CONLLU_NAMES, DOCUMENT_START
    from vptorch.data.reading import Reader
    from vptorch.data.spans import mark_spans
    from vptorch.data.text import Column
    from vptorch.metrics.analysis import analyse, conlleval_report

    table = Reader(options.encoding, options.format, options.sentence, documents=True).table(options.file)
    if not table.offsets[-1]:
        raise InputError(f"{table.source} holds no tokens")
    if table.names == CONLLU_NAMES:
        raise InputError(
            f"{table.source} is CoNLL-U, which has one set of tags; use vptorch test MODEL --data.test FILE"
        )
    if len(table.columns) < 2:
        raise InputError(f"{table.locate()}: found one column, but a gold and a predicted tag are needed")
    last = table.index("predicted" if "predicted" in table.names else -1)
    key = options.gold or (replace(table, names=table.names[:last]).default_label() if table.by_name else last - 1)
    columns = [table.columns[table.words], table.columns[table.index(key)], table.columns[last]]
    if mark_spans(columns[2].values) and not mark_spans(columns[1].values) and set(columns[2].values) != {"O"}:
        raise InputError(
            f"{table.source}: the predictions mark spans, but column {key} holds no such tags; name --gold"
        )
    if not (spans := mark_spans(columns[1].values + columns[2].values)):
        tokens = torch.tensor([word != DOCUMENT_START for word in columns[0].values])[columns[0].codes]
        columns = [Column(column.values, column.codes[tokens]) for column in columns]
    result = analyse(columns[1], columns[2], table.offsets, options.strict, spans)
    print_analysis(options, result, conlleval_report(result), columns)
