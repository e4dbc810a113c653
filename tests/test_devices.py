"""The CUDA path: checked without a GPU by fixed shapes and the meta device, and with one for real."""

import pytest
import torch
from oracles import random_corpus, random_lattice
from test_learner import PROBLEMS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vptorch
from vptorch.data.sentences import text_of
from vptorch.learner import learner as learner_module
from vptorch.learner.capture import FixedSteps, cuda_graph
from vptorch.learner.learner import Learner
from vptorch.ops import operators, viterbi_torch
from vptorch.ops.step import step_torch
from vptorch.tasks.base import task_named
from vptorch.tasks.settings import MODES, Settings

X, Y = random_corpus(0, 30, ["O", "B-x", "I-x"])
REGULAR = {
    name: problem
    for name, problem in PROBLEMS.items()
    if name in ("chain", "crossed pairs", "parts", "dense classes", "graded ranking")
}
REGULAR |= {
    "transition features": ("tagging", text_of(X, Y), {"features": ["word[0]", "tag[-1] word[0]"]}),
    "weights and partial labels": ("tagging", text_of(X, [[None, *row[1:]] for row in Y], weights=[1, 3] * 15), {}),
    "vectors": ("tagging", text_of(X, Y, [torch.eye(len(row), 4) for row in X]), {}),
}
problems = pytest.mark.parametrize("problem", REGULAR)


def replayed(function, shared):
    """Stands in for a CUDA graph: later calls write into the same output tensors."""
    outputs = function()

    def replay():
        for old, new in zip(tree_leaves(outputs), tree_leaves(function()), strict=True):
            old.copy_(new)
        return outputs

    return outputs, replay


def prepared(problem, device):
    name, examples, options = REGULAR[problem]
    task, corpus = task_named(name).fit(examples, Settings(**options))
    task.to(device := torch.device(device))
    return Learner(task.structure, task.rule(), True, 0, device), corpus.to(device), corpus.offsets.diff()


def trained(problem, device="cpu", fixed=False, capture=None):
    learner, corpus, lengths = prepared(problem, device)
    steps, wrong = FixedSteps(learner, corpus, capture), []
    for batch in torch.arange(len(corpus)).split(4) * 2:
        examples = batch.to(device)
        wrong.append(
            int(steps.learn(examples, int(lengths[batch].sum())) if fixed else learner.learn(corpus, examples))
        )
    history = learner.history()
    return learner.weights.cpu(), learner.averaged().cpu(), history.hypothesis(3, learner.weights.shape).cpu(), wrong


@problems
@pytest.mark.parametrize("capture", [None, replayed])
def test_fixed_shapes_learn_the_same(problem, capture, monkeypatch):
    expected = trained(problem)
    monkeypatch.setattr(learner_module, "step", step_torch)
    torch.testing.assert_close(trained(problem, fixed=True, capture=capture), expected)


class OnlyOnDevice(TorchDispatchMode):
    """A graph cannot capture a tensor that comes from the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), function
        return result


@problems
def test_step_on_the_meta_device(problem):
    """It has no values, so reading one, or a shape that depends on one, raises."""
    learner, corpus, _ = prepared(problem, "meta")
    steps, examples = FixedSteps(learner, corpus, None), torch.arange(4, device="meta")
    with OnlyOnDevice():
        assert steps.learn(examples, 20).is_meta
    with pytest.raises((RuntimeError, NotImplementedError)):
        learner.learn(corpus, examples)


def test_without_a_kernel_library_the_definition_runs(monkeypatch):
    monkeypatch.setattr(operators, "find_spec", lambda library: None)
    schema = "unaided(Tensor a, Tensor b, Tensor? c, Tensor d, Tensor e, Tensor f) -> (Tensor, Tensor)"
    unaided, lattice = operators.operator(schema, viterbi_torch.search, lambda *_: None), random_lattice(0, 9)
    monkeypatch.setattr(operators, "import_module", None)
    torch.testing.assert_close(unaided(*lattice), viterbi_torch.search(*lattice))


@pytest.mark.parametrize("kind", ["CRF", "PerceptronHead"])
def test_heads_on_the_meta_device(kind):
    head = getattr(vptorch.nn, kind)(3, ["O", "B-x", "I-x"]).to("meta")
    emissions = torch.empty(2, 5, 3, device="meta", requires_grad=True)
    head.loss(emissions, head.decode(emissions)).backward()
    assert (
        emissions.grad.shape == head.marginals(emissions).shape == (*head.decode(emissions, backend="torch").shape, 3)
    )


@pytest.mark.gpu
@problems
@pytest.mark.parametrize("capture", [None, cuda_graph])
def test_cuda_steps_equal_the_cpus(problem, capture):
    torch.testing.assert_close(trained(problem, "cuda", True, capture), trained(problem), rtol=0, atol=0.005)


@pytest.mark.gpu
@problems
def test_cuda_step_does_not_synchronise(problem):
    learner, corpus, lengths = prepared(problem, "cuda")
    steps, examples, items = FixedSteps(learner, corpus, None), torch.arange(4, device="cuda"), int(lengths[:4].sum())
    steps.learn(examples, items)
    torch.cuda.set_sync_debug_mode("error")
    try:
        wrong = steps.learn(examples, items)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert wrong.is_cuda


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"order": 2}, {"rule": "classic", "batch_size": 1, "epochs": 2}])
def test_cuda_tagger_is_repeatable_and_moves_to_the_cpu(sample, options):
    first, second, cpu = (
        vptorch.Tagger(vote=True, device=name, **options).fit(*sample[:2]) for name in ("cuda", "cuda", "cpu")
    )
    assert torch.equal(first.model_.averaged, second.model_.averaged)
    assert first.score(*sample[2:]) == pytest.approx(cpu.score(*sample[2:]), abs=0.05)
    first.save("model")
    loaded = vptorch.Tagger.load("model")
    assert all(loaded.predict(sample[2], mode) == first.predict(sample[2], mode) for mode in MODES)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_cuda_classifier(kernel):
    points = torch.randn(300, 5, generator=torch.Generator().manual_seed(0))
    classifier = vptorch.Classifier(kernel, vote=True, device="cuda").fit(points, points[:, 0] > 0)
    assert (classifier.predict(points, "voted") == (points[:, 0] > 0).numpy()).mean() > 0.95


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_checkpoint_moves_between_devices(first, second):
    from test_lightning import fitted

    fitted(max_steps=3, accelerator=first, devices=1).trainer.save_checkpoint("stop.ckpt")
    resumed = fitted(ckpt_path="stop.ckpt", max_epochs=2, accelerator=second, devices=1)
    torch.testing.assert_close(
        resumed.model().averaged.cpu(), fitted(max_epochs=2).model().averaged, rtol=0, atol=0.005
    )
