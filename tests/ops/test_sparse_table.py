"""A sparse weight table holds, learns and predicts exactly what a dense one does."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_state, fitted
from hypothesis import example, given
from hypothesis import strategies as st
from oracles import random_corpus
from pytorch_lightning.callbacks import ModelCheckpoint

from vptorch import Tagger
from vptorch.ops.matrices import Bags, Sparse, Update
from vptorch.ops.sparse_table import SparseTable
from vptorch.ops.weights import add_entries, nonzero_entries, nonzero_rows
from vptorch.problems.settings import MODES
from vptorch.problems.tagging import chain

WHOLE = [f"t{number}" for number in range(40)]
WITH_PARTS = [f"a{number % 7}+b{number // 2}" + "+c" * (number % 3 == 0) for number in range(60)]
X, Y = random_corpus(0, 90, WHOLE, 7)
RANDOM = np.random.default_rng(0)


@example(9, 2, 17)
@given(st.integers(1, 9), st.integers(1, 70), st.integers(0, 99))
def test_it_holds_what_a_dense_table_holds(rows, columns, seed):
    torch.manual_seed(seed)
    dense, sparse = torch.zeros(rows, columns), SparseTable.zeros((rows, columns))
    for _ in range(seed % 9):
        cells = (torch.rand(seed) ** 3 * rows * columns).long()
        entries = Update(cells, torch.randint(-2, 3, cells.shape).float())
        before, kept = dense.clone(), sparse.clone()
        dense.view(-1).index_add_(0, *entries)
        add_entries(sparse, entries)
        assert torch.equal(kept[:], before)
    ids = torch.randint(rows, (6, 5), dtype=torch.int32)
    assert torch.equal(sparse[:], dense)
    assert torch.equal(sparse.index_select(0, ids[0].long())[1:], dense[ids[0, 1:]])
    assert torch.equal(nonzero_rows(sparse), dense.any(1))
    torch.testing.assert_close(nonzero_entries(sparse), nonzero_entries(dense), rtol=0, atol=0)
    for inputs in (Bags(ids), Sparse(ids.flatten(), torch.arange(30.0), torch.tensor([0, 4, 4, 30]))):
        for backend in ("auto", "torch"):
            assert torch.equal(sparse.scores(inputs, backend), inputs @ dense)


@pytest.fixture
def both(monkeypatch):
    """Return what a function gives with dense tables, and with sparse ones."""

    def both(function):
        monkeypatch.setattr(chain, "SPARSE_FROM", [])
        dense = function()
        monkeypatch.setattr(chain, "SPARSE_FROM", [(0, 0)])
        return dense, function()

    return both


def assert_same_weights(dense, sparse):
    dense, sparse = dense.model_, sparse.model_
    assert isinstance(dense.averaged, torch.Tensor)
    assert isinstance(sparse.averaged, SparseTable)
    assert dense.averaged.any()
    assert torch.equal(sparse.averaged[:], dense.averaged)
    assert torch.equal(sparse.log_squares, dense.log_squares)
    assert dense.last is sparse.last is None or torch.equal(sparse.last[:], dense.last)


@pytest.mark.parametrize("tags", [WHOLE, WITH_PARTS], ids=["whole", "parts"])
@pytest.mark.parametrize(
    "options",
    [{}, {"rule": "classic", "batch_size": 1}, {"loss": "crf"}, {"order": 2}, {"table_size": 50}],
    ids=str,
)
def test_every_kernel_learns_the_same(both, tags, options):
    corpus = random_corpus(1, 90, tags, 7)
    assert_same_weights(*both(lambda: Tagger(epochs=2, **options).fit(*corpus)))


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize(
    "data",
    [
        {"X": [[{"word": word, "size": len(word) % 2} for word in words] for words in X]},
        {"y": [[None, *tags[1:]] for tags in Y]},
        {"sample_weight": RANDOM.integers(1, 3, len(X))},
        {"vectors": [RANDOM.integers(-1, 2, (len(words), 3)) for words in X]},
    ],
    ids=lambda data: next(iter(data)),
)
def test_data_that_no_kernel_covers_is_learnt_the_same(both, data, batch_size):
    dense, sparse = both(lambda: Tagger(epochs=2, batch_size=batch_size).fit(**{"X": X, "y": Y} | data))
    torch.testing.assert_close(sparse.model_.averaged[:], dense.model_.averaged)


def test_every_kind_of_prediction_is_the_same(both):
    X, Y = random_corpus(1, 90, WITH_PARTS, 7)

    def results():
        tagger = Tagger(epochs=2, vote=True).fit(X, Y).calibrate(*random_corpus(2, 300, WITH_PARTS, 7))
        tags = [tagger.predict(X[:9], mode) for mode in MODES] + [tagger.predict(X[:1]), tagger.vote_shares(X[:2])]
        names = [name for features in tagger.top_features(1).values() for name, _ in features]
        numbers = [*tagger.predict_margins(X[1:2])[0], *tagger.predict_marginals(X[1:3])[0][0].values()]
        numbers += [*tagger.transition_features_.values(), *tagger.state_features_.values()]
        numbers += [amount for _, amount in tagger.explain(X[1], 0)["reasons"]]
        return [tags, names, tagger.set_params(backend="torch").predict(X)], numbers

    (exact, numbers), (found, found_numbers) = both(results)
    assert found == exact
    assert found_numbers == pytest.approx(numbers, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"prune": 0.3}, {"max_bytes": 14_000}], ids=str)
def test_the_saved_model_is_the_same(both, options):
    def saved():
        Tagger(epochs=2).fit(X, Y).save("model", **options)
        return {file.name: file.read_bytes() for file in Path("model").iterdir()}, Tagger.load("model")

    (files, dense), (found, sparse) = both(saved)
    assert found == files
    assert_same_weights(dense, sparse)
    for twin in (pickle.loads(pickle.dumps(sparse)), copy.deepcopy(sparse)):
        assert twin.predict(X) == dense.predict(X)


def test_a_warm_start_and_early_stopping_are_the_same(both):
    more = random_corpus(3, 40, [*WHOLE[:5], "new"], 7)
    assert_same_weights(*both(lambda: Tagger(epochs=2).fit(X, Y).partial_fit(*more)))
    assert_same_weights(*both(lambda: Tagger(epochs=9).fit(X, Y, validation=more)))


def test_a_checkpoint_is_the_same_and_resumes(both):
    def resumed():
        fitted(max_epochs=1, callbacks=[ModelCheckpoint("checkpoints", "first", enable_version_counter=False)])
        return fitted(ckpt_path="checkpoints/first.ckpt", max_epochs=3)

    dense, sparse = both(resumed)
    assert isinstance(sparse.learner.weights, SparseTable)
    assert_same_state(sparse, dense)
    assert_same_state(sparse, fitted(max_epochs=3))


def test_by_default_the_memory_for_many_tags_follows_the_updated_cells():
    tags = [f"t{number}" for number in range(500)]
    table = Tagger(table_size=10_000).fit(*random_corpus(0, 300, tags, 9)).model_.last
    assert table.used < table.shape[0] * table.shape[1] / 10
