"""The classifier and the ranker beside scikit-learn and LightGBM."""

import warnings
from functools import partial

import numpy as np
from lightgbm import LGBMRanker
from sklearn.linear_model import SGDClassifier

from bench import corpora
from bench.timing import duration, heading, ratio, row, timed
from vptorch import Classifier, Ranker
from vptorch.metrics import RankingMetrics


def classifiers_and_rankers(data):
    warnings.simplefilter("ignore")
    heading("Classification and ranking", "work", "vptorch", "peer", "ratio", "notes")
    peer = SGDClassifier(
        "perceptron",
        penalty=None,
        learning_rate="constant",
        eta0=1,
        average=True,
        max_iter=10,
        tol=None,
        random_state=0,
    )
    for name in ("a9a", "mnist"):
        train, test = getattr(corpora, name)(data)
        if name == "a9a":  # scikit-learn wants 32-bit indices
            for X, _ in (train, test):
                X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        ours, model = timed(partial(Classifier().fit, *train), least=1)
        theirs, _ = timed(partial(peer.fit, *train), warm=False, least=1)
        errors = (f"{100 - 100 * fitted.score(*test):.2f}%" for fitted in (model, peer))
        ratio(f"linear classifier, {name}, against `SGDClassifier`", ours, theirs, "error " + " against ".join(errors))
    training, model = timed(partial(Classifier("poly", 4, vote=True).fit, *train), 1, warm=False)
    voting, predicted = timed(partial(model.predict, test[0], "voted"), 1, warm=False)
    row(
        "degree-4 kernel, mnist",
        duration(training),
        "",
        "",
        f"voting takes {duration(voting)}; error {100 * (predicted != test[1]).mean():.2f}%",
    )

    folds = corpora.mq2008(data)

    def boosted(X, y, qid):
        return LGBMRanker(verbose=-1).fit(X, y, group=np.unique(qid, return_counts=True)[1])

    runs = [
        timed(lambda fit=fit: [fit(*train) for train, _ in folds])
        for fit in (lambda *train: Ranker().fit(*train), boosted)
    ]
    maps = (
        np.mean(
            [
                RankingMetrics()(model.predict(X), y, qid)["map"]
                for model, (_, (X, y, qid)) in zip(models, folds, strict=True)
            ]
        )
        for _, models in runs
    )
    ratio(
        "ranker, five folds of MQ2008, against `LGBMRanker`",
        runs[0][0],
        runs[1][0],
        "MAP " + " against ".join(f"{value:.4f}" for value in maps),
    )
