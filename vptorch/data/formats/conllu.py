"""CoNLL-U and CoNLL-U Plus. Predictions go into their own fields, and whatever has no field goes into MISC."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from vptorch.data.dialect import CONLLU_NAMES, Dialect
from vptorch.data.files import with_cells
from vptorch.data.formats.columns import Lines, read_rows, write_columns
from vptorch.data.table import Additions, Page, Table
from vptorch.data.text import Column

MISC = CONLLU_NAMES.index("misc")
#: In a value of MISC, as Universal Dependencies writes `SpacesAfter`.
_ESCAPES = {"\\": "\\\\", "|": "\\p"}
_OWN_NOTE = re.compile(r"\|(Gold_?[A-Z]\w+|Predicted(_Name)?|Margin|Span|(Best|Score)\d+)=[^|]*")
_UNESCAPES = {escape: letter for letter, escape in _ESCAPES.items()}


def read_conllu(lines: Iterable[str], name: str, dialect: Dialect) -> Iterator[Page]:
    write = _write if dialect.names == CONLLU_NAMES else _write_plus
    for table, kept in read_rows(lines, name, dialect, partial(str.split, sep="\t"), dialect.width):
        yield Page(table, partial(write, kept, dialect))


def _note(name: str, value: object) -> str:
    return f"{name}={str(value).translate(str.maketrans(_ESCAPES))}"


def _write(page: Lines, _: Dialect, additions: Additions) -> str:
    """A gold cell that the prediction changes is kept in MISC. So is a page's first, to name the fields."""
    lines, layout, added = list(page.text), additions.layout, dict(additions.columns)
    names = [str(name).lower() for name in layout.label]
    fields = [CONLLU_NAMES.index(name) for name in names if name in CONLLU_NAMES[2:]]
    in_place = len(fields) == len(names) and "predicted_name" not in added
    tags = None
    if in_place:
        tags = Column.of(added.pop("predicted"))
        added.pop("gold_copy", None)
    splits = [layout.cells_of(str(tag)) for tag in tags.values] if tags else []
    codes = tags.codes.tolist() if tags else []
    for token, row in enumerate(page.tokens.tolist()):
        body = lines[row].rstrip("\r\n")
        cells = body.split("\t")
        notes = [_note(name.title(), column[token]) for name, column in added.items()]
        for field, value in zip(fields, splits[codes[token]] if in_place else (), strict=False):
            if additions.has_gold and (cells[field] != value or not token):
                key = _gold_key(CONLLU_NAMES[field])
                if f"{key}=" not in cells[MISC]:  # else the field holds an earlier prediction
                    notes.append(_note(key, cells[field]))
            cells[field] = value
        if notes:
            cells[MISC] = "|".join(notes if cells[MISC] == "_" else [cells[MISC], *notes])
        lines[row] = "\t".join(cells) + lines[row][len(body) :]
    return "".join(lines)


def _gold_key(field: str) -> str:
    return f"Gold{field.title()}"


def _write_plus(page: Lines, dialect: Dialect, additions: Additions) -> str:
    """CoNLL-U Plus takes further columns, which its first line declares."""
    if page.first == 1:
        declaration = with_cells(page.text[0], " ", [name.upper() for name in additions.columns])
        page = replace(page, text=[declaration, *page.text[1:]])
    return write_columns(page, dialect, additions)


def with_predictions(table: Table) -> Table:
    """The table that a CoNLL-U file with predictions stands for: its gold fields, then what was added as columns."""
    misc = table.columns[MISC]
    notes = [dict(note.partition("=")[::2] for note in cell.split("|")) for cell in misc.values]

    def noted(key: str) -> Column:
        """A note's value at each token; None where there is none."""
        values = (own.get(key) for own in notes)
        return misc.renamed(value and re.sub(r"\\[\\p]", lambda match: _UNESCAPES[match[0]], value) for value in values)

    keys = {key for own in notes for key in own}
    columns = dict(zip(CONLLU_NAMES, table.columns, strict=True))
    columns["misc"] = misc.renamed(_OWN_NOTE.sub("", f"|{cell}")[1:] or "_" for cell in misc.values)
    added = {key.lower(): noted(key) for key in ("Gold_Copy", "Predicted_Name", "Predicted") if key in keys}
    fields = [name for name in CONLLU_NAMES if _gold_key(name) in keys]
    predicted = [columns[name] for name in fields]
    for name in fields:
        pairs = zip(noted(_gold_key(name)).cells(), columns[name].cells(), strict=True)
        columns[name] = Column.of([cell if gold is None else gold for gold, cell in pairs])
    if fields and not added:
        added = {
            "gold_copy": Column.side_by_side([columns[name] for name in fields]),
            "predicted": Column.side_by_side(predicted),
        }
    columns |= {name: column.renamed(value or "_" for value in column.values) for name, column in added.items()}
    return replace(table, columns=list(columns.values()), names=list(columns))
