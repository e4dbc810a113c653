import itertools
import math

import pytest
import torch
from helpers import forward_backward
from hypothesis import given
from hypothesis import strategies as st
from oracles import random_lattice

backends = pytest.mark.parametrize("backend", ["auto", "torch"])
dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
lattices = st.builds(random_lattice, st.integers(0, 9999), st.integers(1, 3), st.integers(1, 2), st.booleans())


def enumerated(emissions, transitions, start, end):
    """The probabilities (tokens, states) of one sentence, from the score of every path."""
    states, tags = transitions.shape
    choices = torch.tensor(list(itertools.product(range(states), *[range(tags)] * (len(emissions) - 1))))
    paths = torch.stack(list(itertools.accumulate(choices.T, lambda state, tag: (state * tags + tag) % states)))
    scores = start[paths[0]] + transitions[paths[:-1], choices.T[1:]].sum(0) + end[paths[-1]]
    scores = scores + emissions.gather(1, paths % emissions.shape[1]).sum(0)
    chances = scores.softmax(0).nan_to_num(0).expand_as(paths)
    return chances.new_zeros(len(emissions), states).scatter_add_(1, paths, chances)


@backends
@dtypes
@given(lattices, st.sampled_from([0.3, 1, 30, 2000]))
def test_marginals_and_backward_scores_equal_enumeration(backend, dtype, lattice, scale):
    emissions, offsets, _, *steps = lattice
    emissions, *steps = (part.double() * scale for part in (emissions.nan_to_num(0, neginf=-math.inf), *steps))
    marginals, backward = forward_backward(emissions.to(dtype), offsets, *(part.to(dtype) for part in steps), backend)
    assert marginals.dtype == backward.dtype == dtype
    close = {"rtol": 0, "atol": 1e-10 if dtype == torch.float64 else max(1e-5, scale * 1e-6)}
    transitions, start, end = steps
    for first, stop in itertools.pairwise(offsets.tolist()):
        if stop > first:
            expected = enumerated(emissions[first:stop], *steps)
            torch.testing.assert_close(marginals[first:stop].double(), expected, **close)
        for token in range(first, stop):
            expected = enumerated(emissions[token:stop], transitions, torch.zeros_like(start), end)[0]
            torch.testing.assert_close(backward[token].double().softmax(0).nan_to_num(0), expected, **close)


@dtypes
@pytest.mark.parametrize(("tags", "order", "scale"), [(16, 1, 1), (37, 1, 5), (37, 1, 500), (18, 2, 3), (18, 2, 100)])
def test_the_kernel_equals_the_definition_on_many_tags(dtype, tags, order, scale):
    emissions, offsets, _, *steps = random_lattice(tags, tags, order, longest=20, sentences=30)
    emissions, *steps = (part.to(dtype) * scale for part in (emissions.nan_to_num(0, neginf=-math.inf), *steps))
    found, expected = (forward_backward(emissions, offsets, *steps, backend) for backend in ("auto", "torch"))
    tolerance = 1e-9 if dtype == torch.float64 else 1e-5 * scale
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_very_long_sentence_loses_no_precision(scale):
    torch.manual_seed(0)
    emissions, transitions, (start, end) = torch.randn(100_000, 5) * scale, torch.randn(5, 5), torch.randn(2, 5)
    marginals, _ = forward_backward(emissions, torch.tensor([0, 100_000]), transitions, start, end)
    window = (part.double() for part in (transitions, start, end))  # the chain forgets within a few tokens
    expected, _ = forward_backward(emissions[90_000:90_300].double(), torch.tensor([0, 300]), *window, "torch")
    torch.testing.assert_close(marginals[90_100:90_200].double(), expected[100:200], rtol=0, atol=1e-5 + scale * 2e-7)
    torch.testing.assert_close(marginals.sum(1), torch.ones(100_000))


@backends
def test_no_tokens(backend):
    found = forward_backward(torch.zeros(0, 2), torch.tensor([0, 0]), torch.zeros(4, 2), *torch.zeros(2, 4), backend)
    assert [part.shape for part in found] == [(0, 4), (0, 4)]
