"""One contract for every structure, and the learner against naive versions of the algorithm."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import PROBLEMS, TEMPLATES, vectors
from oracles import NaiveTagger, random_corpus

import vptorch
from vptorch.data.sentences import text_of
from vptorch.learner import voting
from vptorch.learner.batch import Batch
from vptorch.learner.learner import Learner
from vptorch.learner.noise import Dropout, permutation, scrambled
from vptorch.learner.routes import Router
from vptorch.ops.matrices import Dense, Sparse, Update
from vptorch.ops.step import step
from vptorch.problems.classification.structure import Classes
from vptorch.problems.perceptron_model import PerceptronModel
from vptorch.problems.ranking.structure import Candidates
from vptorch.problems.registry import problem_named
from vptorch.problems.saving import load_model, save_model
from vptorch.problems.settings import MODES
from vptorch.problems.tagging.settings import TaggingSettings

CPU = torch.device("cpu")


class Run:
    """A training run that also stores a copy of every hypothesis with its votes."""

    def __init__(self, problem, rule):
        name, self.examples, options = PROBLEMS[problem]
        self.problem, self.corpus = problem_named(name).fit(
            self.examples, problem_named(name).settings_class(rule=rule, vote=True, **options)
        )
        self.structure = self.problem.structure
        self.learner = Learner(self.structure, self.problem.rule(), True, 0, CPU)
        self.copies, self.votes = [], []
        for batch in torch.arange(len(self.corpus)).split(4) * 3:
            Router(self.learner).learn(self.corpus, batch, 0)
            self.copies.append(self.learner.weights.clone())
            self.votes.append(len(batch) * (len(self.copies) + 1 if self.problem.rule().damping else 1))
        self.model = PerceptronModel.of(self.problem, self.learner)

    def decode(self, weights):
        return self.structure.decode(*self.structure.score(weights, self.corpus), self.corpus)


@pytest.fixture(scope="module", params=[(name, rule) for name in PROBLEMS for rule in ("classic", "adaptive")], ids=str)
def trained(request):
    return Run(*request.param)


def test_lazy_average_equals_average_of_copies(trained):
    total = sum(copy.double() * votes for copy, votes in zip(trained.copies, trained.votes, strict=True))
    assert total.any()
    torch.testing.assert_close(trained.model.averaged, (total / sum(trained.votes)).float())


@pytest.mark.parametrize("block", [1, 3000, 1 << 23])
def test_votes_equal_naive_votes(trained, block, monkeypatch):
    monkeypatch.setattr(voting, "BLOCK_NUMBERS", block)
    tally = voting.count_votes(trained.structure, trained.model.history, trained.corpus)
    expected = torch.zeros_like(tally)
    for copy, votes in zip(trained.copies, trained.votes, strict=True):
        outputs = trained.decode(copy)
        if trained.problem.name == "entities":  # for each span that it has, and against each other
            has = outputs[:, :, None] == torch.arange(trained.structure.labels)
            expected += torch.where(has, votes, -votes).flatten(1)
            continue
        if trained.problem.name != "ranking":
            expected[torch.arange(len(outputs)), outputs] += votes
            continue
        for rows in torch.arange(len(outputs)).tensor_split(trained.corpus.offsets[1:-1]):
            top = rows[outputs[rows] == outputs[rows].max()]
            expected[top, 0] += votes / len(top)
    torch.testing.assert_close(tally, expected)


def test_sampling_follows_survival(trained):
    history, generator = trained.model.history, torch.Generator().manual_seed(0)
    draws = Counter(history.draw(generator) for _ in range(3000))
    assert draws[0] == 0
    for number, (copy, votes) in enumerate(zip(trained.copies, trained.votes, strict=True), 1):
        expected = 3000 * votes / sum(trained.votes)
        assert abs(draws[number] - expected) < 4 * expected**0.5 + 1
        torch.testing.assert_close(trained.structure.table_of(history.hypothesis(number)), copy)
    sampled = trained.model.weights("sampled")
    assert any(torch.allclose(sampled, copy, atol=1e-5) for copy in trained.copies)


def test_capped_vote_uses_real_hypotheses(trained):
    history = trained.model.history.subsampled(3)
    assert len(history) == 3
    assert history.votes.sum() == pytest.approx(sum(trained.votes))
    for number in range(3):
        table = trained.structure.table_of(history.hypothesis(number))
        assert any(torch.allclose(table, copy, atol=1e-5) for copy in trained.copies)


def test_prediction_scores_at_least_as_high_as_gold(trained):
    weights, corpus, structure = trained.copies[0], trained.corpus, trained.structure
    gold, predicted = structure.cost_augmented_decode(*structure.score(weights, corpus), corpus, 0.0)
    cells, values = structure.direction(corpus, gold, predicted)
    # A kernel's coefficients are no coordinates: its inner product goes through the scores of the stored examples.
    coordinates = structure.score(weights, corpus)[0] if trained.problem.dual else weights
    assert weights.any()
    assert values.any()
    assert coordinates.flatten()[cells] @ values.to(coordinates.dtype) <= 1e-4
    assert (coordinates.flatten()[cells] * values).any()
    assert not structure.direction(corpus, gold, gold).values.any()


def test_saved_model_predicts_alike_in_every_mode(trained, tmp_path):
    save_model(trained.model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    trained.model.generator.manual_seed(0)
    for mode in MODES:
        np.testing.assert_equal(loaded.predict(trained.examples, mode), trained.model.predict(trained.examples, mode))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "tags", [["O", "B-x", "I-x", "B-y", "I-y"], list("abcdefghijklmnopqrs"), ["a|b", "a|c", "b|c|d", *"efg"]]
)
def test_chain_kernels_equal_definition(order, tags):
    task, corpus = problem_named("tagging").fit(text_of(*random_corpus(0, 900, tags, 9)), TaggingSettings(order=order))
    check_kernels(task.structure, corpus, noisy=order == 1)


@pytest.mark.parametrize("width", [3, 16, 37])
@pytest.mark.parametrize("structure", [Classes(0, 2), Classes(0, 19), Candidates(0, True), Candidates(0, False)])
def test_dense_kernels_equal_definition(width, structure):
    draw, ranking = torch.Generator().manual_seed(width), isinstance(structure, Candidates)
    offsets = torch.tensor([0, 1, 9, 30, 31, 200]) if ranking else torch.arange(201)
    targets = torch.randint(3 if ranking else structure.columns, (200,), generator=draw)
    inputs, structure.features = Dense(torch.randint(-1, 2, (200, width), generator=draw).float()), width
    check_kernels(structure, Batch(inputs, offsets, targets.float() if ranking else targets), tolerance=1e-4 * ranking)


@pytest.mark.parametrize("classes", [2, 19])
def test_the_kernel_for_sparse_classes_equals_its_definition(classes):
    draw, offsets = torch.Generator().manual_seed(0), torch.arange(201) ** 2 // 40
    ids, values = torch.randint(30, (1000,), generator=draw), torch.randint(-2, 3, (1000,), generator=draw).float()
    targets = torch.randint(classes, (200,), generator=draw)
    check_kernels(Classes(30, classes), Batch(Sparse(ids, values, offsets), torch.arange(201), targets))


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
def test_a_shuffle_is_the_order_of_its_keys_also_where_they_are_close(count, monkeypatch):
    assert torch.equal(permutation(count, 5, CPU), scrambled(count, 5, CPU).argsort())
    monkeypatch.setattr("vptorch.learner.noise.scrambled", lambda *_: -torch.arange(count))
    assert permutation(count, 5, CPU).tolist() == list(reversed(range(count)))


def check_kernels(structure, corpus, noisy=False, tolerance=0):
    """Whole numbers make many ties, which must fall alike."""
    draw, noise = torch.Generator().manual_seed(0), Dropout(0.3, 0, CPU).noise(5)
    weights = torch.randint(-3, 4, structure.shape, generator=draw).float()
    weights[[0, structure.features % len(weights)]] = 0
    assert torch.equal(structure.predict(weights, corpus), structure.decode(*structure.score(weights, corpus), corpus))
    for examples in (torch.randperm(len(corpus), generator=draw), torch.tensor([2]), torch.arange(0)):
        wrong, *update = structure.fused_update(weights, corpus, 2.0, noise if noisy else None)(examples.numpy())
        batch = corpus[examples]
        batch = batch.reading(batch.inputs.dropped_out(noise)) if noisy else batch
        gold, predicted = structure.cost_augmented_decode(*structure.score(weights, batch), batch, 2.0)
        assert wrong == (gold != predicted).sum()
        updates = map(torch.from_numpy, update), structure.direction(batch, gold, predicted)
        totals = (torch.zeros(weights.numel()).index_add_(0, *update) for update in updates)
        torch.testing.assert_close(*totals, rtol=0, atol=tolerance)


@pytest.mark.parametrize("damping", [0.0, 10.0])
def test_step_kernel_equals_definition(damping):
    results = []
    for backend in ("auto", "torch"):
        torch.manual_seed(0)
        weights, records = torch.zeros(50), torch.zeros(50, 2, dtype=torch.float64)
        updates = [Update(torch.randint(50, (size,)), torch.randint(-2, 3, (size,)).float()) for size in (200, 0, 9000)]
        changes = [step(weights, records, update, damping, 7.0 * turn, backend) for turn, update in enumerate(updates)]
        results.append((weights, records, [torch.zeros(50).index_add_(0, *change) for change in changes]))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(("order", "tags"), [(1, "xyz"), (2, "xyz"), (2, "uvwxyz")])
def test_classic_tagger_is_the_naive_perceptron(order, tags):
    X, y = random_corpus(1, tags=tags, longest=3)
    X, y = X[1:] + [[word] for word in X[0]], y[1:] + [[tag] for tag in y[0]]
    naive = NaiveTagger(X, y, 3, order, crossed=order == 2 and len(tags) == 3)
    tagger = vptorch.Tagger(TEMPLATES, order, "classic", 3, 1, vote=True, shuffle=False).fit(X, y)
    model, last = tagger.model_, naive.copies[-1]

    rows = model.problem.inputs.sparse(text_of(X)).ids.tolist()
    inputs = [(word, before) for words in X for word, before in zip(words, [None, *words], strict=False)]
    for (word_row, before_row), (word, before) in zip(rows, inputs, strict=True):
        for row, feature in ((word_row, ("word", word)), (before_row, ("previous word", before))):
            assert model.last[row, : len(tags)].tolist() == [last[feature, tag] for tag in tags]
    assert sorted(model.last[model.last != 0].tolist()) == sorted(filter(None, last.values()))

    assert tagger.predict(X, "last") == [naive.predict(words, last) for words in X]
    for words, voted, shares in zip(X[:4], tagger.predict(X, "voted"), tagger.vote_shares(X), strict=False):
        ballots = [naive.predict(words, copy) for copy in naive.copies]
        counts = [Counter(column) for column in zip(*ballots, strict=True)]
        assert [count[tag] for count, tag in zip(counts, voted, strict=True)] == [max(c.values()) for c in counts]
        assert shares == pytest.approx([max(count.values()) / len(ballots) for count in counts])


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("density", [1, 0.08])
def test_classic_classifier_is_freund_and_schapires(kernel, density, monkeypatch):
    monkeypatch.setattr("vptorch.problems.classification.problem.KERNEL_BLOCK", 16)
    examples = vectors(density)
    X, y = examples.features.toarray(), examples.targets
    distances = ((X[:, None] - X) ** 2).sum(2)
    gram = {"linear": 1 + X @ X.T, "poly": (1 + X @ X.T / 4) ** 2, "rbf": np.exp(-distances / 256)}[kernel]
    scores, copies = np.zeros((60, 3)), []
    for example in list(range(60)) * 2:
        guess = scores[example].argmax()
        scores[:, y[example]] += gram[example] * (guess != y[example])
        scores[:, guess] -= gram[example] * (guess != y[example])
        copies.append(scores.copy())
    gamma = 1 / 4 if kernel == "poly" else 1 / 256
    classifier = vptorch.Classifier(kernel, 2, "classic", 2, 1, True, gamma=gamma, shuffle=False).fit(X, y)
    np.testing.assert_allclose(classifier.decision_function(X, "last"), scores, atol=1e-3)
    np.testing.assert_allclose(classifier.decision_function(X), np.mean(copies, 0), atol=1e-3)
    if kernel != "rbf":  # whole numbers, so ties fall alike
        np.testing.assert_allclose(classifier.vote_shares(X), np.eye(3)[np.argmax(copies, 2)].mean(0))


def mistakes(estimator):
    return len(estimator.model_.history) - 1


@pytest.mark.parametrize("choices", [2, 5, 50])
@pytest.mark.parametrize("problem", ["classification", "ranking"])
def test_mistake_bound(problem, choices):
    draw, margin = np.random.default_rng(choices), 0.1
    options = {"rule": "classic", "batch_size": 1, "vote": True, "epochs": 40}
    if problem == "ranking":
        X, teacher = draw.normal(size=(150, choices, 4)), draw.normal(size=4)
        scores = X @ teacher / np.linalg.norm(teacher)
    else:
        X, teacher = draw.normal(size=(150, 4)), draw.normal(size=(4, choices))
        scores = X @ teacher / np.linalg.norm(teacher)
    top = np.sort(scores)
    X, best = (part[top[:, -1] - top[:, -2] > margin] for part in (X, scores.argmax(1)))
    if problem == "ranking":
        radius = np.linalg.norm(X - X[np.arange(len(X)), best][:, None], axis=2).max()
        rows = X.reshape(-1, 4), np.eye(choices)[best].ravel(), np.arange(len(X)).repeat(choices)
        estimator = vptorch.Ranker("classic", **options).fit(*rows)
    else:
        radius = 2**0.5 * np.linalg.norm(X, axis=1).max()
        rows = X, best
        estimator = vptorch.Classifier(fit_intercept=False, **options).fit(*rows)
    assert 0 < mistakes(estimator) <= (radius / margin) ** 2
    assert estimator.score(*rows) > 0.95


def test_mistake_bound_for_tagging():
    """Each of nine words has one tag. The indicator weights have norm 3, and a wrong path loses at least 1."""
    y = random_corpus(0, 200)[1]
    X = [[f"{tag}{place % 3}" for place, tag in enumerate(row)] for row in y]
    tagger = vptorch.Tagger(["word[0]"], rule="classic", batch_size=1, vote=True).fit(X, y)
    squared_radius = 2 * (4**2 + 5**2)  # four emissions and five transitions, for gold and for the guess
    assert 0 < mistakes(tagger) <= squared_radius * 9
    assert tagger.predict(X, "last") == y
