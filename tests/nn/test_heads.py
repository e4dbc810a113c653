import math
from collections import Counter

import pytest
import torch
import torchcrf
from oracles import assert_partition_matches, ranked_paths, spans_of, write_spans

from vptorch.nn import CRF, PerceptronHead, SoftmaxHead
from vptorch.ops.chain import partition_numba
from vptorch.ops.chain.partition import expected_counts, log_partition

IOB = ["O", "B-x", "I-x", "B-y", "I-y"]
MASK = torch.tensor([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0]]).bool()
GOLD = torch.tensor([[1, 2, 0, 3], [9, 3, -5, 4], [0, 0, 0, 0], [0, 1, 1, -100]])
heads = pytest.mark.parametrize("kind", [CRF, PerceptronHead, SoftmaxHead])


def made(kind=CRF, labels=IOB, **options):
    torch.manual_seed(0)
    head = kind(len(labels or IOB), labels, **options).double()
    for parameter in head.parameters():
        parameter.data.normal_().mul_(parameter.requires_grad)
    return head, torch.randn(4, 4, head.num_tags, dtype=torch.float64, requires_grad=True)


def paths_of(head, emissions, scheme=None):
    """Enumerate (score, path), keeping those that `scheme` would write so."""
    paths = ranked_paths(emissions.tolist(), head.transitions.tolist(), head.start.tolist(), head.end.tolist())
    spelled = [[head.labels[tag] for tag in path] for _, path in paths]
    legal = [not scheme or tags == write_spans(spans_of(tags), len(tags), scheme) for tags in spelled]
    return [path for path, kept in zip(paths, legal, strict=True) if kept]


def probabilities(paths):
    chances = torch.tensor([score for score, _ in paths], dtype=torch.float64).softmax(0).tolist()
    return {tuple(path): chance for (_, path), chance in zip(paths, chances, strict=True)}


@pytest.mark.parametrize("tags", [1, 5, 17, 70])
@pytest.mark.parametrize(
    ("scale", "dtype"), [(1, torch.float32), (8, torch.float32), (1, torch.float64), (2e4, torch.float64)]
)
def test_kernel_equals_definition(tags, scale, dtype):
    assert_partition_matches(partition_numba, tags, scale, dtype, batch=9, length=30)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_loss_and_gradients_equal_pytorch_crf(reduction):
    head, emissions = made(labels=None)
    peer = torchcrf.CRF(5, batch_first=True)
    peer.transitions, peer.start_transitions, peer.end_transitions = head.parameters()
    tags, mask = torch.randint(5, (4, 4)), torch.arange(4) < torch.tensor([[4], [1], [2], [3]])
    losses = head.loss(emissions, tags, mask, reduction), -peer(emissions, tags, mask, reduction)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.square().sum(), [emissions, *head.parameters()]) for loss in losses)
    )


@pytest.mark.parametrize(
    ("labels", "scheme"), [(IOB, "plain"), (IOB, "IOB2"), (IOB, "IOB1"), (["O", "B-x", "I-x", "L-x", "U-x"], "BILOU")]
)
def test_posterior_equals_enumeration(labels, scheme):
    head, emissions = made(labels=labels, scheme=scheme)
    marginals, decoded, spans = (
        head.marginals(emissions, MASK),
        head.decode(emissions, MASK),
        head.spans(emissions, MASK),
    )
    samples = head.sample(emissions, 4000, MASK, generator=torch.Generator().manual_seed(0))
    assert not marginals[~MASK].any()
    assert any(spans)
    for row, live in enumerate(MASK):
        paths = paths_of(head, emissions[row, live], None if scheme == "plain" else scheme)
        chances, places = probabilities(paths), live.nonzero()[:, 0].tolist()
        assert decoded[row, live].tolist() == paths[0][1]
        assert head.kbest(emissions, 3, MASK)[0][row][:, live].tolist()[: len(paths)] == [path for _, path in paths[:3]]
        expected = sum(torch.eye(5).double()[list(path)] * chance for path, chance in chances.items())
        torch.testing.assert_close(marginals[row, live], expected)
        drawn = Counter(map(tuple, samples[row][:, live].tolist()))
        assert drawn.keys() <= chances.keys()
        assert all(abs(drawn[path] / 4000 - chance) < 0.03 for path, chance in chances.items())
        totals = Counter()
        for path, chance in chances.items():
            totals.update(dict.fromkeys(spans_of([labels[tag] for tag in path]), chance))
        best = spans_of([labels[tag] for tag in paths[0][1]])
        expected = {(kind, places[first], places[last] + 1): totals[kind, first, last] for kind, first, last in best}
        assert {span[:3]: span.confidence for span in spans[row]} == pytest.approx(expected)


def test_partial_labels_and_forced_tags():
    head, emissions = made()
    forced = torch.tensor([[-1, 2, -1, 0]] * 4)
    allowed = (forced[..., None] == torch.arange(5)) | (forced < 0)[..., None]
    chances = probabilities(paths_of(head, emissions[0], "IOB2"))
    fitting = {path: chance for path, chance in chances.items() if path[1::2] == (2, 0)}
    assert head.loss(emissions, allowed, reduction="none")[0].item() == pytest.approx(-math.log(sum(fitting.values())))
    assert tuple(head.decode(emissions, forced=forced)[0].tolist()) == max(fitting, key=fitting.get)
    assert head.marginals(emissions, forced=allowed)[0, 0, 1].item() == pytest.approx(1)


@pytest.mark.parametrize("margin", [0, 1.5])
def test_perceptron_loss_equals_enumeration(margin):
    head, emissions = made(PerceptronHead, margin=margin)
    losses = head.loss(emissions, GOLD, MASK, "none")
    for loss, scores, gold, live in zip(losses, emissions, GOLD, MASK, strict=True):
        paths, gold = paths_of(head, scores[live], "IOB2"), gold[live].tolist()
        rival = max(score + margin * sum(map(int.__ne__, path, gold)) for score, path in paths)
        assert loss.item() == pytest.approx(rival - next(score for score, path in paths if path == gold))


def test_softmax_loss_is_cross_entropy():
    head, emissions = made(SoftmaxHead)
    expected = torch.nn.functional.cross_entropy(emissions[MASK], GOLD[MASK])
    torch.testing.assert_close(head.loss(emissions, GOLD, MASK, "token_mean"), expected)


@heads
def test_gradcheck_weights_and_ignored_positions(kind):
    head, emissions = made(kind)
    weights, ignored = torch.tensor([0.5, 2, 1, 0]), GOLD.masked_fill(~MASK, -100)
    inputs = [emissions, *(parameter for parameter in head.parameters() if parameter.requires_grad)]
    assert torch.autograd.gradcheck(lambda *_: head.loss(emissions, ignored, None, "none", weights), inputs)
    dirty = emissions.detach().masked_fill(~MASK[..., None], math.nan).requires_grad_()
    losses = head.loss(dirty, GOLD, MASK.int(), "none", weights)
    torch.testing.assert_close(losses, head.loss(emissions, ignored, reduction="none") * weights)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(losses.sum(), [dirty, *inputs[1:]]))
    one_hot = GOLD[..., None] == torch.arange(5)
    torch.testing.assert_close(head.loss(emissions, one_hot, MASK), head.loss(emissions, ignored))
    assert (losses[2], head.loss(emissions[:, :0], GOLD[:, :0]), head.loss(emissions[:0], GOLD[:0])) == (0, 0, 0)


def test_operators_are_registered_properly():
    head, emissions = made(labels=None)
    inputs = emissions, MASK, *head.parameters(), GOLD
    assert set(torch.library.opcheck(log_partition, inputs).values()) == {"SUCCESS"}
    inputs = torch.ones(4).double(), log_partition(*inputs)[1], MASK, head.transitions.data, head.end.data, None
    assert set(torch.library.opcheck(expected_counts, inputs).values()) == {"SUCCESS"}


def test_forbidden_transitions_beside_huge_scores():
    head = CRF(5, IOB)
    emissions = (torch.eye(5)[[0, 2, 0, 4] * 50] * 2e4)[None].requires_grad_()
    loss = head.loss(emissions, torch.zeros(1, 200, dtype=torch.int64))
    exact = head.double().loss(emissions.double(), torch.zeros(1, 200, dtype=torch.int64))
    assert loss.item() == pytest.approx(exact.item(), rel=1e-4, abs=0.5)
    assert torch.autograd.grad(loss, emissions)[0].abs().max() <= 1.001
    torch.testing.assert_close(head.float().marginals(emissions).sum(2), torch.ones(1, 200), atol=1e-3, rtol=0)


@heads
def test_autocast(kind):
    head, layer = made(kind)[0].float(), torch.nn.Linear(3, 5)
    gold = torch.zeros(1, 1238, dtype=torch.int64)
    with torch.autocast("cpu", torch.bfloat16):
        emissions = layer(torch.randn(1, 1238, 3))
        loss = head.loss(emissions, gold)
    assert (emissions.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    assert loss.item() == pytest.approx(head.double().loss(emissions.double(), gold).item(), rel=1e-5)
    assert torch.autograd.grad(loss, layer.weight)[0].isfinite().all()


@heads
def test_compile_and_export(kind):
    head, emissions = made(kind)

    def everything(emissions, gold):
        return head.loss(emissions, gold, MASK), head.decode(emissions, MASK), head.marginals(emissions, MASK)

    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    results = [function(emissions, GOLD) for function in (compiled, everything)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result[0], emissions) for result in results))
    assert compiled(emissions, GOLD + 9)[0].isnan()
    program = torch.export.export(head, (emissions.detach(), MASK, "torch"))
    assert "vptorch" not in program.graph_module.code
    assert torch.equal(program.module()(-emissions, ~MASK, "torch"), head.decode(-emissions, ~MASK))


@pytest.mark.parametrize("kind", [CRF, PerceptronHead])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e, t: (e[..., :4], t), r"shape \(batch, length, 5\), got \(4, 4, 4\)"),
        (lambda e, t: (e, t[:, :3]), r"tags must have shape \(4, 4\).*got \(4, 3\)"),
        (lambda e, t: (e, t.float()), "integers"),
        (lambda e, t: (e, t + 5), r"tags\[0, 0\] must be from 0 to 4, got 5"),
        (lambda e, t: (e, t - 1), "got -1"),
        (lambda e, t: (e, t.index_fill(1, torch.tensor(2), 4)), "row 0, position 2.*from 'O' to 'I-y'"),
        (lambda e, t: (e.index_fill(2, torch.tensor(3), math.nan), t), r"emissions\[0, 0, 3\] is nan"),
        (lambda e, t: (e.index_fill(2, torch.tensor(3), math.inf), t), r"emissions\[0, 0, 3\] is inf"),
        (lambda e, t: (e, torch.zeros(4, 4, 5).bool()), "row 0 has no legal path"),
    ],
)
def test_bad_input(kind, change, message):
    head, emissions = made(kind)
    with pytest.raises(ValueError, match=message):
        head.loss(*change(emissions, torch.zeros(4, 4, dtype=torch.int64)))
