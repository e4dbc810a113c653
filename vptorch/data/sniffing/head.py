"""What a dialect is decided from: the rows at the head of a file, and hints."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vptorch.data.table import Key
from vptorch.data.text import Layout

HEAD_LINES = 200  # the dialect is decided from this many lines
TITLE_ROWS = 10  # a header is looked for among this many rows

SPAN_TAG = re.compile(r"[Oo]|[BIESLUM]([-_].+)?")
NAME = re.compile(r"#?[^\W\d].{0,40}|#|")
LIST = re.compile(r"\[.*\]", re.DOTALL)

Cells = tuple[str, ...]  # one column of the head


@dataclass(frozen=True)
class Hints:
    """What is known before a file is opened.

    `format`, `sentence` and `header` are the user's options, and `columns` the names that the user has used. `layout`
    is the training data's. With `scored`, the file is one that predictions were added to.
    """

    format: str = "auto"
    sentence: Key | None = None
    header: bool | None = None
    columns: Collection[str] = ()
    layout: Layout | None = None
    scored: bool = False


class Row(NamedTuple):
    line: int  # the one on which it ends, from 1
    cells: list[str]  # none in an empty row


def commonest_width(widths: Sequence[int]) -> int:
    return Counter(widths).most_common(1)[0][0] if widths else 0
