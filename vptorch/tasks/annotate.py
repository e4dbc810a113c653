"""Adding a model's predictions to the lines of a file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from vptorch.data.files import Source, name_of, read_lines, with_cells
from vptorch.data.formats.records import json_line
from vptorch.data.reading import Reader
from vptorch.data.table import Key
from vptorch.data.text import UNKNOWN, Text
from vptorch.data.vectors import is_example, parse_svmlight
from vptorch.errors import InputError
from vptorch.tasks.confidence import Margins, kbest
from vptorch.tasks.model import BaseModel, Model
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
    task, weights = model.task, None
    if wanted.margins or wanted.spans or wanted.kbest is not None:
        if not isinstance(model, Model) or not isinstance(task, TextCodec) or wanted.mode == "voted":
            raise InputError("margins, spans and k-best lists need a perceptron tagger, in a mode other than voted")
        model = Model(model.task, weights := model.weights(wanted.mode))  # one draw serves all outputs
    decode = model.decoder(wanted.mode, wanted.max_voters) if weights is None else model.decoder()
    if not isinstance(task, TextCodec):
        lines = read_lines(source, reader.encoding)
        # The library's reader wants a label, so a row that starts with a feature or its qid gets one.
        labelled = ["0 " + line if is_example(line) and ":" in line.split()[0] else line for line in lines]
        examples = parse_svmlight(labelled, name_of(source))
        outputs = iter(task.outputs(model.apply(decode, examples), examples).tolist())
        yield "".join(with_cells(line, " ", [str(next(outputs))]) if is_example(line) else line for line in lines)
        return
    for page in reader.pages(source):
        text = task.schema.inputs_from(page.table)
        if wanted.forced is not None and text.tokens:
            column = page.table.columns[page.table.index(wanted.forced)]
            text = replace(
                text, forced=column.renamed(UNKNOWN if tag == wanted.unknown else tag for tag in column.values)
            )
        found: dict[str, list[Any]] = {"predicted": task.outputs(model.apply(decode, text), text)}
        if isinstance(model, Model) and weights is not None:
            found |= _confidence(model, text, wanted)
        if wanted.jsonl:
            yield from _as_json(text, found)
        else:
            yield page.annotated(
                _as_columns(found, wanted.kbest or 0), task.schema.layout.label if task.schema.layout else []
            )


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


def _as_json(text: Text, found: dict[str, list[Any]]) -> Iterator[str]:
    words = text.by_sentence(text.columns[0].cells()) if text.columns else None
    for at in range(len(text)):
        record = ({"tokens": words[at]} if words else {}) | {name: rows[at] for name, rows in found.items()}
        if "margins" in record:
            record["margins"] = list(map(_number, record["margins"]))
        if "spans" in record:
            record["spans"] = [
                span._asdict()
                | {"margin": _number(span.margin)}
                | ({"text": " ".join(words[at][span.start : span.end])} if words else {})
                for span in record["spans"]
            ]
        if "kbest" in record:
            record["kbest"] = [{"tags": tags, "score": _number(score)} for tags, score in record["kbest"]]
        yield json_line(record)


def _as_columns(found: dict[str, list[Any]], k: int) -> dict[str, list[str]]:
    """What belongs to a span or a sentence stands at its first token, and `_` at the others."""
    tags = found["predicted"]
    columns = {"predicted": tags}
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
