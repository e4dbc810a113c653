"""What stands between the models and better scores. All of it is on development data."""

from collections import Counter
from itertools import chain

import numpy as np

from bench import corpora
from bench.accuracy import configured
from bench.timing import heading, row
from vptorch import Ranker, Tagger
from vptorch.metrics import RankingMetrics


def where_errors_lie(data):
    heading(
        "Wrong tokens on development data, with the configs",
        "corpus",
        "new words",
        "their share of the errors",
        "commonest errors",
    )
    for name, config in {"conll2003": "conll2003", "spanish": "conll2002", "greek": "morphology"}.items():
        (X, y), (test, gold) = corpora.tagged(data, name, development=True)
        known, predicted = (
            {token[0].lower() for token in chain(*X)},
            Tagger(**configured(config)).fit(X, y).predict(test),
        )
        new = np.array([token[0].lower() not in known for token in chain(*test)])
        pairs = list(zip(chain(*gold), chain(*predicted), strict=True))
        wrong = np.array([right != guess for right, guess in pairs])
        kinds = Counter(difference(right, guess) for right, guess in pairs if right != guess)
        commonest = ", ".join(f"{kind} {count / wrong.sum():.0%}" for kind, count in kinds.most_common(3))
        row(name, f"{new.mean():.0%}", f"{new[wrong].mean():.0%}", commonest)

    heading("MQ2008's training folds", "ranking", "MAP")
    folds = [train for train, _ in corpora.mq2008(data)]
    row("by the true grades", f"{np.mean([RankingMetrics()(y * 1.0, y, qid)['map'] for _, y, qid in folds]):.3f}")
    row(
        "by a `Ranker` fitted to those same queries",
        f"{np.mean([Ranker().fit(*fold).score(*fold) for fold in folds]):.3f}",
    )


def difference(right, guess):
    if "+" in right:  # a part of speech with its features
        if right.split("+")[0] != guess.split("+")[0]:
            return "part of speech"
        features = {*right.split("+")[1].split("|")} ^ {*guess.split("+")[1].split("|")}
        return "+".join(sorted({feature.split("=")[0] for feature in features}))
    kinds = sorted({right[2:] or "O", guess[2:] or "O"})
    return "/".join(kinds) if len(kinds) > 1 else "span edge"
