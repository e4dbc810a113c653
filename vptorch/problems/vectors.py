"""What classification and ranking share: examples that are rows of numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from vptorch.data.files import Source, name_of, read_lines, with_cells
from vptorch.data.formats.svmlight import is_example, parse_svmlight, read_svmlight
from vptorch.data.vectors import Columns, Vectors, vectors_of
from vptorch.problems.base import PredictOptions, refuse_tagging_options
from vptorch.problems.perceptron import PerceptronProblem
from vptorch.problems.scaling import Scaling
from vptorch.problems.splits import Splits


class VectorSplits(Splits):
    extra = "qid"

    def read(self, split: str, source: Any, name: str | None) -> Vectors:
        if hasattr(source, "with_format"):
            return vectors_of(source, name or "the data set", self.options.label, self.options.inputs)
        return read_svmlight(source, self.options.encoding)

    def of_python(self, split: str, X: Any, y: Any, extra: Any = None) -> Vectors:
        features = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, float)
        return Vectors(features, np.asarray(y), None if extra is None else np.asarray(extra))


class VectorProblem(PerceptronProblem):
    """The table has a row for each feature, then one for the bias. `columns` names the features, if the data did."""

    scaling: Scaling
    columns: Columns | None

    @classmethod
    def splits_class(cls) -> type[Splits]:
        return VectorSplits

    def scaled(self, examples: Vectors, dtype: type = np.float64) -> Any:
        """Return the examples' features as the model reads them."""
        return self.scaling(examples.features_for_model(len(self.scaling), self.columns), dtype)

    def contents(self, examples: Vectors, corpus: Any) -> list[Any]:
        matrix = examples.features
        numbers = [matrix] if isinstance(matrix, np.ndarray) else [matrix.data, matrix.indices, matrix.indptr]
        return [*numbers, examples.targets, examples.queries]

    def feature_names(self, rows: list[int]) -> list[str]:
        return [f"feature {row}" if row < len(self.scaling) else "bias" for row in rows]

    def annotate(self, model: Any, source: Source, reader: Any, options: PredictOptions) -> Iterator[str]:
        refuse_tagging_options(model, options)
        lines = read_lines(source, reader.encoding)
        # The library's reader wants a label, so a row that starts with a feature or its qid gets one.
        labelled = ["0 " + line if is_example(line) and ":" in line.split()[0] else line for line in lines]
        examples = parse_svmlight(labelled, name_of(source))
        cells = iter(self.cells(model, examples, options))
        yield "".join(with_cells(line, " ", [next(cells)]) if is_example(line) else line for line in lines)

    def cells(self, model: Any, examples: Vectors, options: PredictOptions) -> list[str]:
        """Return what `annotate` adds to each example's line."""
        return list(map(str, model.predict(examples, options.mode, options.max_voters).tolist()))
