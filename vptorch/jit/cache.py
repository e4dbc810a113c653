"""The cache of compiled kernels.

Numba renews a kernel's machine code only when the kernel's own file changes, although that code also holds the kernels,
vector operations and constants that the file imports. Here it follows all of those files.
"""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from xxhash import xxh3_64_hexdigest

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from vptorch\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def enable_caching(compiled: Any) -> None:
    # RuntimeError: no folder can be written to. OSError: there are no source files, as in a zipped package.
    # AttributeError: a later Numba keeps its stamp elsewhere, and then follows the kernel's own file.
    with suppress(RuntimeError, OSError, AttributeError):
        stamp = source_stamp(Path(compiled.py_func.__code__.co_filename))
        compiled.enable_caching()
        compiled._cache._cache_file._source_stamp = stamp, numba.config.BOUNDSCHECK


@cache
def source_stamp(path: Path) -> str:
    """A checksum of a file and of all the package's files that it imports, directly or through others."""
    source = path.read_text("utf-8")
    stamps = [source]
    for module, names in _IMPORT.findall(source):
        place = PACKAGE.joinpath(*module.split("."))
        files = [place.with_suffix(".py"), *(place / f"{name}.py" for name in re.findall(r"\w+", names))]
        stamps += [source_stamp(file) for file in files if file.is_file()]
    return xxh3_64_hexdigest("".join(stamps).encode())
