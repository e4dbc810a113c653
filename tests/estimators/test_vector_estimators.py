import numpy as np
import pytest
import torch
from helpers import GRADES, QID, X, Y
from scipy import sparse
from sklearn.datasets import make_circles
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from vptorch import Classifier, Ranker


@parametrize_with_checks([Classifier(), Classifier("rbf", vote=True), Classifier("poly", 2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search():
    points, rings = make_circles(120, noise=0.05, factor=0.4, random_state=0)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Classifier()), {"classifier__kernel": ["linear", "poly"]}, cv=2
    )
    assert search.fit(points, rings).best_params_ == {"classifier__kernel": "poly"}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize(
    "convert", [torch.tensor, sparse.csr_matrix, sparse.coo_array, lambda X: torch.tensor(X).to_sparse()]
)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_containers_give_the_same_model(convert, kernel):
    expected = Classifier(kernel).fit(X, Y).predict(X)
    assert (Classifier(kernel).fit(convert(X), torch.tensor(Y)).predict(convert(X)) == expected).all()


@pytest.mark.parametrize("labels", [["cat", "dog", "é"], [-1, 5, 70], [True, False, True], [1.0, 2.0, 4.0]])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_any_labels_survive_saving(labels, kernel):
    y = np.array(labels)[Y]
    classifier = Classifier(kernel, vote=True).fit(X, y)
    classifier.save("model")
    predicted = Classifier.load("model").predict(X, "voted")
    assert predicted.dtype == y.dtype
    assert (predicted == classifier.predict(X, "voted")).all()
    assert (predicted == y).mean() > 0.8


def test_defaults_do_not_depend_on_scale():
    scaled = X * 2.0 ** np.arange(-20, 20, 5)
    np.testing.assert_array_equal(*(Classifier().fit(data, Y).decision_function(data) for data in (X, scaled)))
    np.testing.assert_array_equal(*(Classifier("rbf").fit(data, Y).predict(data) for data in (X, X * 1024)))
    np.testing.assert_array_equal(
        Ranker().fit(X, GRADES, QID).predict(X), Ranker().fit(scaled, GRADES * 9, QID).predict(scaled)
    )


@pytest.mark.parametrize("update", ["graded", "classic"])
def test_ranker_takes_unsorted_queries(update):
    ranker = Ranker(update, vote=True).fit(X, GRADES, qid=[f"q{query:02}" for query in QID])
    order = QID.argsort(kind="stable")
    assert ranker.score(X, GRADES, QID) == pytest.approx(ranker.score(X[order], GRADES[order], QID[order]))
    assert ranker.score(X, GRADES, QID) > 0.85
    voted = ranker.predict(X, "voted", QID)
    np.testing.assert_allclose(voted[order], ranker.predict(X[order], "voted", QID[order]))
    np.testing.assert_allclose(voted, ranker.vote_shares(X, QID), atol=1e-9)
    np.testing.assert_allclose(np.bincount(QID, voted), 1)


def test_classic_ranking_update_is_best_minus_chosen_and_a_tie_is_a_mistake():
    ranker = Ranker("classic", "classic", epochs=1).fit(np.eye(3), [2, 0, 1], [0, 0, 0])
    assert ranker.predict(np.eye(3), "last").tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Classifier().fit(np.where(X[3, 2] == X, np.nan, X), Y), "row 3, feature 2: NaN"),
        (lambda: Ranker().fit(sparse.csr_array(np.where(X[3, 2] == X, np.inf, X)), Y, QID), "row 3, feature 2"),
        (lambda: Classifier().fit(sparse.csr_array(([1.0, 1.0], [1, 2], [0, 1, 2]), (2, 2)), [0, 1]), "not a valid"),
        (lambda: Classifier().fit(X, Y[1:]), r"\[200, 199\]"),
        (lambda: Classifier().fit(X, Y * 0), "one class"),
        (lambda: Classifier().fit(X, Y).predict(X[:, 1:]), "7 features"),
        (lambda: Classifier().fit(X, Y).predict(X, "voted"), "vote=True"),
        (lambda: Classifier("poly", 9).fit(X * 1e6, Y), "overflow"),
        (lambda: Ranker().fit(X, Y, QID[1:]), r"qid must have shape \(200,\)"),
        (lambda: Ranker().fit(X, Y), "no query ids"),
        (lambda: Ranker().fit(X, Y * 0, QID), "different relevance"),
        (lambda: Ranker(vote=True).fit(X, Y, QID).predict(X, "voted"), "give qid"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sparse_matrix_with_repeated_entries_is_scaled_as_its_array_is(dtype):
    random = np.random.default_rng(0)
    values = np.abs(random.normal(size=300)).astype(dtype) + 1
    columns = np.tile([0, 1, 4, 4, 2], 60) * np.append(np.ones(297, int), [0, 0, 0])
    matrix = sparse.csr_array((np.where(columns == 1, -values, values), columns, np.arange(61) * 5), (60, 6))
    found, expected = (Classifier().fit(X, np.arange(60) % 3).model_ for X in (matrix, matrix.toarray()))
    torch.testing.assert_close(vars(found.problem.scaling), vars(expected.problem.scaling))
    torch.testing.assert_close(found.averaged, expected.averaged)
    assert matrix.nnz == 300
