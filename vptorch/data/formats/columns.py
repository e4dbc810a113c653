"""A token a line and an empty line after each sentence: column files, CoNLL-U, and CRFsuite's data files."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vptorch.data import formats
from vptorch.data.attributes import attributes_of
from vptorch.data.files import with_cells
from vptorch.data.table import TAG_NAME, WORD_NAME, Key, Page, Table
from vptorch.data.text import MAX_SENTENCE_LENGTH, Column, Places, long_sentence
from vptorch.errors import InputError

DOCUMENT_START = "-DOCSTART-"
CONLLU_NAMES = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
CONLLU_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}$")
_COMMENT = re.compile(r"# \w[\w .-]* =( |$)")
_QUOTED = re.compile(r'"([^"]|"")+"')
_BLANKS = re.compile(r"[ \t]+")
_ATTRIBUTE = re.compile(r"((?:\\.|[^:])*)(?::(.*))?")


def _split_spaces(line: str) -> list[str]:
    return line.split() if line.isascii() else _BLANKS.split(line.lstrip(" \t"))  # other spaces belong to the token


def _split_tabs(line: str) -> list[str]:
    cells = line.split("\t")
    return [cell.strip(" ") or cell for cell in cells] if " " in line else cells


def split_quoted(line: str) -> list[str]:
    """Tab-separated cells as spreadsheets quote them. A lone quotation mark is a token."""
    return [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in _split_tabs(line)]


def is_header(cells: Sequence[str]) -> bool:
    return any(map(WORD_NAME.fullmatch, cells)) and any(map(TAG_NAME.fullmatch, cells))


def read_columns(lines: Iterable[str], name: str, sample: str, kind: str, documents: bool = False) -> Iterator[Page]:
    """`kind` is "columns", "conllu" or "crfsuite". A `sample` row decides between tabs and spaces.

    With `documents`, a full -DOCSTART- row is a sentence, as in conlleval.
    """
    conllu, tabs = kind == "conllu", kind != "columns" or "\t" in sample
    split: Callable[[str], list[str]] = _split_tabs if tabs else _split_spaces
    if conllu:
        split = partial(str.split, sep="\t")
    elif kind == "crfsuite":
        split = _split_crfsuite
    elif tabs and all(map(_QUOTED.fullmatch, sample.split("\t"))):
        split = split_quoted
    names, width, model_line = (CONLLU_NAMES, 10, "CoNLL-U") if conllu else ([], 0, "")
    first, kept, cells, numbers, offsets = 1, list[str](), list[str](), list[int](), [0]
    known, codes = dict[str, int](), list[int]()  # most lines come again, and `cells` holds each once
    others: dict[int, str | None] = {}  # lines that are no tokens, and the cell that they get; None: the column's name

    def page() -> Page:
        lines, picks = (torch.from_numpy(np.array(part, np.int64)) for part in (numbers, codes))
        columns = [Column.of(cells[column::width]).picked(picks) for column in range(width if cells else 0)]
        table, rows = Table(columns, torch.tensor(offsets), Places({0: name}, lines), names, conllu), lines - first
        write = partial(_write_conllu, kept, rows) if conllu else partial(_write, kept, rows, others, tabs)
        return Page(_with_attributes(table) if kind == "crfsuite" and cells else table, write)

    def end_sentence() -> None:
        if len(numbers) > offsets[-1]:
            offsets.append(len(numbers))

    for number, raw in enumerate(lines, 1):
        kept.append(raw)
        if (code := known.get(raw)) is not None and number & 0xFFFF:
            codes.append(code)
            numbers.append(number)
            continue
        line = raw.rstrip(" \t\r\n")
        if not line:
            end_sentence()
            if len(kept) >= formats.PAGE_TOKENS:
                yield page()
                first, kept, cells, numbers, offsets, others = number + 1, [], [], [], [0], {}
                known, codes = {}, []
            continue
        if line[0] == "#" and (conllu or _COMMENT.match(line) or (tabs and line[1:2] == " " and "\t" not in line)):
            continue
        row = split(line)
        document = line[0] == "-" and line[: len(DOCUMENT_START)].upper() == DOCUMENT_START
        if document:
            end_sentence()
            others[number - first] = "O"
            if not documents or len(row) != len(split(sample)):
                continue
        if len(row) != width:
            if width:
                raise InputError(
                    f"{name}, line {number}: {len(row)} column(s) in {line!r:.60}, but {model_line} has {width}. "
                    "Give every token the same columns, remove lines that are not tokens, and separate columns with "
                    "tabs if tokens hold spaces"
                )
            width, model_line = len(row), f"line {number}"
            if kind == "columns" and is_header(row):
                names, others[number - first] = row, None
                continue
        if conllu and not row[0].isdecimal():  # a multiword range or an empty node
            continue
        codes.append(len(cells) // width)
        cells += row
        numbers.append(number)
        if document:
            end_sentence()
            continue
        known[raw] = codes[-1]
        if not number & 0xFFFF and len(numbers) - offsets[-1] > MAX_SENTENCE_LENGTH:
            raise long_sentence(f"{name}, line {numbers[offsets[-1]]}")
    end_sentence()
    yield page()


def _write(
    lines: list[str],
    rows: Tensor,
    others: dict[int, str | None],
    tabs: bool,
    added: Mapping[str, list[str]],
    _: object,
) -> str:
    lines = list(lines)
    separator = "\t" if tabs or any(" " in cell for column in added.values() for cell in set(column)) else " "
    for row, cells in zip(rows.tolist(), zip(*added.values(), strict=True), strict=True):
        lines[row] = with_cells(lines[row], separator, cells)
    for row, cell in others.items():
        lines[row] = with_cells(lines[row], separator, [cell or name for name in added])
    return "".join(lines)


def _write_conllu(lines: list[str], rows: Tensor, added: Mapping[str, list[str]], label: Sequence[Key]) -> str:
    """The first column replaces the fields that were the label in training. All else goes into MISC."""
    lines = list(lines)
    fields = [CONLLU_NAMES.index(name) for name in label if name in CONLLU_NAMES]
    for row, values in zip(rows.tolist(), zip(*added.values(), strict=True), strict=True):
        body = lines[row].rstrip("\r\n")
        cells = body.split("\t")
        for field, value in zip(fields, values[0].split("+", len(fields) - 1), strict=False):
            cells[field] = value
        if notes := [f"{name.title()}={value}" for name, value in zip(added, values, strict=True)][bool(fields) :]:
            cells[9] = "|".join([cells[9]] * (cells[9] != "_") + notes)
        lines[row] = "\t".join(cells) + lines[row][len(body) :]
    return "".join(lines)


def _split_crfsuite(line: str) -> list[str]:
    return list(line.partition("\t")[::2])


def _with_attributes(table: Table) -> Table:
    """Read the second column as `name[:value]` fields, in which a backslash escapes a colon or itself."""
    tokens = []
    for token, line in enumerate(table.columns[1].cells()):
        features: dict[str, float] = {}
        for field in filter(None, line.split("\t")):
            name, value = field, None
            if ":" in field or "\\" in field:
                name, value = _ATTRIBUTE.findall(field)[0]
                name = re.sub(r"\\([:\\])", r"\1", name)
            try:
                features[name] = features.get(name, 0) + float(value or 1)
            except ValueError:
                raise InputError(
                    f"{table.locate(token)}: {value!r:.40} is no number; write \\: for a colon in a name"
                ) from None
        tokens.append(features)
    return replace(table, columns=table.columns[:1], attributes=attributes_of(tokens, table.unlabelled([])))
