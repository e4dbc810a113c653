"""How one file is spelled, and how its lines are split into cells."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

DOCUMENT_START = "-DOCSTART-"
CONLLU_NAMES = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
RECORD_FORMATS = ("jsonl", "json", "parquet", "data set")

#: Lines that are comments wherever they stand.
COMMENT = re.compile(r"# \w[\w .-]* =( |$)|#(begin|end) document")
QUOTED = re.compile(r'"([^"]|"")+"')
_HASHTAG = re.compile(r"#\w+(\s|$)")
_BLANKS = re.compile(r"[ \t]+")


@dataclass(frozen=True)
class Dialect:
    """What the readers need to know of a file. `sniffing.find_dialect` decides it.

    Attributes:
        format: One of `reading.FORMATS`, "svmlight" or "data set".
        delimiter: What separates cells. A space stands for any run of spaces and tabs.
        header: The line on which the header ends, from 1; or 0.
        names: The columns' names, if there is a header.
        width: The number of columns.
        patterns: What the cells of some columns match. It tells a comment from a row that starts with `#`.
        ragged: Whether rows may have further cells, which are no columns.
        leading: In such a file with predictions, how many columns are a row's first cells. The others are its last.
        multiwords: Whether the first column numbers the words, and rows with a range or a decimal are none.
        ids: The columns in which a new value starts a sentence.
        hidden: Those of `ids` that the header or the user names as ids. They do not count as columns.
        counter: The column that numbers a sentence's tokens, if only its new start ends a sentence.
        lists: If a row is a whole sentence, "brackets" or "spaces" for each column with a value per token.
    """

    format: str
    delimiter: str = " "
    header: int = 0
    names: Sequence[str] = ()
    width: int = 0
    patterns: Mapping[int, re.Pattern[str]] = field(default_factory=dict)
    ragged: bool = False
    leading: int = 0
    multiwords: bool = False
    ids: Sequence[int] = ()
    hidden: Sequence[int] = ()
    counter: int | None = None
    lists: Mapping[int, str] = field(default_factory=dict)

    @property
    def split(self) -> Callable[[str], list[str]]:
        """The function that splits a line of a column file."""
        split = split_spaces if self.delimiter == " " else split_tabs
        leading, trailing = self.leading, self.width - self.leading

        def from_both_ends(line: str) -> list[str]:
            row = split(line)
            if len(row) <= leading:
                return row
            rest = [""] * trailing + row[leading:]
            return row[:leading] + rest[len(rest) - trailing :]

        return from_both_ends if leading else split

    def is_comment(self, line: str, opens_sentence: bool) -> bool:
        """Return whether a line that starts with `#` is a comment. Before a sentence, any that is no row is one."""
        if COMMENT.match(line) or (self.delimiter != " " and line[1:2] == " " and self.delimiter not in line):
            return True
        if not opens_sentence or self.format == "crfsuite" or _HASHTAG.match(line):
            return False
        row = self.split(line) if self.delimiter in " \t" else line.split(self.delimiter)
        if len(row) != self.width:
            return True
        return any(
            re.search(r"\w", row[at]) and not pattern.fullmatch(row[at]) for at, pattern in self.patterns.items()
        )


def split_spaces(line: str) -> list[str]:
    return line.split() if line.isascii() else _BLANKS.split(line.lstrip(" \t"))  # other spaces belong to the token


def split_tabs(line: str) -> list[str]:
    cells = line.split("\t")
    return [cell.strip(" ") or cell for cell in cells] if " " in line else cells


def split_quoted(line: str) -> list[str]:
    """Return tab-separated cells as spreadsheets quote them. A lone quotation mark is a token."""
    if not line.replace('""', "").strip("\t") and '"""' not in line:  # every cell is empty
        return []
    return [cell[1:-1].replace('""', '"') if QUOTED.fullmatch(cell) else cell for cell in split_tabs(line)]


def starts_document(line: str) -> bool:
    return line[: len(DOCUMENT_START)].upper() == DOCUMENT_START
