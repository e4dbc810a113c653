"""What a training step asks of a card, counted on the simulated one: operations, temporary bytes and updates.

Run as a script on a tagged file, it prints the figures for a default step as JSON.
"""

import json
import sys

import simulated_cuda
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vptorch


class Counter(TorchDispatchMode):
    """Counts the operations that do work, and the bytes of every new tensor."""

    def __init__(self):
        super().__init__()
        self.operations = self.bytes = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.operations += operation.overloadpacket not in simulated_cuda.ALLOCATIONS
            if not operation._schema.is_mutable:
                self.bytes += sum(tensor.numel() * tensor.itemsize for tensor in tree_leaves(result))
        return result


def step_cost(X, y, batch_size=None):
    """The counts for the first step of the second epoch. The first epoch runs on the CPU."""
    from vptorch.data.sentences import text_of
    from vptorch.learner.learner import Learner
    from vptorch.learner.noise import permutation
    from vptorch.learner.routes import Router
    from vptorch.problems.tagging.problem import Tagging
    from vptorch.problems.tagging.settings import TaggingSettings

    problem, corpus = Tagging.fit(text_of(X, y), TaggingSettings())
    cpu, card, size = torch.device("cpu"), torch.device("cuda:0"), batch_size or problem.default_batch_size(len(corpus))
    earlier = Learner(problem.structure, problem.rule(), False, 0, cpu)
    for examples in permutation(len(corpus), 0, cpu).split(size):
        Router(earlier).learn(corpus, examples, 0)
    problem.to(card)
    learner = Learner(problem.structure, problem.rule(), False, 0, card)
    learner.load_state_dict(earlier.state_dict())
    examples = permutation(len(corpus), 1, cpu)[:size]
    tokens, examples = int(corpus.offsets.diff()[examples].sum()), examples.to(card)
    router, on_card, updates, apply = Router(learner, graphs=False), corpus.to(card), [], learner.apply
    router.learn(on_card, examples[:1], corpus.longest)  # the checks at first use are no part of a step
    router.fixed_steps._buffers[size] = torch.empty_like(examples), examples.new_zeros(size + 1)
    learner.apply = lambda update, votes: updates.append(update) or apply(update, votes)

    total, launched = examples.new_zeros(()), len(simulated_cuda.state.launches)
    with Counter() as counter:
        total += router.learn(on_card, examples, tokens)  # as the module adds up the wrong tokens
    kernels, cells = simulated_cuda.state.launches[launched:], updates[0].nonzero().cells.cpu()
    return {
        "tokens": tokens,
        "features a token": corpus.inputs.ids.shape[1],
        "wrong tokens": int(total),
        "device operations": counter.operations + len(kernels),
        "of which Triton kernels": len(kernels),
        "temporary bytes a token": round(counter.bytes / tokens),
        "entries a token that cost atomics": round(len(cells) / tokens, 1),
        "of which in row 0": int((cells < problem.structure.columns).sum()),
    }


if __name__ == "__main__":
    simulated_cuda.install()
    print(json.dumps(step_cost(*vptorch.read_conll(sys.argv[1], inputs=sys.argv[2:] or None))))
