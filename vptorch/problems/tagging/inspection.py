"""What a perceptron tagger has learnt: its weights by name, how its votes fall, and why a token got its tag."""

from __future__ import annotations

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from vptorch.data.packing import unpacked
from vptorch.data.sentences import text_of
from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.learner.voting import narrowed_to
from vptorch.ops.matrices import Joined, Sparse
from vptorch.ops.weights import nonzero_rows
from vptorch.problems.base import Report
from vptorch.problems.perceptron_model import PerceptronModel

if TYPE_CHECKING:
    from vptorch.problems.tagging.problem import Tagging


def all_features(model: PerceptronModel[Tagging]) -> dict[tuple[str, str], float]:
    """Return every nonzero weight, by the name of its feature and its tag."""
    rows = nonzero_rows(model.averaged)[: model.problem.structure.features].nonzero()[:, 0].tolist()
    names = dict(zip(rows, model.problem.feature_names(rows), strict=True))
    return {
        (names[row], tag): weight
        for tag, own_rows, weights in model.weights_by_output()
        for row, weight in zip(own_rows.tolist(), weights.tolist(), strict=True)
    }


def transitions(model: PerceptronModel[Tagging]) -> dict[tuple[str, ...], float]:
    """Return the score of each legal move, highest first. A move is two tags or, at second order, three."""
    chain, names = model.problem.structure, model.problem.schema.tagset.states
    steps = chain.steps(model.averaged[chain.features :])[0].cpu().reshape(-1, len(names), len(names))
    if chain.layout.order == 1:
        steps = steps.amax(0)
    legal = steps > -math.inf
    moves = (tuple(names[tag] for tag in move) for move in legal.nonzero().tolist())
    return dict(sorted(zip(moves, steps[legal].tolist(), strict=True), key=lambda move: -move[1]))


def vote_shares(model: PerceptronModel[Tagging], batch: Batch, max_voters: int | None) -> list[list[float]]:
    """Return, for each token, the share of the votes whose paths have the tag of the voted path there."""
    chain, tagset, history = model.problem.structure, model.problem.schema.tagset, model.voters(max_voters)
    offsets, tokens = batch.offsets.numpy(force=True), np.arange(len(batch.inputs))
    by_state = history.votes.new_zeros(len(tokens), len(tagset.states))
    by_label = np.zeros((len(tokens), len(tagset.labels)))
    narrow_batch, narrow_history, rows = narrowed_to(batch, history, chain)
    for table, votes in narrow_history.replayed((rows, chain.columns)):
        states = chain.predict(table, narrow_batch)
        chain.add_votes(by_state, states, batch, votes)
        by_label[tokens, tagset.decode(states.numpy(force=True), offsets)] += float(votes)
    voted = tagset.decode(chain.decode_votes(by_state, batch, model.averaged).numpy(force=True), offsets)
    return unpacked((by_label[tokens, voted] / float(history.votes.sum())).tolist(), offsets)


def explain(model: PerceptronModel[Tagging], text: Text, token: int) -> dict[str, Any]:
    """Return why a token got its tag and not the runner-up: what each feature adds to the `margin` between the two.

    The reasons sum to the margin. The last one holds the transitions, and all that changes at other tokens.
    """
    if not isinstance(token, Integral) or not 0 <= token < text.tokens:
        raise InputError(f"the token must be from 0 to {text.tokens - 1}, got {token!r}")
    problem, tagset = model.problem, model.problem.schema.tagset
    batch = problem.encode(text)
    result = problem.tagger(model, "averaged")(batch.to(model.device))
    rivals, label = result.rivals, tagset.decode(result.best, text.offsets)[token]
    gaps = np.where(rivals.labels == label, np.inf, rivals.gaps[token].numpy(force=True))
    margin, rival = float(gaps.min()), gaps.argmin()
    if margin == math.inf:
        raise InputError("this token has only one possible tag")
    columns = list(problem.output_columns().values())
    difference = columns[result.best[token]] - columns[rivals.states[rival]]

    def gains(rows: torch.Tensor | slice) -> torch.Tensor:
        return model.averaged[rows].cpu() @ difference

    matrix = batch.inputs[token : token + 1]
    sparse: Any = matrix.sparse if isinstance(matrix, Joined) else matrix
    rows = sparse.ids.flatten().long()
    amounts = gains(rows) * sparse.values if isinstance(sparse, Sparse) else gains(rows)
    reasons = list(zip(problem.feature_names(rows[amounts != 0].tolist()), amounts[amounts != 0].tolist(), strict=True))
    if isinstance(matrix, Joined):
        dense_gains = gains(slice(matrix.split, problem.structure.features))
        reasons.append(("(dense vector)", float(matrix.dense.values[0] @ dense_gains)))
    reasons.sort(key=lambda reason: -abs(reason[1]))
    reasons.append(("(transitions and neighbours)", margin - sum(amount for _, amount in reasons)))
    tag, runner_up = tagset.labels[label], tagset.labels[rivals.labels[rival]]
    return {"tag": tag, "runner_up": runner_up, "margin": margin, "reasons": reasons}


def with_transitions(report: Report, model: PerceptronModel[Tagging], count: int, wanted: str) -> Report:
    """Return a report on the features with the highest and the lowest transitions added."""
    moves = [(" -> ".join(move), score) for move, score in transitions(model).items() if wanted in " ".join(move)]
    (title, _), *sections = report.sections
    tagset = model.problem.schema.tagset
    if tagset.scheme != tagset.inner:
        title += f"; it writes {tagset.scheme} tags, and learns {tagset.inner} as shown here"
    ends = {"highest transitions": moves[:count], "lowest legal transitions": moves[count:][-count:]}
    sections += [(heading, rows) for heading, rows in ends.items() if rows]
    return Report(report.values | {"transitions": moves}, [(title, []), *sections])


def explanations(model: PerceptronModel[Tagging], sentence: str, token: int | None, count: int) -> Report:
    """Return `explain` as a report. The sentence has spaces between tokens, and slashes between their columns."""
    input_columns, words = model.problem.schema.input_columns, sentence.split()
    if not input_columns:
        raise InputError("--explain takes a tagger that reads columns; for feature dicts, use Tagger.explain")
    text = text_of([[tuple(word.rsplit("/", input_columns - 1)) for word in words]])
    tokens = range(len(words)) if token is None else [token]
    found: list[dict[str, Any]] = [
        explain(model, text, token) | {"token": token, "word": words[token]} for token in tokens
    ]
    title = "{word}: {tag} over {runner_up} by a margin of {margin:.3f}"
    return Report(found, [(title.format(**why), why["reasons"][:-1][:count] + why["reasons"][-1:]) for why in found])
