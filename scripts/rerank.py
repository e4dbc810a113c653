"""A worked example: `Ranker` reranks a tagger's k-best lists with features of the whole sentence.

python scripts/rerank.py TRAIN TEST
"""

import sys
from collections import Counter
from itertools import chain, groupby, pairwise

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.model_selection import KFold

import vptorch

K, FOLDS = 10, 5


def spans(words, tags):
    """(type, words) for each run of one type, which is close enough for features."""
    runs = groupby(zip(words, tags, strict=True), lambda token: token[1][2:])
    return [(kind, [word for word, _ in run]) for kind, run in runs]


def features(sentence, tags, shortfall):
    """What a chain cannot see: whole spans, their order, and whether equal words get equal types."""
    words = [token[0] for token in sentence]
    found, runs = Counter({"shortfall": shortfall}), spans(words, tags)
    entities = [(kind, run) for kind, run in runs if kind]
    found.update(f"{kind}={' '.join(run).lower()}" for kind, run in entities)
    found.update(
        f"{kind} shape={''.join('A' if word[:1].isupper() else 'a' for word in run)}" for kind, run in entities
    )
    found.update(
        f"{first} {' '.join(gap).lower()} {second}"
        for (first, _), (between, gap), (second, _) in zip(runs, runs[1:], runs[2:], strict=False)
        if first and second and not between and len(gap) < 3
    )
    found.update(f"{first} then {second}" for (first, _), (second, _) in pairwise(entities))
    found["inconsistent"] = len({(word, tag[2:]) for word, tag in zip(words, tags, strict=True)}) - len(set(words))
    return found


def candidates(X, lists):
    """A row of features and a query id for each path of each k-best list."""
    rows = [
        features(sentence, tags, score - paths[0][1])
        for sentence, paths in zip(X, lists, strict=True)
        for tags, score in paths
    ]
    return rows, np.repeat(np.arange(len(X)), list(map(len, lists)))


def main(train, test):
    (X, y), (test_X, test_y) = vptorch.read_conll(train), vptorch.read_conll(test)

    # A tagger is nearly perfect on its own training data, so the ranker learns from held-out predictions.
    lists = []
    for kept, held_out in KFold(FOLDS).split(X):
        tagger = vptorch.Tagger().fit([X[at] for at in kept], [y[at] for at in kept])
        lists += tagger.predict_kbest([X[at] for at in held_out], K)
    rows, qid = candidates(X, lists)
    errors = [[sum(map(str.__ne__, tags, gold)) for tags, _ in paths] for paths, gold in zip(lists, y, strict=True)]
    best = [count == min(counts) for counts in errors for count in counts]
    vectorizer = DictVectorizer()
    ranker = vptorch.Ranker("classic", rule="classic", margin=20, batch_size=8).fit(
        vectorizer.fit_transform(rows), best, qid
    )

    lists = vptorch.Tagger().fit(X, y).predict_kbest(test_X, K)
    rows, qid = candidates(test_X, lists)
    scores = np.split(ranker.predict(vectorizer.transform(rows)), np.flatnonzero(np.diff(qid)) + 1)
    choices = {"tagger": [0] * len(lists), "reranked": [row.argmax() for row in scores]}
    for name, chosen in choices.items():
        predicted = [paths[choice][0] for paths, choice in zip(lists, chosen, strict=True)]
        print(f"{name:<10}F1 {100 * vptorch.metrics.SpanF1(sorted(set(chain(*y))))(predicted, test_y):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
