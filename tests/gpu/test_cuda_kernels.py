"""The Triton kernels against their definitions."""

import math

import pytest
import torch
from cards import CARD
from helpers import forward_backward
from oracles import assert_partition_matches, random_corpus, random_lattice
from torch.utils._pytree import tree_map_only

import vptorch
from vptorch.data.sentences import text_of
from vptorch.learner.noise import Dropout
from vptorch.ops.chain import partition_triton, viterbi_torch, viterbi_triton
from vptorch.ops.matrices import Update
from vptorch.ops.packing import offsets_of
from vptorch.ops.step import step
from vptorch.problems.tagging.problem import Tagging
from vptorch.problems.tagging.settings import TaggingSettings

SHAPES = [(1, 1, False), (3, 1, False), (17, 1, False), (40, 1, False), (100, 1, False), (150, 1, False)]
SHAPES += [(601, 1, False), (3, 2, True), (12, 2, False), (45, 2, False)]


def to(device, values):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), values)


def assert_equal(found, expected):
    torch.testing.assert_close(to("cpu", found), expected, rtol=0, atol=0)


@pytest.mark.parametrize(("tags", "order", "crossed"), SHAPES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_viterbi_kernels_equal_definition(tags, order, crossed, dtype):
    for seed in range(3 if tags < 40 else 2):
        emissions, offsets, mask, *lattice = random_lattice(seed, tags, order, crossed)
        if seed == 0:
            emissions, mask = emissions.nan_to_num(0, neginf=0) * 0.37, None
        inputs = emissions.to(dtype), offsets, mask, *(part.to(dtype) for part in lattice)
        assert_equal(viterbi_triton.search(*to(CARD, inputs)), viterbi_torch.search(*inputs))
        if mask is None and dtype == torch.float32:
            inputs = inputs[:2] + inputs[3:5]
            assert_equal(viterbi_triton.forward_scores(*to(CARD, inputs)), viterbi_torch.forward_scores(*inputs))


@pytest.mark.parametrize("tags", [4, 150])
def test_viterbi_checks_the_scores(tags):
    torch.manual_seed(0)
    emissions, transitions = torch.randn(2, tags, 3).transpose(1, 2), torch.randn(tags, tags).T
    mask = torch.tensor([[True, False, True], [False, False, True]])
    for hidden in (0.0, math.nan):
        emissions[0, 1] = hidden
        inputs = emissions, transitions, mask
        assert_equal(vptorch.viterbi(*to(CARD, inputs)), vptorch.viterbi(*inputs))
    emissions[0, 1] = 0
    for name, place, value, message in [
        ("emissions", (1, 2, 3), math.nan, r"emissions\[1, 2, 3\] is nan"),
        ("emissions", (0, 0, 1), math.inf, r"emissions\[0, 0, 1\] is inf"),
        ("transitions", (3, 2), -math.nan, r"transitions\[3, 2\] is nan"),
        ("end", (2,), math.nan, r"end\[2\] is nan"),
        ("emissions", (1, 2), -math.inf, "row 1 has no legal path"),
    ]:
        inputs = {"emissions": emissions.clone(), "transitions": transitions.clone(), "end": torch.zeros(tags)}
        inputs[name][place] = value
        with pytest.raises(vptorch.InputError, match=message):
            vptorch.viterbi(**to(CARD, inputs | {"mask": mask}))


@pytest.mark.parametrize(("tags", "scale"), [(1, 1), (5, 1), (5, 2e4), (70, 1), (70, 2e4)])
def test_partition_kernels_equal_definition(tags, scale):
    assert_partition_matches(partition_triton, tags, scale, torch.float64, CARD)
    if scale == 1:
        assert_partition_matches(partition_triton, tags, scale, torch.float32, CARD)


@pytest.mark.parametrize("damping", [0.0, 10.0])
@pytest.mark.parametrize(("dtype", "recorded"), [(torch.int8, False), (torch.int8, True), (torch.float32, True)])
def test_step_kernel_equals_definition(damping, dtype, recorded):
    torch.manual_seed(0)
    tables = torch.zeros(50), torch.zeros(50, 2, dtype=torch.float64)
    on_card = to(CARD, tables)
    for number, size in enumerate((200, 0, 3000)):
        values = torch.randint(-2, 3, (size,)) * (torch.rand(size) if dtype.is_floating_point else 1)
        update = Update(torch.randint(50, (size,)).masked_fill(values == 0, 1 << 40), values.to(dtype))
        expected = step(*tables, update, damping, 7.0 * number, "torch")
        change = step(*on_card, to(CARD, update), damping, 7.0 * number, recorded=recorded)
        assert_equal(on_card, tables)
        if recorded:
            assert_equal(change.nonzero(), expected.nonzero())


@pytest.mark.parametrize(
    ("tags", "options"),
    [
        (["O", "B-x", "I-x", "B-y", "I-y"], {}),
        (["a|b", "a|c", "b|c|d", *"efg"], {"order": 2}),
        (list("ab"), {"features": [f"word[{offset}]" for offset in range(-40, 40)]}),
        ([f"t{number}" for number in range(70)], {"features": ["word[0]"]}),
    ],
)
def test_fused_update_equals_definition(tags, options):
    problem, corpus = Tagging.fit(text_of(*random_corpus(0, 200, tags, 5)), TaggingSettings(**options))
    chain, examples, dropout = problem.structure, torch.tensor([7, 3, 9, 4, 12, 5]), Dropout(0.3, 0, "cpu")
    weights = torch.randint(-3, 4, chain.shape, generator=torch.Generator().manual_seed(0)).float()
    weights[[0, chain.features]] = 0
    first_draw = torch.tensor(len(dropout.cycle) - 50)
    batch = corpus[examples]
    batch = batch.reading(batch.inputs.dropped_out(dropout.noise(first_draw)))
    gold, predicted = chain.cost_augmented_decode(*chain.score(weights, batch), batch, 2.0)
    expected = chain.direction(batch, gold, predicted)

    offsets, draws = offsets_of(corpus.offsets.diff()[examples]), (dropout.cycle, first_draw)
    chain.to(CARD)
    inputs = to(CARD, (weights, corpus.to(CARD), examples, offsets, 40, 2.0, draws))
    wrong, update = to("cpu", chain.fused_update_on_card(*inputs))
    assert wrong == (gold != predicted).sum() > 0
    assert_equal(*(torch.zeros(weights.numel()).index_add_(0, *one.nonzero()) for one in (update, expected)))
    assert update.nonzero().cells.min() >= chain.columns  # nothing for row 0


@pytest.mark.parametrize(("order", "scale"), [(1, 1), (1, 1000), (2, 1)])
def test_forward_backward_equals_the_cpus(order, scale):
    emissions, offsets, _, *steps = random_lattice(3, 3, order)
    lattice = emissions.nan_to_num(0, neginf=-math.inf) * scale, offsets, *(part * scale for part in steps)
    found, expected = forward_backward(*(part.to(CARD) for part in lattice)), forward_backward(*lattice)
    assert expected[0].any()
    torch.testing.assert_close([part.cpu() for part in found], expected, rtol=0, atol=1e-5 * scale)
