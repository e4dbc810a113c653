"""From pretrained vectors to `WordVectors`: principal components, whole numbers, and k-means by angle."""

import numpy as np
from numpy.typing import NDArray

from vptorch.features.centres import Centres
from vptorch.features.word_vectors import CLUSTERS, GROUP_SIZE, SIGN_GROUPS, WordVectors

MOST_DIMENSIONS = 128
MOST_NUMBERS = 20_000_000  # in all vectors, a byte each in a saved model
SAMPLE = 50_000  # pieces that decide the components and the centres; vocabularies begin with the common ones
LENGTH = 400  # of a rounded vector, at most; a word's 64 pieces times a centre then stay below 2 ** 24
ROUNDS = 12
SIGN_FROM = 0.7  # standard deviations
CASED_FROM = 0.01  # of the pieces, that have a capital


def clustered(openers: list[str], continuers: list[str], vectors: NDArray, sample: NDArray) -> WordVectors:
    """`vectors` (pieces, size) are the openers' and then the continuers'. `sample` indexes the commonest ones."""
    reduced = _reduced(vectors, sample[:SAMPLE])
    length = min(LENGTH, 127 / max(np.abs(reduced).max(), 1e-9))
    whole = np.rint(reduced * length).astype(np.float32)
    centres = [_k_means(whole[sample[:SAMPLE]], size, length) for size in CLUSTERS]
    cuts = SIGN_FROM * reduced[sample[:SAMPLE], : SIGN_GROUPS * GROUP_SIZE].std(0)
    cased = np.mean([piece != piece.lower() for piece in openers + continuers]) >= CASED_FROM
    return WordVectors(
        openers,
        continuers,
        whole.astype(np.int8),
        [own.astype(np.int8) for own in centres],
        np.column_stack([Centres(own).nearest(whole) for own in centres]),
        cuts.round(6),
        bool(cased),
    )


def _unit(vectors: NDArray) -> NDArray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)


def _reduced(vectors: NDArray, sample: NDArray) -> NDArray:
    """Return unit vectors of the first principal components, and of zeros if there are too few for the signs."""
    mean = vectors[sample].mean(0, dtype=np.float64)
    pieces = np.array_split(sample, len(sample) // 4096 + 1)
    scatter = sum(centred.T @ centred for centred in (_unit(vectors[piece] - mean) for piece in pieces))
    size = min(MOST_DIMENSIONS, MOST_NUMBERS // len(vectors), vectors.shape[1], len(sample) - 1)
    axes = np.linalg.eigh(scatter)[1][:, ::-1][:, :size]
    axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(size)])  # either direction may come out
    reduced = np.concatenate([(piece - mean) @ axes for piece in np.array_split(vectors, len(vectors) // 4096 + 1)])
    return np.pad(_unit(reduced), ((0, 0), (0, max(0, SIGN_GROUPS * GROUP_SIZE - size))))


def _k_means(vectors: NDArray, size: int, length: float) -> NDArray:
    """Return at most `size` centres of this `length`, in whole numbers. They start as evenly spaced vectors."""
    from scipy import sparse

    centres = vectors[np.linspace(0, len(vectors) - 1, min(size, len(vectors))).astype(int)]
    for _ in range(ROUNDS):
        members = Centres(centres).nearest(vectors), np.arange(len(vectors))
        sums = sparse.csr_array((np.ones(len(vectors)), members), (len(centres), len(vectors))) @ vectors
        moved = np.rint(_unit(sums) * length).clip(-127, 127).astype(np.float32)
        centres = np.where(sums.any(1, keepdims=True), moved, centres)
    return centres
