"""What `word_vectors` and a teacher gain, and what they cost."""

import statistics
from functools import partial
from pathlib import Path

from bench.accuracy import SEEDS, spread
from bench.corpora import reuters, tagged
from bench.defaults import words_of
from bench.tagging import size
from bench.timing import duration, heading, row, timed
from vptorch import Tagger

ENGLISH, MULTILINGUAL = "google-bert/bert-base-cased", "google-bert/bert-base-multilingual-cased"
MENTIONS = ["auto", "mentions"]
TEACHER, RAW_ARTICLES = "dslim/bert-base-NER", 4000
TASKS = {  # the corpus, its number of training sentences, the features and the encoder
    "CoNLL-2003": ("conll2003", None, "auto", ENGLISH),
    "CoNLL-2003, with mentions": ("conll2003", None, MENTIONS, ENGLISH),
    "CoNLL-2003, 300 sentences": ("conll2003", 300, "auto", ENGLISH),
    "BC5CDR": ("bc5cdr", None, "auto", ENGLISH),
    "WNUT-17": ("wnut17", None, "auto", ENGLISH),
    "Spanish": ("spanish", None, "auto", MULTILINGUAL),
}


def word_vectors(data):
    columns = "corpus", "F1 without", "F1 with", "tokens/s without", "tokens/s with", "first fit", "later fits", "model"
    heading("Word vectors: test F1, mean of three seeds", *columns)
    for title, (name, count, features, encoder) in TASKS.items():
        (X, y), test = tagged(data, name)
        if count:
            X, y = (part[:: len(part) // count][:count] for part in (X, y))
        scores, rates = [], []
        for vectors in (None, encoder):
            fits = [
                timed(partial(Tagger(features, seed=seed, word_vectors=vectors).fit, X, y), 1, False) for seed in SEEDS
            ]
            seconds, taggers = zip(*fits, strict=True)
            scores.append(spread([100 * tagger.score(*test) for tagger in taggers]))
            rates.append(sum(map(len, test[0])) / timed(partial(taggers[0].predict, test[0]), least=1.0)[0])
        taggers[0].save("model")
        times = duration(seconds[0]), duration(statistics.mean(seconds[1:]))
        row(title, *scores, *(f"{rate / 1e6:.1f}M" for rate in rates), *times, f"{size(Path('model')):.0f} MB")


def teaching(data):
    """The teacher was tuned on CoNLL-2003's training set. Its work is cached by the first fit, which is not timed."""
    columns = "training sentences", "features", "F1 without", "F1 with a teacher", "tokens/s", "fit"
    heading("A teacher on Reuters-21578: CoNLL-2003 test F1 from words alone, mean of three seeds", *columns)
    (X, y), (test, gold) = ((words_of(X), y) for X, y in tagged(data, "conll2003"))
    taught = {"raw": reuters(data)[:RAW_ARTICLES], "teacher": TEACHER}
    Tagger(epochs=1).fit(X, y, **taught)
    systems = {
        "defaults": {},
        "word vectors": {"word_vectors": ENGLISH},
        "word vectors and mentions": {"word_vectors": ENGLISH, "features": MENTIONS},
    }
    for count, title in [*((len(X), title) for title in systems), (300, "word vectors")]:
        train, scores = [part[:: len(part) // count][:count] for part in (X, y)], []
        for options in ({}, taught):
            fits = [
                timed(partial(Tagger(seed=seed, **systems[title]).fit, *train, **options), 1, False) for seed in SEEDS
            ]
            scores.append(spread([100 * tagger.score(test, gold) for _, tagger in fits]))
        seconds, tagger = fits[-1]
        rate = sum(map(len, test)) / timed(partial(tagger.predict, test), least=1.0)[0]
        row(f"{count:,}", title, *scores, f"{rate / 1e6:.1f}M", duration(seconds))
