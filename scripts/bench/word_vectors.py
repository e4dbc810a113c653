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
TEACHER = "dslim/bert-base-NER"
TAUGHT = {  # the training sentences, the raw articles and the settings; None is all
    "defaults": (None, None, {}),
    "word vectors": (None, None, {"word_vectors": ENGLISH}),
    "word vectors and mentions": (None, None, {"word_vectors": ENGLISH, "features": MENTIONS}),
    "word vectors; 300 sentences, 4,000 articles": (300, 4000, {"word_vectors": ENGLISH}),
}
TASKS = {  # the corpus, its number of training sentences, the features and the encoder
    "CoNLL-2003": ("conll2003", None, "auto", ENGLISH),
    "CoNLL-2003, with mentions": ("conll2003", None, MENTIONS, ENGLISH),
    "CoNLL-2003, 300 sentences": ("conll2003", 300, "auto", ENGLISH),
    "BC5CDR": ("bc5cdr", None, "auto", ENGLISH),
    "WNUT-17": ("wnut17", None, "auto", ENGLISH),
    "Spanish": ("spanish", None, "auto", MULTILINGUAL),
}


def spaced(split, count):
    """So many evenly spaced sentences and their tags, or all."""
    return [part[:: len(part) // count][:count] for part in split] if count else split


def word_vectors(data):
    columns = "corpus", "F1 without", "F1 with", "tokens/s without", "tokens/s with", "first fit", "later fits", "model"
    heading("Word vectors: test F1, mean of three seeds", *columns)
    for title, (name, count, features, encoder) in TASKS.items():
        train, test = tagged(data, name)
        X, y = spaced(train, count)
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
    """The teacher was tuned on CoNLL-2003's training set. Its work is cached by the first seed, which is not timed."""
    columns = "tagger", "F1 without", "F1 with a teacher", "tokens/s", "fit"
    heading("A teacher on Reuters-21578: CoNLL-2003 test F1 from words alone, mean of three seeds", *columns)
    train, (test, gold) = ((words_of(X), y) for X, y in tagged(data, "conll2003"))
    for title, (count, articles, settings) in TAUGHT.items():
        scores = []
        for options in ({}, {"raw": reuters(data)[:articles], "teacher": TEACHER}):
            fits = [
                timed(partial(Tagger(seed=seed, **settings).fit, *spaced(train, count), **options), 1, False)
                for seed in SEEDS
            ]
            scores.append(spread([100 * tagger.score(test, gold) for _, tagger in fits]))
        seconds, tagger = fits[-1]
        rate = sum(map(len, test)) / timed(partial(tagger.predict, test), least=1.0)[0]
        row(title, *scores, f"{rate / 1e6:.1f}M", duration(seconds))
