"""Adding a model's predictions to the lines of a file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, cast

from vptorch.data.choosing import named_tags
from vptorch.data.files import Source, name_of, read_lines, with_cells
from vptorch.data.formats.records import json_line
from vptorch.data.formats.svmlight import is_example, parse_svmlight
from vptorch.data.plan import Plan
from vptorch.data.predictions import GOLD_COPY, PREDICTED_NAME
from vptorch.data.reading import Reader
from vptorch.data.table import Additions, Key, Page, Table
from vptorch.data.text import UNKNOWN, Text
from vptorch.errors import InputError
from vptorch.tasks.confidence import Margins, kbest
from vptorch.tasks.model import BaseModel, Decoder, Model
from vptorch.tasks.schema import TextCodec


@dataclass(frozen=True)
class Wanted:
    """`vptorch predict` documents the fields."""

    mode: str = "averaged"
    max_voters: int | None = None
    margins: bool = False
    kbest: int | None = None
    spans: bool = False
    jsonl: bool = False
    forced: Key | None = None
    unknown: str = "?"


def annotate(model: BaseModel, source: Source, reader: Reader, wanted: Wanted) -> Iterator[str]:
    """The annotated file, piece by piece."""
    task, mode, confident = model.task, wanted.mode, wanted.margins or wanted.spans or wanted.kbest is not None
    if confident:
        if not isinstance(model, Model) or not isinstance(task, TextCodec) or mode == "voted":
            raise InputError("margins, spans and k-best lists need a perceptron tagger, in a mode other than voted")
        model, mode = Model(model.task, model.weights(mode)), "averaged"  # one draw serves all outputs
    decode = model.decoder(mode, wanted.max_voters)
    if not isinstance(task, TextCodec):
        yield _annotated_vectors(model, decode, read_lines(source, reader.encoding), name_of(source))
        return
    expected, plan = task.schema.expected, None
    reader = replace(reader, hints=replace(reader.hints, layout=expected.layout))
    for page, table, own in _in_context(reader.pages(source), task.reads_mentions):
        if plan is None and page.table.tokens:
            plan = Plan.of(page.table, expected)
        text = table.unlabelled(list(map(table.index, plan.inputs)) if plan and table.tokens else [])
        if wanted.forced is not None and text.tokens:
            column = table.columns[table.index(wanted.forced)]
            forced = column.renamed(UNKNOWN if tag == wanted.unknown else tag for tag in column.values)
            text = replace(text, forced=named_tags(forced, expected.layout.tag_names, table))
        found = {"tokens": text.by_sentence(text.columns[0].cells())} if wanted.jsonl and text.columns else {}
        found["predicted"] = task.outputs(model.apply(decode, text), text)
        if confident:
            found |= _confidence(cast(Model, model), text, wanted)
        found = {name: rows[own] for name, rows in found.items()}
        if plan is not None and page.table.tokens:
            found = plan.completed(found, page.table, wanted.jsonl)
        if wanted.jsonl:
            yield from (_as_json(dict(zip(found, row, strict=True))) for row in zip(*found.values(), strict=True))
        else:
            has_gold = plan is not None and bool(plan.gold)
            yield page.annotated(Additions(_as_columns(found, wanted.kbest or 0), expected.layout, has_gold))


def _annotated_vectors(model: BaseModel, decode: Decoder, lines: list[str], name: str) -> str:
    # The library's reader wants a label, so a row that starts with a feature or its qid gets one.
    labelled = ["0 " + line if is_example(line) and ":" in line.split()[0] else line for line in lines]
    examples = parse_svmlight(labelled, name)
    outputs = iter(model.task.outputs(model.apply(decode, examples), examples).tolist())
    return "".join(with_cells(line, " ", [str(next(outputs))]) if is_example(line) else line for line in lines)


def _in_context(pages: Iterator[Page], neighbours: bool) -> Iterator[tuple[Page, Table, slice]]:
    """Each page, the table to tag for it, and its own sentences there. With `neighbours`, that has three pages."""
    if not neighbours:
        yield from ((page, page.table, slice(None)) for page in pages)
        return
    before: list[Table] = []
    for page, after in pairwise(chain(pages, [None])):
        assert page is not None
        if not page.table.tokens:  # joining would drop its empty sentences
            yield page, page.table, slice(None)
            continue
        first = sum(len(table.offsets) - 1 for table in before)
        table = Table.join([*before, page.table, *([after.table] if after else [])])
        yield page, table, slice(first, first + len(page.table.offsets) - 1)
        before = [page.table]


def _confidence(model: Model, text: Text, wanted: Wanted) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    if wanted.margins or wanted.spans:
        margins = Margins(model, text, model.averaged)
        found |= {"margins": margins.of_tokens()} if wanted.margins else {}
        found |= {"spans": margins.of_spans()} if wanted.spans else {}
    return found if wanted.kbest is None else found | {"kbest": kbest(model, text, wanted.kbest, model.averaged)}


def _number(value: float) -> float | None:
    """JSON has no infinity, which is the margin of a tag without a rival."""
    return round(value, 4) if math.isfinite(value) else None


def _as_json(record: dict[str, Any]) -> str:
    words = record.get("tokens")
    if "margins" in record:
        record["margins"] = list(map(_number, record["margins"]))
    if "spans" in record:
        record["spans"] = [
            span._asdict()
            | {"margin": _number(span.margin)}
            | ({"text": " ".join(words[span.start : span.end])} if words else {})
            for span in record["spans"]
        ]
    if "kbest" in record:
        record["kbest"] = [{"tags": tags, "score": _number(score)} for tags, score in record["kbest"]]
    return json_line(record)


def _as_columns(found: dict[str, list[Any]], k: int) -> dict[str, list[Any]]:
    """What belongs to a span or a sentence stands at its first token, and `_` at the others."""
    tags = found["predicted"]
    columns = {name: found[name] for name in (GOLD_COPY, PREDICTED_NAME, "predicted") if name in found}
    if "margins" in found:
        columns["margin"] = [[f"{margin:.3f}" for margin in row] for row in found["margins"]]
    if "spans" in found:
        cells = [
            {span.start: f"{span.type}:{span.start}:{span.end}:{span.margin:.3f}" for span in row}
            for row in found["spans"]
        ]
        columns["span"] = [
            [starts.get(at, "_") for at in range(len(row))] for starts, row in zip(cells, tags, strict=True)
        ]
    for rank in range(k):
        paths = [row[rank] if rank < len(row) else (["_"] * len(row[0][0]), None) for row in found["kbest"]]
        columns[f"best{rank + 1}"] = [path for path, _ in paths]
        columns[f"score{rank + 1}"] = [
            ["_" if at or score is None else f"{score:.3f}" for at in range(len(path))] for path, score in paths
        ]
    return {name: list(chain(*rows)) for name, rows in columns.items()}
