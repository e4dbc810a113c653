"""What a linear model has learnt: features and transitions by name, and why a token got its tag."""

import math
from numbers import Integral
from typing import Any, cast

import torch
from torch import Tensor

from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.ops.matrices import Joined, Sparse
from vptorch.tasks.confidence import Margins
from vptorch.tasks.model import Model
from vptorch.tasks.tagging import Tagging

Ranked = list[tuple[str, float]]


def _row_names(model: Model, rows: list[int]) -> list[str]:
    if not isinstance(task := model.task, Tagging):
        return [f"feature {row}" if row < task.width else "bias" for row in rows]
    sparse = task.inputs.sparse
    names = iter(sparse.names(row for row in rows if row < len(sparse)))
    return [next(names) if row < len(sparse) else f"vector[{row - len(sparse)}]" for row in rows]


def _tag_parts(task: Tagging) -> Tensor:
    """(tags, columns), leaving out the columns of pairs."""
    parts = torch.from_numpy(task.schema.tagset.grammar(task.settings.parts).parts).float()
    return torch.nn.functional.pad(parts, (0, task.structure.columns - parts.shape[1]))


def top_features(model: Model, count: int) -> dict[str, Ranked]:
    """The features that speak most for each tag, class or the ranking, with their weights."""
    task, table = model.task, model.averaged[: model.task.structure.features].cpu()
    if task.online:
        raise InputError("a kernel model has no weights per feature")
    if isinstance(task, Tagging):
        outputs = dict(zip(task.schema.tagset.states, _tag_parts(task), strict=True))
    else:
        outputs = dict(
            zip(
                map(str, getattr(task, "classes", ["score"])), torch.eye(table.shape[1], dtype=table.dtype), strict=True
            )
        )
    ranked = {}
    for name, parts in outputs.items():
        weights, rows = (part[:count] for part in (table @ parts).sort(descending=True, stable=True))
        ranked[name] = list(
            zip(_row_names(model, rows[weights > 0].tolist()), weights[weights > 0].tolist(), strict=True)
        )
    return ranked


def all_features(model: Model) -> dict[tuple[str, str], float]:
    task = cast(Tagging, model.task)
    table = model.averaged[: task.structure.features].cpu()
    rows = table.any(1).nonzero()[:, 0]
    names, tags, weights = _row_names(model, rows.tolist()), task.schema.tagset.states, table[rows] @ _tag_parts(task).T
    cells = zip(weights.nonzero().tolist(), weights[weights != 0].tolist(), strict=True)
    return {(names[row], tags[tag]): weight for (row, tag), weight in cells}


def transitions(model: Model) -> dict[tuple[str, ...], float]:
    """The score of each legal move, highest first. A move is two tags or, at second order, three."""
    task = cast(Tagging, model.task)
    chain, names = task.structure, task.schema.tagset.states
    steps = chain.steps(model.averaged[chain.features :])[0].cpu()
    steps = steps.view(-1, chain.tags, chain.tags)
    steps = steps if task.settings.order == 2 else steps.amax(0)
    legal = steps > -math.inf
    moves = (tuple(names[tag] for tag in move) for move in legal.nonzero().tolist())
    return dict(sorted(zip(moves, steps[legal].tolist(), strict=True), key=lambda move: -move[1]))


def explain(model: Model, text: Text, token: int) -> dict[str, Any]:
    """Why a token got its tag and not the runner-up: what each feature adds to the `margin` between the two.

    The reasons sum to the margin. The last one holds the transitions, and all that changes at other tokens.
    """
    if not isinstance(token, Integral) or not 0 <= token < text.tokens:
        raise InputError(f"the token must be from 0 to {text.tokens - 1}, got {token!r}")
    task, rivals = cast(Tagging, model.task), Margins(model, text, model.averaged).by_label
    tagset = task.schema.tagset
    label = int(tagset.decode(rivals.path.numpy(), text.offsets)[token])
    margin, rival = rivals.gaps[token].masked_fill(rivals.labels == label, math.inf).min(0)
    if margin == math.inf:
        raise InputError("this token has only one possible tag")
    parts = _tag_parts(task)
    gains = model.averaged[: task.structure.features].cpu() @ (parts[rivals.path[token]] - parts[rivals.states[rival]])
    matrix: Any = task.encode(text).inputs[token : token + 1]
    sparse: Any = matrix.sparse if isinstance(matrix, Joined) else matrix
    rows = sparse.ids.flatten().long()
    amounts = gains[rows] * (sparse.values if isinstance(sparse, Sparse) else 1)
    reasons = list(zip(_row_names(model, rows[amounts != 0].tolist()), amounts[amounts != 0].tolist(), strict=True))
    if isinstance(matrix, Joined):
        reasons.append(("(dense vector)", float(matrix.dense.values[0] @ gains[matrix.split :])))
    reasons.sort(key=lambda reason: -abs(reason[1]))
    reasons.append(("(transitions and neighbours)", float(margin) - sum(amount for _, amount in reasons)))
    tag, runner_up = tagset.labels[label], tagset.labels[rivals.labels[rival]]
    return {"tag": tag, "runner_up": runner_up, "margin": float(margin), "reasons": reasons}
