"""Numbering the strings in Python's lists of sentences, with no bytecode for each. `Column.of` is the definition.

The kernel calls functions of Python's stable C interface, on objects that it knows by their addresses. It holds the
interpreter's lock, and takes only plain lists, tuples and strings, so no other code runs that could free one of them.
"""

import sys
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from vptorch.data.text import Column
from vptorch.jit.cache import compile_cached
from vptorch.jit.lanes import prefetch_address
from vptorch.jit.threads import OPTIONS, at, inlined

AHEAD = 8  # cells between asking for a string and needing it
_word = types.intp
_type = types.ExternalFunction("PyObject_Type", _word(_word))
_release = types.ExternalFunction("Py_DecRef", types.void(_word))
_size = types.ExternalFunction("PyObject_Size", _word(_word))
_hash = types.ExternalFunction("PyObject_Hash", _word(_word))
_of_list = types.ExternalFunction("PyList_GetItem", _word(_word, _word))
_of_tuple = types.ExternalFunction("PyTuple_GetItem", _word(_word, _word))
_compare = types.ExternalFunction("PyUnicode_Compare", types.intc(_word, _word))
_append = types.ExternalFunction("PyList_Append", types.intc(_word, _word))


@inlined
def _type_of(address: int) -> int:
    found = _type(address)
    _release(found)
    return found


def _number(sentences: int, offsets: NDArray, words: bool, classes: Any, values: int, codes: NDArray) -> bool:
    """Fill `codes` (columns, tokens), and a list in `values` for each column. Returns whether all was plain."""
    list_class, tuple_class, string_class = classes
    columns, tokens = codes.shape
    if _size(sentences) != len(offsets) - 1:
        return False
    for number in range(len(offsets) - 1):  # put the cells' addresses where their codes will be
        sentence, first = _of_list(sentences, number), offsets[number]
        if _type_of(sentence) != list_class or _size(sentence) != offsets[number + 1] - first:
            return False
        for token in range(first, offsets[number + 1]):
            codes[0, token] = _of_list(sentence, token - first)
    if not words:
        for token in range(tokens):
            prefetch_address(codes[0, min(token + AHEAD, tokens - 1)])
            row = codes[0, token]
            row_class = _type_of(row)
            if (row_class != tuple_class and row_class != list_class) or _size(row) != columns:
                return False
            for column in range(columns):
                codes[column, token] = _of_tuple(row, column) if row_class == tuple_class else _of_list(row, column)

    size = 1
    while size < 2 * tokens:
        size *= 2
    strings, hashes = np.empty(tokens + 1, np.int64), np.empty(tokens + 1, np.int64)  # by code + 1
    for column in range(columns):
        table, count = np.zeros(size, np.int32), 0  # linear probing; it holds code + 1
        for token in range(tokens):
            prefetch_address(codes[column, min(token + AHEAD, tokens - 1)])
            cell = codes[column, token]
            if _type_of(cell) != string_class:
                return False
            hashed = _hash(cell)
            place = hashed & (size - 1)
            while table[at(place)]:
                entry = at(table[at(place)])
                if strings[entry] == cell or (hashes[entry] == hashed and _compare(strings[entry], cell) == 0):
                    break
                place = (place + 1) & (size - 1)
            if not table[at(place)]:
                count += 1
                table[place], strings[count], hashes[count] = count, cell, hashed
                if _append(_of_list(values, column), cell):
                    raise MemoryError
            codes[column, token] = table[at(place)] - 1
    return True


_number_holding_lock = compile_cached(_number, **OPTIONS)


def columns_of(sentences: list[Any], offsets: NDArray) -> list[Column] | None:
    """Return the columns of sentences that are lists of strings, or of equally long rows of strings; or else None."""
    first = next(token for sentence in sentences for token in sentence)
    words, has_lock = type(first) is str, getattr(sys, "_is_gil_enabled", lambda: True)()
    if not has_lock or not (words or (type(first) in (tuple, list) and first)):
        return None
    values: list[list[str]] = [[] for _ in range(1 if words else len(first))]
    codes = np.empty((len(values), offsets[-1]), np.int64)
    if not _number_holding_lock(id(sentences), offsets, words, (id(list), id(tuple), id(str)), id(values), codes):
        return None
    return list(map(Column, values, codes))
