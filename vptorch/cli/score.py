"""`vptorch score`: conlleval's input and report."""

from argparse import ArgumentParser


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch score",
        description="Score a column file whose last two columns are the gold and the predicted tag.",
        epilog="example: vptorch predict my-model test.txt | vptorch score",
    )
    parser.add_argument("file", nargs="?", default="-", help="standard input by default")
    parser.add_argument("--gold", default=-2, help="the gold column, if it is not the last but one")
    parser.add_argument("--strict", action="store_true", help="count only spans that are well formed in gold's scheme")
    parser.add_argument("--encoding", default="utf-8")
    options = parser.parse_args(arguments)

    import torch

    from vptorch.data.columns import DOCUMENT_START, read_table
    from vptorch.data.spans import SpanReader, mark_spans, scheme_of
    from vptorch.data.text import Column
    from vptorch.errors import InputError
    from vptorch.metrics.spans import conlleval_report, count_spans
    from vptorch.ops.packing import boundaries

    table = read_table(options.file, options.encoding, documents=True)
    if not table.columns:
        raise InputError(f"{table.source} holds no tokens")
    if len(table.columns) < 2:
        raise InputError(f"{table.place()(0, 0)}: found one column, but a gold and a predicted tag are needed")
    columns = table.columns[table.index(options.gold)], table.columns[-1]
    if mark_spans(columns[1].values) and not mark_spans(columns[0].values) and set(columns[1].values) != {"O"}:
        raise InputError(f"{table.source}: the predictions mark spans, but column {options.gold} holds no such tags")
    tags = Column.join(columns)
    gold, predicted = tags.codes.view(2, -1)
    right = gold == predicted
    if mark_spans(tags.values):
        reader, first = SpanReader(tags.values), boundaries(table.offsets, len(gold))[:-1]
        strict = scheme_of(columns[0], first) if options.strict else None
        counts = count_spans(reader(predicted, first, strict), reader(gold, first, strict), len(reader.types))
        print(conlleval_report(counts, reader.types, int(right.sum()), len(right)))
    else:
        words = table.columns[0]
        right = right[torch.tensor([word != DOCUMENT_START for word in words.values])[words.codes]]
        print(f"processed {len(right)} tokens; correct: {right.sum()}.\naccuracy: {100 * right.double().mean():6.2f}%")
