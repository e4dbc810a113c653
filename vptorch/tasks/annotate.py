"""Adding a model's predictions to the lines of a file."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

from torch import Tensor

from vptorch.data.columns import read_pages
from vptorch.data.files import Source, name_of, read_lines, with_cell
from vptorch.data.table import Table
from vptorch.data.text import Text
from vptorch.data.vectors import is_example, parse_svmlight
from vptorch.errors import InputError
from vptorch.structures.base import Batch
from vptorch.tasks.model import Model
from vptorch.tasks.tagging import Tagging


def annotate(model: Model, decode: Callable[[Batch], Tensor], source: Source, encoding: str) -> Iterator[str]:
    """The annotated file, piece by piece."""
    task = model.task
    if isinstance(task, Tagging):
        for page in read_pages(source, encoding):
            text = model_inputs(task, page.table)
            tags = list(chain(*task.outputs(model.apply(decode, text), text)))
            yield page.annotated(tags, task.layout.label if task.layout else [])
    else:
        lines = list(read_lines(source, encoding))
        # The library's reader wants a label, so a row that starts with a feature or its qid gets one.
        labelled = ["0 " + line if is_example(line) and ":" in line.split()[0] else line for line in lines]
        examples = parse_svmlight(labelled, name_of(source))
        outputs = iter(task.outputs(model.apply(decode, examples), examples).tolist())
        yield "".join(with_cell(line, " ", str(next(outputs))) if is_example(line) else line for line in lines)


def model_inputs(task: Tagging, table: Table) -> Text:
    """The columns that the model reads, whether or not the file has the gold column, which is never among them."""
    width = len(table.columns)
    if not width:
        return table.unlabelled([])
    if width < task.width:
        raise InputError(f"{table.place()(0, 0)}: found {width} column(s), but the model reads {task.width} per token")
    text = table.unlabelled(_input_columns(task, table))
    last = text.columns[-1]
    tags = set(last.values) - set(task.tags_in_input)
    if task.width > 1 and tags and tags <= set(task.tagset.labels) and last is table.columns[-1]:
        raise InputError(
            f"{table.place()(0, 0)}: the model reads {task.width} input columns, but the last column here holds tags "
            f"such as {min(tags)!r}. An input column is missing"
        )
    return text


def _input_columns(task: Tagging, table: Table) -> list[int]:
    layout, width = task.layout, len(table.columns)
    if layout is not None and width > task.width:
        with suppress(InputError):  # the model's column names mean nothing in this file
            numbered = [key for key in layout.inputs if isinstance(key, int)]
            if numbered and not table.names:
                labels = [] if width >= layout.width else [int(key) for key in layout.label]
                return [table.index(key - sum(label < key for label in labels)) for key in numbered]
            if not numbered:
                return [table.index(key) for key in layout.inputs]
    if table.is_conllu:
        if task.width > 1:
            raise InputError(f"{table.source} is CoNLL-U, but the model reads {task.width} unnamed input columns")
        return [table.index("form")]
    return list(range(task.width))
