"""Test scores, as the mean of three seeds."""

import statistics
from pathlib import Path

import numpy as np
import yaml

from bench import corpora, crfsuite
from bench.tagging import as_strings, score
from bench.timing import heading, row
from vptorch import Classifier, Ranker, Tagger, read_conll

CONFIGS = Path(__file__).parents[2] / "configs"
SEEDS = range(3)


def spread(values, digits=2):
    return f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def configured(name):
    config = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
    epochs = config.get("trainer", {}).get("max_epochs", 10)
    return config.get("model", {}) | {"epochs": epochs, "batch_size": config["data"].get("batch_size")}


def accuracy(data):
    heading(
        "Accuracy on test sets: mean and standard deviation of three seeds",
        "task",
        "`Tagger()`",
        "with settings",
        "which are",
    )
    for title, name, settings in [
        ("CoNLL-2000 NP chunks, F1", "np", "conll2003"),
        ("CoNLL-2000 all chunks, F1", "conll2000", "conll2000"),
        ("CoNLL-2003, F1", "conll2003", "conll2003"),
        ("CoNLL-2002 Spanish, F1", "spanish", "conll2002"),
        ("Greek UPOS+FEATS, accuracy", "greek", "morphology"),
        ("CoNLL-2000 POS, accuracy", "pos", "pos"),
    ]:
        train, test = corpora.tagged(data, name)
        cells = [
            spread([100 * Tagger(seed=seed, **options).fit(*train).score(*test) for seed in SEEDS])
            for options in ({}, configured(settings))
        ]
        row(title, *cells, f"`{settings}.yaml`")
    train, test = corpora.tagged(data, "conll2000")
    for size in (32, 1024):
        found = [100 * Tagger("sha-pereira", batch_size=size, seed=seed).fit(*train).score(*test) for seed in SEEDS]
        row("CoNLL-2000 all chunks, F1", "", spread(found), f'`"sha-pereira"`, batch size {size:,}')
    folds = corpora.mq2008(data)
    row(
        "MQ2008, five-fold MAP",
        spread([np.mean([Ranker(seed=seed).fit(*a).score(*b) for a, b in folds]) for seed in SEEDS], 4),
        "",
        "",
    )
    train, (X, y) = corpora.mnist(data)
    errors = [
        100 * (Classifier("poly", 4, vote=True, seed=seed).fit(*train).predict(X, "voted") != y).mean()
        for seed in SEEDS
    ]
    row("MNIST, voted, error in %", "", spread(errors), "degree-4 kernel")


def untuned_corpora(data):
    """UD English played no part in choosing the defaults. The others are small or noisy."""
    heading("`Tagger()` beside CRFsuite's L-BFGS CRF on the same features", "corpus", "vptorch", "CRFsuite")
    X, y = read_conll(Path(data, "ud-english/test.conllu.gz"))
    cases = {
        f"UD English UPOS, {count:,} sentences": ((X[::2][:count], y[::2][:count]), (X[1::2], y[1::2]))
        for count in (50, 1000)
    }
    (X, y), test = corpora.tagged(data, "spanish")
    cases |= {f"Spanish entities, {count:,} sentences": ((X[:count], y[:count]), test) for count in (50, 500)}
    for title, (train, (test, gold)) in (cases | {"WNUT-17 entities": corpora.tagged(data, "wnut17")}).items():
        strings = as_strings("auto", len(test[0][0]))
        crfsuite.loaded(*train, strings, "lbfgs").train("peer.model")
        ours = [score(Tagger(seed=seed).fit(*train).predict(test), gold) for seed in SEEDS]
        row(title, spread(ours), f"{score(list(map(crfsuite.tagging('peer.model', strings), test)), gold):.2f}")
