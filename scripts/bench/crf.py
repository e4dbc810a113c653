"""`Tagger(loss="crf")` beside the perceptron and CRFsuite's L-BFGS CRF."""

import statistics
from functools import partial
from pathlib import Path

from bench import crfsuite
from bench.accuracy import SEEDS, configured, spread
from bench.corpora import tagged
from bench.tagging import as_strings, score, with_usual_tags
from bench.timing import duration, heading, process, ratio, row, timed
from vptorch import Tagger, read_conll


def crf(data):
    _speed(data)
    _accuracy(data)


def _peer(X, y, test, strings):
    """The seconds that CRFsuite takes from tokens to a model, and its tags for `test`."""
    seconds = timed(lambda: crfsuite.loaded(X, y, strings, "lbfgs").train("peer.model"), 1, warm=False)[0]
    return seconds, list(map(crfsuite.tagging("peer.model", strings), test))


def _speed(data):
    title = "The CRF loss from tokens to trained model, beside 100 iterations of CRFsuite's L-BFGS on the same features"
    heading(title, "corpus", "vptorch", "CRFsuite", "ratio", "test score")

    def compare(work, features, train, test, peer):
        ours, tagger = timed(partial(Tagger(features, loss="crf").fit, *train))
        ratio(work, ours, peer[0], f"{100 * tagger.score(*test):.2f} against {score(peer[1], test[1]):.2f}")

    train, test = tagged(data, "conll2000")
    compare('CoNLL-2000, `"sha-pereira"`', "sha-pereira", train, test, _peer(*train, test[0], crfsuite.sha_pereira))
    train, test = _korean(data)
    X, held_out = with_usual_tags(*train, test[0])
    compare(
        "Korean GSD UPOS", "auto", train, test, _peer(X, train[1], held_out, as_strings("auto", len(test[0][0][0])))
    )


def _korean(data):
    return [read_conll(Path(data, f"ud-2.5/ko_gsd-{split}.conllu.gz")) for split in ("train", "test")]


def _accuracy(data):
    columns = "corpus", "CRF", "perceptron", "the CRF's time", "the perceptron's"
    heading("The two losses with default features: test score, mean of three seeds", *columns)
    names = {"CoNLL-2003": "conll2003", "CoNLL-2000": "conll2000", "Spanish": "spanish", "BC5CDR": "bc5cdr"}
    cases = {title: tagged(data, name) for title, name in names.items()} | {"Korean GSD UPOS": _korean(data)}
    for title, (train, test) in cases.items():
        scores, times = zip(*(_runs(train, test, loss=loss) for loss in ("crf", "perceptron")), strict=True)
        row(title, *scores, *times)
    found, seconds = _runs(*cases["CoNLL-2003"], **configured("conll2003-crf"))
    row("CoNLL-2003, `conll2003-crf.yaml`", found, "", seconds, "")
    options = "--data.train", Path(data, "conll2003/eng.train"), "--model.loss=crf", "--trainer.accelerator=cpu"
    seconds, peak = process("-m", "vptorch", "fit", *options, "--output=model")
    print(f"\n`vptorch fit --model.loss crf` on CoNLL-2003 takes {seconds:.1f} s, with a peak of {peak:,.0f} MB.")


def _runs(train, test, **options):
    """The test scores and the median time of training with each seed, as cells."""
    runs = [timed(partial(Tagger(seed=seed, **options).fit, *train), 1, warm=False) for seed in SEEDS]
    times = [seconds for seconds, _ in runs]
    return spread([100 * tagger.score(*test) for _, tagger in runs]), duration(statistics.median(times))
