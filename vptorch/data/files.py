"""Opening the user's files."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike
from typing import Any

from vptorch.errors import InputError

Source = str | PathLike[str]  # "-" is standard input


def name_of(source: Source) -> str:
    return "standard input" if source == "-" else str(source)


def with_cell(line: str, separator: str, cell: str) -> str:
    """The line with one more column, and the same line end."""
    body = line.rstrip("\r\n")
    return body.rstrip(" \t") + separator + cell + (line[len(body) :] or "\n")


@contextmanager
def opened(source: Source) -> Iterator[Any]:
    """The bytes of a file, unzipped if they are gzipped. A failure to read them becomes an `InputError`."""
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as raw:
            stream: Any = raw
            yield gzip.GzipFile(fileobj=raw) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name_of(source)}: {getattr(error, 'strerror', None) or error}") from None


def read_lines(source: Source, encoding: str) -> Iterator[str]:
    """Lines with their ends as they are, less a byte order mark."""
    number = 0
    with opened(source) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding, newline="")
        except LookupError:
            raise InputError(f"unknown encoding {encoding!r}") from None
        try:
            for number, line in enumerate(text, 1):
                yield line if number > 1 else line.removeprefix("\ufeff")
        except UnicodeError as error:
            number += 1 + getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
            raise InputError(
                f"{name_of(source)}, line {number}: this is not {encoding} text. Save the file as UTF-8, or name its "
                "encoding, such as latin-1 or utf-16 (encoding= in Python, --data.encoding or --encoding in commands)"
            ) from None
        finally:
            text.detach()
