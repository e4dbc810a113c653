"""Steps on a card: they learn what the CPU's do, wait for nothing, and give way to plain torch if a check fails."""

import pytest
import simulated_cuda
import torch
from cards import CARD, simulated
from helpers import PROBLEMS
from oracles import random_corpus
from step_cost import step_cost

import vptorch
from vptorch.data.sentences import text_of
from vptorch.learner import capture, routes
from vptorch.learner.learner import Learner
from vptorch.learner.routes import Router
from vptorch.ops import step_triton, trust
from vptorch.ops.chain import fused_triton, partition_triton, viterbi_triton
from vptorch.problems.registry import problem_named

X, Y = random_corpus(0, 8, ["O", "B-x", "I-x", "B-y"], 3)
REGULAR = {name: PROBLEMS[name] for name in ("crossed pairs", "parts", "dense classes", "graded ranking")} | {
    "chain": ("tagging", text_of(X, Y), {}),
    "transition features": ("tagging", text_of(X, Y), {"features": ["word[0]", "tag[-1] word[0]"]}),
    "weights and partial labels": ("tagging", text_of(X, [[None, *row[1:]] for row in Y], weights=[1, 3] * 4), {}),
    "vectors": ("tagging", text_of(X, Y, [torch.eye(len(row), 4) for row in X]), {}),
}
FRACTIONAL = ("dense classes", "graded ranking", "vectors")  # sums of their features round in another order


def prepared(name, device, graphs):
    """A router with a new learner, the corpus on the device, and the number of factors in each example."""
    task, examples, options = REGULAR[name]
    kind = problem_named(task)
    problem, corpus = kind.fit(examples, kind.settings_class(**options))
    problem.to(device)
    learner = Learner(problem.structure, problem.rule(), True, 0, device)
    return Router(learner, graphs=graphs), corpus.to(device), corpus.offsets.diff()


def trained(name, device, graphs=False):
    router, corpus, lengths = prepared(name, device, graphs)
    batches, learner = torch.tensor([[1, 2], [3, 0], [4, 1]]), router.learner
    wrong = [int(router.learn(corpus, batch.to(device), int(lengths[batch].sum()))) for batch in batches]
    if graphs:
        assert router.fixed_steps._replays
    second = learner.structure.table_of(learner.history().hypothesis(2))
    return learner.weights.cpu(), learner.averaged().cpu(), second.cpu(), wrong


@pytest.mark.parametrize("problem", REGULAR)
def test_replayed_steps_equal_the_cpus(problem, tf32):
    found, tolerance = trained(problem, CARD, graphs=True), 0.002 if problem in FRACTIONAL else 0
    assert found[0].any()
    torch.testing.assert_close(found, trained(problem, torch.device("cpu")), rtol=0, atol=tolerance)


@pytest.mark.parametrize("problem", ["chain", "weights and partial labels", "graded ranking"])
def test_eager_step_does_not_wait_for_the_host(problem):
    router, corpus, lengths = prepared(problem, CARD, graphs=False)
    examples, factors = torch.arange(2, device=CARD), int(lengths[:2].sum())
    router.learn(corpus, examples, factors)
    torch.cuda.set_sync_debug_mode("error")
    try:
        wrong = router.learn(corpus, examples, factors)
        with pytest.raises(RuntimeError, match="synchronizing"):
            wrong.item()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def tagger(**options):
    return vptorch.Tagger(epochs=2, batch_size=4, **options).fit(X, Y)


def assert_learns_as_the_cpu(found):
    expected = tagger()
    assert torch.equal(found.model_.last.cpu(), expected.model_.last)
    assert torch.equal(found.model_.averaged.cpu(), expected.model_.averaged)
    assert found.predict(X) == expected.predict(X)


@pytest.mark.parametrize("problem", [name for name, (task, *_) in REGULAR.items() if task == "tagging"])
def test_a_crf_learns_the_cpus_weights_without_graphs(problem, tf32, monkeypatch):
    task, examples, options = REGULAR[problem]
    monkeypatch.setitem(REGULAR, problem, (task, examples, options | {"loss": "crf"}))
    monkeypatch.setattr(routes, "FixedSteps", None)
    found, tolerance = trained(problem, CARD), 0.002 if problem in FRACTIONAL else 0
    assert found[0].any()
    torch.testing.assert_close(found, trained(problem, torch.device("cpu")), rtol=0, atol=tolerance)


def test_default_tagger_learns_the_cpus_weights(tf32):
    assert_learns_as_the_cpu(tagger(device="cuda"))


@simulated
def test_the_simulated_card_rounds_products_to_tf32(tf32):
    third = torch.full((1, 1), 1 / 3, device=CARD)
    assert (third @ torch.ones(1, 1, device=CARD)).item() == pytest.approx(0.333252, abs=1e-6)


def test_without_triton_training_goes_on(notices, monkeypatch, tf32):
    monkeypatch.setattr(trust, "find_spec", lambda name: None)
    monkeypatch.setattr(viterbi_triton, "launch", None)
    assert_learns_as_the_cpu(tagger(device="cuda"))
    [notice] = notices()
    assert "cuda:0 runs plain torch" in notice
    assert "Triton is not installed" in notice


@pytest.mark.parametrize("module", [fused_triton, viterbi_triton, step_triton])
@pytest.mark.parametrize("fault", ["does not build", "does nothing"])
def test_with_a_faulty_kernel_training_goes_on(module, fault, notices, monkeypatch):
    launch = module.launch

    def faulty(kernel, grid, *arguments, **options):
        if fault == "does not build":
            raise RuntimeError("Failed to find C compiler")
        if kernel.__name__ == "_search_in_registers":
            arguments[-4].zero_()  # the path
        elif kernel.__name__ == "_direction":
            arguments[8].zero_()  # the values
        elif kernel.__name__ != "_apply":
            launch(kernel, grid, *arguments, **options)

    monkeypatch.setattr(module, "launch", faulty)
    assert_learns_as_the_cpu(tagger(device="cuda"))
    [notice] = notices()
    assert ("Failed to find C compiler" if fault == "does not build" else "AssertionError") in notice


def test_with_a_faulty_kernel_the_crf_goes_on(notices, monkeypatch):
    monkeypatch.setattr(partition_triton, "launch", None)
    head, emissions = vptorch.nn.CRF(3), torch.randn(2, 4, 3)
    expected = head.marginals(emissions)
    torch.testing.assert_close(head.to(CARD).marginals(emissions.to(CARD)).cpu(), expected)
    assert len(notices()) == 1


@simulated
def test_a_planted_wait_for_the_host_is_caught(notices, monkeypatch):
    apply = Learner.apply
    monkeypatch.setattr(Learner, "apply", lambda learner, update, votes: apply(learner, update, float(votes)))
    assert_learns_as_the_cpu(tagger(device="cuda"))
    [notice] = notices()
    assert "without CUDA graphs" in notice
    assert "not permitted when stream is capturing" in notice


def test_a_planted_python_number_is_caught(notices, monkeypatch):
    """The graph keeps the number of votes that it was captured with, so its averages go wrong."""
    apply = Learner.apply
    monkeypatch.setattr(Learner, "apply", lambda learner, update, votes: apply(learner, update, learner.votes))
    assert_learns_as_the_cpu(tagger(device="cuda"))
    [notice] = notices()
    assert "a replayed step failed its check" in notice

    capture._replays_work[CARD] = True  # as if there had been no check
    with pytest.raises(AssertionError):
        assert_learns_as_the_cpu(tagger(device="cuda"))


@simulated
def test_the_simulated_card_has_a_cards_rules():
    here, there = torch.ones(3, device=CARD), torch.ones(3, device="cuda:1")
    for other in (there, torch.ones(3)):
        with pytest.raises(RuntimeError, match="same device"):
            here + other
    lattice = [torch.zeros(shape, device=CARD) for shape in ((2, 3), (3, 3), (3,), (3,))]
    with pytest.raises(Exception, match="illegal memory access"):
        viterbi_triton.search(lattice[0], torch.tensor([0, 3], device=CARD), None, *lattice[1:])


@simulated
def test_the_current_card_is_used_and_stays_current():
    with torch.cuda.device(1):
        assert tagger(device="cuda").model_.device == torch.device("cuda:1")
        assert tagger(device="cuda:0").model_.device == CARD
        assert simulated_cuda.state.current_card == 1


@simulated
def test_a_default_step_is_lean():
    cost = step_cost(*random_corpus(0, 24, ["O", "B-x", "I-x", "B-y"], 4), batch_size=22)
    assert cost["device operations"] <= 12
    assert cost["temporary bytes a token"] <= 1500
    assert cost["of which in row 0"] == 0
    assert 0 < cost["wrong tokens"] < cost["tokens"]
