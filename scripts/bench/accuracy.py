"""Test scores, as the mean of three seeds."""

import os
import statistics
from pathlib import Path

import numpy as np
import yaml
from sklearn.preprocessing import normalize

from bench import corpora, crfsuite
from bench.tagging import as_strings, score, with_usual_tags
from bench.timing import heading, row
from vptorch import Classifier, Ranker, Tagger, read_conll

CONFIGS = Path(__file__).parents[2] / "configs"
SEEDS = range(3)


def spread(values, digits=2):
    return f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def configured(*names):
    """An estimator's arguments from configs, of which the later ones win."""
    options = {}
    for name in names:
        config = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
        given = {
            "epochs": config.get("trainer", {}).get("max_epochs"),
            "batch_size": config.get("data", {}).get("batch_size"),
        }
        options |= config.get("model", {}) | {key: value for key, value in given.items() if value}
    return options


def accuracy(data):
    title = "Accuracy on test sets: mean and standard deviation of three seeds"
    heading(title, "task", "defaults", "with settings", "which are", "with `documents.yaml`")

    def tagging(name, **options):
        train, test = corpora.tagged(data, name)
        return spread([100 * Tagger(seed=seed, **options).fit(*train).score(*test) for seed in SEEDS])

    for title, name, config in [
        ("CoNLL-2000 NP chunks, F1", "np", None),
        ("CoNLL-2000 all chunks, F1", "conll2000", None),
        ("CoNLL-2003, F1", "conll2003", "conll2003"),
        ("CoNLL-2002 Spanish, F1", "spanish", "conll2002"),
        ("Greek UPOS+FEATS, accuracy", "greek", "morphology"),
        ("CoNLL-2000 POS, accuracy", "pos", "pos"),
    ]:
        tuned = (tagging(name, **configured(config)), f"`{config}.yaml`") if config else ("", "")
        documents = tagging(name, **configured(config, "documents")) if name in ("conll2003", "spanish") else ""
        row(title, tagging(name), *tuned, documents)
    for size in (32, 1024):
        found = tagging("conll2000", features="sha-pereira", batch_size=size)
        row("CoNLL-2000 all chunks, F1", "", found, f'`"sha-pereira"`, batch size {size:,}', "")

    folds = corpora.mq2008(data)
    maps = [np.mean([Ranker(seed=seed).fit(*train).score(*test) for train, test in folds]) for seed in SEEDS]
    row("MQ2008, five-fold MAP", spread(maps, 4), "", "", "")

    def digits(prepared=np.asarray, **options):
        (X, y), (test, gold) = corpora.mnist(data)
        models = (Classifier("poly", 4, vote=True, seed=seed, **options).fit(prepared(X), y) for seed in SEEDS)
        return spread([100 * (model.predict(prepared(test), "voted") != gold).mean() for model in models])

    title = "MNIST, degree-4 kernel, voted, error in %"
    tuned = {name: configured("mnist")[name] for name in ("margin", "epochs")}  # these pixels are scaled already
    row(title, digits(), digits(**tuned), "`mnist.yaml`", "")
    row(title, "", digits(normalize, coef0=0, margin=2), "rows of length 1, `coef0=0`, `margin=2`", "")


def beside_the_crf(title, cases):
    heading(title, "corpus", "vptorch", "CRFsuite")
    for name, ((X, y), (test, gold)) in cases.items():
        strings, (train, held_out) = as_strings("auto", len(test[0][0])), with_usual_tags(X, y, test)
        crfsuite.loaded(train, y, strings, "lbfgs").train("peer.model")
        ours = [score(Tagger(seed=seed).fit(X, y).predict(test), gold) for seed in SEEDS]
        row(name, spread(ours), f"{score(list(map(crfsuite.tagging('peer.model', strings), held_out)), gold):.2f}")


def in_sizes(name, train, test, sizes):
    return {f"{name}, {len(train[0][:size]):,} sentences": ([part[:size] for part in train], test) for size in sizes}


def small_corpora(data):
    X, y = read_conll(Path(data, "ud-english/test.conllu.gz"))
    cases = in_sizes("UD English UPOS", (X[::2], y[::2]), (X[1::2], y[1::2]), (50, 1000))
    cases |= in_sizes("Spanish entities", *corpora.tagged(data, "spanish"), (50, 500))
    title = "Small and noisy corpora: `Tagger()` beside CRFsuite's L-BFGS CRF on the same features"
    beside_the_crf(title, cases | {"WNUT-17 entities": corpora.tagged(data, "wnut17")})


def untuned_languages(data):
    """None of these had a part in choosing any setting."""
    folder, cases = Path(os.environ.get("NLTK_DATA") or Path(data, "nltk_data"), "corpora"), {}
    if not folder.is_dir():
        print(f"\nThe untuned languages need NLTK's corpora in {folder}; NLTK_DATA names another place.")
        return
    dutch = (read_conll(folder / f"conll2002/ned.{split}", encoding="latin-1") for split in ("train", "testb"))
    cases |= in_sizes("Dutch entities", *dutch, (200, None))
    for name, code in {"German": "de", "Indonesian": "id", "Korean": "ko", "Swedish": "sv"}.items():
        files = (folder / f"universal_treebanks_v20/std/{code}/{code}-universal-{x}.conll" for x in ("train", "test"))
        cases |= in_sizes(f"{name} POS", *map(read_conll, files), (50, 3000))
    beside_the_crf("Untuned languages: `Tagger()` beside CRFsuite's L-BFGS CRF on the same features", cases)
