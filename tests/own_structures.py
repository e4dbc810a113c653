"""Structures as users write them, with small data for each."""

import random
from itertools import accumulate, pairwise

import numpy as np

import vptorch


class Words(vptorch.Structure):
    """Splits a string into words. The factors are a dict's keys, and outputs differ in how many they have."""

    def __init__(self, longest: int = 4):
        self.longest = longest

    def spans(self, text):
        return [(start, end) for end in range(1, len(text) + 1) for start in range(max(0, end - self.longest), end)]

    def features(self, text):
        return {(a, b): [f"word={text[a:b]}", f"last={text[b - 1]}", f"size={b - a}"] for a, b in self.spans(text)}

    def factors(self, text, words):
        return pairwise(accumulate(map(len, words), initial=0))

    def argmax(self, text, scores):
        best = {0: (0.0, [])}
        for start, end in self.spans(text):
            score = best[start][0] + scores[start, end]
            if end not in best or score > best[end][0]:
                best[end] = score, [*best[start][1], text[start:end]]
        return best[len(text)][1]


class Topics(vptorch.Structure):
    """Any number of labels for one factor, whose features have values. The labels come from the data."""

    def find_labels(self, X, y):
        return sorted({topic for topics in y for topic in topics})

    def features(self, counts):
        return [{**counts, "bias": 1}]

    def factors(self, counts, topics):
        return [(0, self.labels.index(topic)) for topic in topics]

    def argmax(self, counts, scores):
        return [topic for topic, score in zip(self.labels, scores[0], strict=True) if score > 0]


class Pointers(vptorch.Structure):
    """Each number of a list points to a place, with a label. The factors are a grid of small integer keys."""

    labels = ("even", "odd")

    def features(self, numbers):
        values, places = np.array(numbers, int)[:, None], np.arange(len(numbers))
        return np.stack(np.broadcast_arrays(1 + 10 * values + places, 100 + places - places[:, None]), -1)

    def factors(self, numbers, pointers):
        return [((place, target), label) for place, (target, label) in enumerate(pointers)]

    def argmax(self, numbers, scores):
        return [list(divmod(int(row.argmax()), 2)) for row in scores]


class BatchedPointers(Pointers):
    argmax = vptorch.Structure.argmax

    def factors(self, numbers, pointers):
        return np.column_stack([np.arange(len(pointers)), np.array(pointers, int).reshape(-1, 2)])

    def argmax_batch(self, X, scores):
        if not scores.numel():
            return [[] for _ in X]
        best = scores.flatten(2).argmax(2).tolist()
        return [[list(divmod(cell, 2)) for cell in row[: len(x)]] for x, row in zip(X, best, strict=True)]


def words(count=40, seed=0):
    draw = random.Random(seed)
    y = [draw.choices(["ab", "c", "bca", "dd", "cab", "d"], k=draw.randint(0, 5)) for _ in range(count)]
    return list(map("".join, y)), y


def topics(count=40, seed=0):
    draw = random.Random(seed)
    y = [sorted(draw.sample(["art", "law", "sea"], draw.randint(0, 3))) for _ in range(count)]
    return [{topic[::-1]: draw.choice([2, 4]) for topic in row} for row in y], y


def pointers(count=40, seed=0):
    draw = random.Random(seed)
    X = [[draw.randrange(size) for _ in range(size)] for size in draw.choices(range(6), k=count)]
    return X, [[[number, number % 2] for number in numbers] for numbers in X]


CASES = {"words": (Words, words), "topics": (Topics, topics), "pointers": (Pointers, pointers)}
CASES["batched pointers"] = BatchedPointers, pointers
