"""A corpus of any size, with sentence lengths and word frequencies like those of news text."""

import numpy as np

TYPES = ("PER", "LOC", "ORG", "MISC")


def sentences(tokens, seed=0):
    """Yields (words, IOB2 tags). Words follow Zipf's law, so the vocabulary keeps growing; a tenth begin a name."""
    draw = np.random.default_rng(seed)
    while tokens > 0:
        lengths = np.clip(draw.gamma(2.2, 7, 1000), 1, 120).astype(int)
        ranks = iter(draw.zipf(1.25, 2 * lengths.sum()).tolist())
        chances = iter(draw.random(2 * lengths.sum()).tolist())
        for length in lengths[: np.searchsorted(lengths.cumsum(), tokens) + 1].tolist():
            words, tags = [], []
            for _ in range(length):
                rank, chance = next(ranks), next(chances)
                inside = bool(tags) and tags[-1] != "O" and chance > 0.6
                kind = TYPES[rank % 4 if next(chances) < 0.95 else 0]
                tags.append(f"I-{tags[-1][2:]}" if inside else f"B-{kind}" if chance < 0.1 else "O")
                words.append(f"{'w' if tags[-1] == 'O' else tags[-1][0] + 'n'}{rank:x}".translate(_LETTERS))
            tokens -= length
            yield words, tags


def write(path, tokens):
    with open(path, "w") as file:
        for words, tags in sentences(tokens):
            file.write("".join(map("{} {}\n".format, words, tags)) + "\n")


_LETTERS = str.maketrans("0123456789", "ghiklmoprs")
