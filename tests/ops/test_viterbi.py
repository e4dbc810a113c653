import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import random_lattice, ranked_paths
from torchcrf import CRF

import vptorch
from vptorch.ops.chain import viterbi_torch
from vptorch.ops.chain.kbest import kbest_paths
from vptorch.ops.chain.margins import max_marginal_gaps
from vptorch.ops.chain.viterbi import best_paths, forward_scores

backends = pytest.mark.parametrize("backend", ["auto", "torch"])
lattices = st.builds(random_lattice, st.integers(0, 9999), st.integers(1, 3), st.integers(1, 2), st.booleans())


def sentences(emissions, offsets, mask, *lattice):
    for first, stop in pairwise(offsets):
        live = torch.arange(first, stop)[mask[first:stop]]
        yield live, ranked_paths(emissions[live].tolist(), *(part.tolist() for part in lattice))


@pytest.mark.parametrize("search", [best_paths, viterbi_torch.search])
@given(lattices)
def test_search_equals_enumeration_ties_included(search, lattice):
    path, scores = search(*lattice)
    assert (path[~lattice[2]] == -1).all()
    for score, (live, ranked) in zip(scores, sentences(*lattice), strict=True):
        assert (score.item(), path[live].tolist()) == ranked[0] if ranked else score == -math.inf


@given(lattices, st.integers(1, 12))
def test_kbest_equals_enumeration(lattice, k):
    emissions, offsets, mask, *rest = lattice
    lattice = emissions.nan_to_num(0, neginf=-math.inf), offsets, torch.ones_like(mask), *rest
    paths, scores = kbest_paths(lattice[0], offsets, *rest, k)
    for row, (live, ranked) in zip(scores.tolist(), sentences(*lattice), strict=True):
        found = [(score, path) for score, path in zip(row, paths[:, live].tolist(), strict=True) if score > -math.inf]
        assert [score for score, _ in found] == [score for score, _ in ranked[:k]]
        assert found[:1] == ranked[:1]
        assert all(found.count(entry) <= ranked.count(entry) for entry in found)


@given(lattices)
def test_max_marginal_gaps_equal_enumeration(lattice):
    emissions, offsets, mask, *rest = lattice
    emissions = emissions.nan_to_num(0, neginf=-math.inf)
    found = max_marginal_gaps(emissions, offsets, *rest)
    for live, ranked in sentences(emissions, offsets, torch.ones_like(mask), *rest):
        for place, row in enumerate(found[live].tolist() if ranked else []):
            best = [max((x for x, path in ranked if path[place] == tag), default=-math.inf) for tag in range(len(row))]
            assert row == [ranked[0][0] - score for score in best]


@pytest.mark.parametrize(("tags", "order"), [(16, 1), (17, 1), (100, 1), (400, 1), (9, 2), (19, 2)])
@pytest.mark.parametrize("forbid", [0, 0.2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_kernel_equals_definition_when_it_prunes_and_runs_in_parallel(tags, order, forbid, dtype):
    emissions, offsets, mask, *lattice = random_lattice(tags, tags, order, longest=30, forbid=forbid, sentences=40)
    for scale in (1, 3.7):
        inputs = emissions.to(dtype) * scale, offsets, mask, *(part.to(dtype) for part in lattice)
        torch.testing.assert_close(best_paths(*inputs), viterbi_torch.search(*inputs), rtol=0, atol=0)
        inputs = inputs[0].nan_to_num(0, neginf=-math.inf), offsets, *inputs[3:5]
        torch.testing.assert_close(forward_scores(*inputs), viterbi_torch.forward_scores(*inputs), rtol=0, atol=0)


def test_operator_is_registered_properly():
    emissions, *rest = random_lattice(0, 3)
    assert set(torch.library.opcheck(best_paths, (emissions.nan_to_num(0), *rest)).values()) == {"SUCCESS"}


@backends
def test_equals_pytorch_crf(backend):
    torch.manual_seed(0)
    peer, emissions = CRF(7, batch_first=True), torch.randn(5, 9, 7) / 5
    mask = torch.arange(9) < torch.tensor([[9], [1], [4], [7], [2]])
    tags, _ = vptorch.viterbi(emissions, peer.transitions, mask, peer.start_transitions, peer.end_transitions, backend)
    assert [row[row >= 0].tolist() for row in tags] == peer.decode(emissions, mask)


@backends
def test_masked_positions_are_as_if_deleted(backend):
    torch.manual_seed(0)
    emissions, transitions, start, end = torch.randn(3, 6, 4), torch.randn(4, 4), torch.randn(4), torch.randn(4)
    mask = torch.tensor([[0, 0, 1, 1, 0, 1], [0] * 6, [1, 0, 1, 0, 1, 0]])
    emissions[mask == 0] = torch.tensor([math.nan, -math.inf, math.inf, 1])
    tags, scores = vptorch.viterbi(emissions, transitions, mask, start, end, backend)
    for row, live in enumerate(mask.bool()):
        alone = vptorch.viterbi(emissions[None, row, live], transitions, None, start, end, backend)
        assert (tags[row, live].tolist(), scores[row]) == (alone[0][0].tolist(), alone[1][0])
    assert (tags[mask == 0] == -1).all()
    assert scores[1] == 0
    best, _ = vptorch.viterbi_kbest(emissions, transitions, 3, mask, start, end)
    assert torch.equal(best[:, 0], tags)


@backends
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_summed_in_float32(backend, dtype):
    torch.manual_seed(0)
    emissions, transitions = (torch.randn(1, 1238, 5) + 100).to(dtype), torch.randn(5, 5).to(dtype)
    tags, score = vptorch.viterbi(emissions, transitions, backend=backend)
    exact_tags, exact = vptorch.viterbi(emissions.double(), transitions.double())
    assert torch.equal(tags, exact_tags)
    torch.testing.assert_close(score, exact.float())


@backends
def test_forbidden_transitions_hold_against_large_scores(backend):
    emissions = torch.tensor([[[2e4, 0], [0, 2e4]] * 50])
    tags, _ = vptorch.viterbi(emissions, torch.tensor([[0, -math.inf], [-math.inf, 0]]), backend=backend)
    assert tags.unique().tolist() == [0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"emissions": torch.zeros(3, 2)}, r"\(batch, length, tags\), got \(3, 2\)"),
        ({"transitions": torch.zeros(3, 3)}, r"transitions must have shape \(2, 2\).*got \(3, 3\)"),
        ({"mask": torch.ones(2, 4)}, r"mask must have shape \(2, 3\)"),
        ({"mask": torch.full((2, 3), 2)}, "only 0 and 1"),
        ({"emissions": torch.zeros(2, 3, 2).index_fill(1, torch.tensor(1), math.nan)}, r"emissions\[0, 1, 0\] is nan"),
        ({"start": torch.tensor([0, math.inf])}, r"start\[1\] is inf"),
        ({"transitions": torch.full((2, 2), -math.inf), "mask": torch.tensor([[1, 0, 0], [1, 1, 0]])}, "row 1 has no"),
        ({"backend": "fast"}, "backend must be"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        vptorch.viterbi(**{"emissions": torch.zeros(2, 3, 2), "transitions": torch.zeros(2, 2)} | changes)


@backends
@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2)])
def test_empty_input(backend, shape):
    tags, scores = vptorch.viterbi(torch.zeros(shape), torch.zeros(2, 2), backend=backend)
    assert (tags.shape, scores.tolist()) == (shape[:2], [0] * shape[0])
    assert vptorch.viterbi_kbest(torch.zeros(shape), torch.zeros(2, 2), 2)[0].shape == (shape[0], 2, shape[1])


def test_kbest_compiles():
    arguments = torch.randn(2, 5, 3), torch.randn(3, 3), 4, torch.tensor([[1, 0, 1, 1, 0], [1] * 5]).bool()
    compiled = torch.compile(vptorch.viterbi_kbest, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*arguments), vptorch.viterbi_kbest(*arguments))


def test_small_calls_equal_the_definition_and_work_under_torch_func():
    emissions, transitions = torch.randn(2, 4, 3), torch.randn(3, 3)
    expected = vptorch.viterbi(emissions, transitions, backend="torch")
    torch.testing.assert_close(vptorch.viterbi(emissions, transitions), expected, rtol=0, atol=0)
    chosen = torch.func.grad(lambda x: x.gather(2, vptorch.viterbi(x, transitions)[0][..., None]).sum())(emissions)
    assert torch.equal(chosen.argmax(2), expected[0])
