"""The CRF, perceptron and softmax heads."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from vptorch.data.spans import (
    SCHEMES,
    SpanReader,
    check_flat,
    legal_moves,
    letters_of,
    mark_spans,
    read_labels,
    split_tag,
)
from vptorch.errors import InputError, check_choice, check_count, check_number
from vptorch.nn.initialisation import ZeroInitialised
from vptorch.nn.posterior import Span, sample_paths, span_probabilities
from vptorch.ops.chain.checks import (
    check_layout,
    check_path_count,
    check_reachable,
    check_scores,
    checked_lattice,
    full_mask,
    has_values,
    shaped_lattice,
)
from vptorch.ops.chain.kbest import viterbi_kbest
from vptorch.ops.chain.partition import expected_counts, log_partition
from vptorch.ops.chain.partition_torch import previous_tags, step_scores
from vptorch.ops.chain.viterbi import viterbi

IGNORE = -100
Lattice = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # emissions, mask, transitions, start, end


class CRF(ZeroInitialised):
    """A linear-chain conditional random field.

    Emissions are (batch, length, tags). A `mask` (batch, length) may have any pattern: masked positions count as
    deleted. `forced` fixes tags: indices (batch, length), negative where free, or booleans (batch, length, tags) that
    say which are allowed. Half-precision scores are summed in float32.

    >>> head = CRF(3, labels=["O", "B-X", "I-X"])
    >>> head.decode(torch.tensor([[[0.0, 1, 2], [0, 0, 2]]]))
    tensor([[1, 2]])

    Args:
        num_tags: The number of tags.
        labels: Their names. If they mark spans, paths that their scheme does not allow are forbidden.
        scheme: "auto" goes by the labels, and takes B and I for IOB2, and I and E for IOE2; "plain" forbids nothing.
            Or "IO", "IOB1", "IOB2", "IOE1", "IOE2", "BIOES", "BILOU" or "BMES".
    """

    # The constraints are no buffer, since one that is not saved comes back as garbage from loaders that build a model
    # on the meta device. They stay on the CPU, with a copy on the device where they were last used.
    forbidden: Tensor | None  # (tags + 2, tags) bool, with rows as `_forbidden` gives them
    _forbidden_copy: Tensor | None = None
    spelling = "B-X"

    def __init__(self, num_tags: int, labels: Sequence[str] | None = None, scheme: str = "auto") -> None:
        super().__init__()
        check_count("num_tags", num_tags)
        check_choice("scheme", scheme, ("auto", "plain", *(SCHEMES if labels is not None else ())))
        if labels is not None and len(labels) != num_tags:
            raise InputError(f"labels must name {num_tags} tags, got {len(labels)}")
        self.num_tags = num_tags
        self.labels = None if labels is None else list(labels)
        self.transitions = nn.Parameter(torch.zeros(num_tags, num_tags))
        self.start, self.end = nn.Parameter(torch.zeros(num_tags)), nn.Parameter(torch.zeros(num_tags))
        self.forbidden = None
        if self.labels is not None:
            scheme, self.spelling = read_labels(self.labels, scheme)
            if scheme != "plain":
                self.forbidden = _forbidden(self.labels, scheme, self.spelling)

    def on_moved(self) -> None:
        if self.forbidden is not None:  # now, so that no captured or compiled step has to copy them
            self._copied(self.forbidden, self.transitions.device)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def steps(self) -> tuple[Tensor, Tensor, Tensor]:
        """The transitions (tags, tags), start (tags,) and end (tags,), with −inf where the scheme forbids."""
        if self.forbidden is None:
            return self.transitions, self.start, self.end
        steps = torch.cat([self.transitions, self.start[None], self.end[None]])
        steps = steps.masked_fill(self._copied(self.forbidden, steps.device), -math.inf)
        return steps[:-2], steps[-2], steps[-1]

    def forward(
        self, emissions: Tensor, mask: Tensor | None = None, backend: Literal["auto", "torch"] = "auto"
    ) -> Tensor:
        """The best tags, as `decode` gives them."""
        return self.decode(emissions, mask, backend=backend)

    def loss(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: str = "mean",
        weights: Tensor | None = None,
    ) -> Tensor:
        """The loss to minimise; for the CRF, the negative log-likelihood.

        Args:
            emissions: (batch, length, tags).
            tags: Gold indices (batch, length), where −100 removes a position as the mask does. Or partial labels:
                booleans (batch, length, tags) that are true for every tag that may be right.
            mask: (batch, length).
            reduction: "mean" over sequences, "token_mean", "sum", or "none" for one value a sequence.
            weights: (batch,) factors for the sequences' losses.
        """
        check_choice("reduction", reduction, ("mean", "token_mean", "sum", "none"))
        emissions, mask, transitions, start, end = shaped_lattice(*self._arguments(emissions, mask))
        _check_tags("tags", tags, emissions)
        if tags.dtype != torch.bool:
            tags = tags.long()
            mask = tags != IGNORE if mask is None else mask & (tags != IGNORE)
        mask = full_mask(mask, emissions)
        lattice = emissions, mask, transitions, start, end
        losses = self._losses(lattice, tags)
        if has_values(losses) and not math.isfinite(losses.detach().sum().item()):
            self._explain(lattice, tags, losses)
        if weights is not None:
            check_layout("weights", weights, losses.shape, losses.device)
            losses = losses * weights
        if reduction == "none":
            return losses
        if reduction == "mean" and len(losses):
            return losses.mean()
        if reduction == "token_mean":
            return losses.sum() / mask.sum().clamp(min=1)
        return losses.sum()

    def _losses(self, lattice: Lattice, tags: Tensor) -> Tensor:
        """The loss of each row (batch,), for gold indices or partial labels."""
        if tags.dtype != torch.bool:
            return log_partition(*lattice, tags)[0]
        emissions, *rest = lattice
        return log_partition(*lattice, None)[0] - log_partition(_allowing(emissions, tags), *rest, None)[0]

    def _explain(self, lattice: Lattice, tags: Tensor, losses: Tensor) -> None:
        """Raise an error that says why a loss is not finite, if the input is to blame."""
        check_scores(*lattice)
        if tags.dtype == torch.bool:
            row = int((~losses.isfinite()).nonzero()[0])
            raise InputError(f"row {row} has no legal path through its partial labels")
        _, mask, *_ = lattice
        _check_range("tags", tags, mask, self.num_tags)
        illegal = step_scores(*lattice, tags) == -math.inf
        if illegal.any():
            row, place = illegal.nonzero()[0].tolist()
            names = [*(self.labels or range(self.num_tags)), "the boundary"]
            before = names[previous_tags(tags, mask)[row, place]]
            here = names[tags[row, place] if place < tags.shape[1] else -1]
            raise InputError(
                f"row {row}, position {place}: expected a gold path that the constraints allow, but it goes from "
                f"{before!r} to {here!r}, which scores -inf. Correct the tags, or name the scheme that they are in"
            )

    def decode(
        self,
        emissions: Tensor,
        mask: Tensor | None = None,
        forced: Tensor | None = None,
        backend: Literal["auto", "torch"] = "auto",
    ) -> Tensor:
        """The best tags (batch, length), −1 where masked. With `backend="torch"` it exports to plain operators."""
        return viterbi(*self._arguments(emissions, mask, forced), backend)[0]

    def kbest(
        self, emissions: Tensor, k: int, mask: Tensor | None = None, forced: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Tags (batch, k, length) and their scores (batch, k), as `vptorch.viterbi_kbest` gives them."""
        emissions, transitions, mask, start, end = self._arguments(emissions, mask, forced)
        return viterbi_kbest(emissions, transitions, k, mask, start, end)

    def marginals(self, emissions: Tensor, mask: Tensor | None = None, forced: Tensor | None = None) -> Tensor:
        """Each tag's probability (batch, length, tags), 0 where masked. They carry no gradient."""
        scores, *rest = self._posterior(emissions, mask, forced)
        return expected_counts(scores.new_ones(len(scores)), scores, *rest, None)[0]

    def sample(
        self,
        emissions: Tensor,
        count: int = 1,
        mask: Tensor | None = None,
        forced: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Paths (batch, count, length) drawn with their probabilities, −1 where masked."""
        check_path_count("count", count)
        return sample_paths(*self._posterior(emissions, mask, forced), count, generator)

    def spans(
        self, emissions: Tensor, mask: Tensor | None = None, tags: Tensor | None = None, forced: Tensor | None = None
    ) -> list[list[Span]]:
        """The spans of `tags`, by default the best path, each with the probability of exactly that span."""
        if self.labels is None or not (self.spelling == "X" or mark_spans(self.labels)):
            raise InputError(f"spans need labels such as B-X and I-X, but this head's labels are {self.labels}")
        check_flat(self.labels)
        scores, live, transitions, end = self._posterior(emissions, mask, forced)
        tags = self.decode(emissions, mask, forced) if tags is None else tags
        check_layout("tags", tags, live.shape, live.device)
        _check_range("tags", tags, live, self.num_tags)
        return span_probabilities(scores, live, transitions, end, tags, SpanReader(self.labels, self.spelling))

    def _posterior(
        self, emissions: Tensor, mask: Tensor | None, forced: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What a walk back through the chain needs: forward scores, mask, transitions and end."""
        emissions, mask, transitions, start, end = checked_lattice(*self._arguments(emissions, mask, forced))
        mask = full_mask(mask, emissions)
        totals, scores = log_partition(emissions, mask, transitions, start, end, None)
        check_reachable(totals)
        return scores, mask, transitions, end

    def _arguments(
        self, emissions: Tensor, mask: Tensor | None, forced: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor]:
        """`viterbi`'s arguments, with all constraints applied."""
        if emissions.dim() != 3 or emissions.shape[2] != self.num_tags:
            raise InputError(
                f"emissions must have shape (batch, length, {self.num_tags}), got {tuple(emissions.shape)}"
            )
        if forced is not None:
            _check_tags("forced", forced, emissions)
            if forced.dtype != torch.bool:
                _check_range("forced", forced, forced >= 0, self.num_tags)
                fixed = forced[..., None]
                forced = (fixed == torch.arange(self.num_tags, device=forced.device)) | (fixed < 0)
            emissions = _allowing(emissions, forced)
        transitions, start, end = self.steps()
        return emissions, transitions, mask, start, end

    def _copied(self, forbidden: Tensor, device: torch.device) -> Tensor:
        """The constraints on `device`. A copy is kept for the next call."""
        if forbidden.device == device:
            return forbidden
        if self._forbidden_copy is not None and self._forbidden_copy.device == device:
            return self._forbidden_copy
        if torch.compiler.is_compiling():
            return forbidden.to(device)
        with torch.inference_mode(False):  # training may follow
            self._forbidden_copy = forbidden.to(device)
        return self._forbidden_copy


class PerceptronHead(CRF):
    """The CRF's methods with the structured perceptron's loss: the best path's score less the gold path's.

    Each wrong tag adds `margin` to a path's score. Without a margin, an encoder can lower the loss by shrinking all
    scores. Marginals and samples treat the scores as a CRF's, but this loss does not calibrate them.
    """

    def __init__(
        self, num_tags: int, labels: Sequence[str] | None = None, scheme: str = "auto", margin: float = 0.0
    ) -> None:
        super().__init__(num_tags, labels, scheme)
        check_number("margin", margin)
        self.margin = margin

    def _losses(self, lattice: Lattice, tags: Tensor) -> Tensor:
        emissions, mask, transitions, start, end = lattice
        if tags.dtype == torch.bool:
            right, tags = tags, viterbi(_allowing(emissions, tags), transitions, mask, start, end)[0]
        else:
            right = tags[..., None] == torch.arange(self.num_tags, device=tags.device)
        costly = emissions + self.margin * ~right
        rival = viterbi(costly, transitions, mask, start, end)[0]
        return (step_scores(costly, mask, transitions, start, end, rival) - step_scores(*lattice, tags)).sum(1)


class SoftmaxHead(CRF):
    """The baseline: cross-entropy per token. Transitions stay zero, but decoding keeps to the labels' scheme."""

    def __init__(self, num_tags: int, labels: Sequence[str] | None = None, scheme: str = "auto") -> None:
        super().__init__(num_tags, labels, scheme)
        self.requires_grad_(False)

    def _losses(self, lattice: Lattice, tags: Tensor) -> Tensor:
        emissions, mask, transitions, start, _ = lattice
        free = torch.zeros_like(start)
        return super()._losses((emissions, mask, torch.zeros_like(transitions), free, free), tags)


def _forbidden(labels: list[str], scheme: str, spelling: str) -> Tensor:
    """What a scheme does not allow: a row (tags,) of next tags for each tag, then one of first and one of last tags."""
    for label in labels:
        letter, kind = split_tag(label, spelling) or ("O", "")
        if kind and letter not in letters_of(scheme):
            raise InputError(f"the label {label!r} has a letter that {scheme} lacks; name their scheme, or 'plain'")
    follow, opens, closes = map(torch.from_numpy, legal_moves(SpanReader(labels, spelling), scheme))
    return ~torch.cat([follow, opens[None], closes[None]])


def _allowing(emissions: Tensor, allowed: Tensor) -> Tensor:
    """The emissions, with −inf for the tags that are not `allowed`."""
    return emissions.masked_fill(~allowed, -math.inf)


def _check_tags(name: str, tags: Tensor, emissions: Tensor) -> None:
    if tags.is_floating_point():
        raise InputError(f"{name} must be integers or booleans, got {tags.dtype}")
    check_layout(name, tags, tuple(emissions.shape[: 3 if tags.dtype == torch.bool else 2]), emissions.device)


def _check_range(name: str, tags: Tensor, live: Tensor, count: int) -> None:
    if not has_values(tags):
        return
    outside = live & ((tags < 0) | (tags >= count))
    if outside.any():
        place = outside.nonzero()[0].tolist()
        raise InputError(f"{name}{place} must be from 0 to {count - 1}, got {tags[tuple(place)].item()}")
