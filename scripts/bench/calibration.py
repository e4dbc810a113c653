"""How true the probabilities of spans are on test sets, after calibrating on development data."""

import statistics

from bench import corpora
from bench.timing import duration, heading, row, timed
from vptorch import InputError, Tagger

CORPORA = {"CoNLL-2003": "conll2003", "Spanish": "spanish", "BC5CDR": "bc5cdr"}
SEEDS = range(3)
TARGET = 0.95


def calibration(data):
    columns = "corpus", "loss", "F1", "error before", "error after", "temperature", "`calibrate` takes"
    heading("Calibration error of spans on test sets, in ten bins: mean of three seeds", *columns)
    targets = []
    for title, name in CORPORA.items():
        (train, dev), test = corpora.tagged(data, name, True), corpora.tagged(data, name)[1]
        for loss in ("perceptron", "crf"):
            taggers = [Tagger(loss=loss, seed=seed).fit(*train) for seed in SEEDS]

            def mean(figure, digits, taggers=taggers):
                return f"{statistics.mean(map(figure, taggers)):.{digits}f}"

            def error(tagger, test=test):
                return tagger.reliability(*test)["error"]

            before = mean(error, 3) if loss == "crf" else ""
            seconds = min(
                timed(lambda tagger=tagger, dev=dev: tagger.calibrate(*dev), 1, False)[0] for tagger in taggers
            )
            f1 = mean(lambda tagger, test=test: 100 * tagger.score(*test), 2)
            temperature = mean(lambda tagger: tagger.calibration_.temperature, 2)
            row(title, loss, f1, before, mean(error, 3), temperature, duration(seconds))
            targets.append((title, loss, *_with_target(taggers[0], dev, test)))

    columns = "corpus", "loss", "threshold", "development precision", "its recall", "test precision", "its recall"
    heading(f"A precision target of {TARGET:.0%}, with the first seed", *columns)
    for cells in targets:
        row(*cells)


def _with_target(tagger, dev, test):
    without = tagger.model_.evaluate(tagger._labelled(*test))["recall"]
    try:
        chosen = tagger.calibrate(*dev, precision=TARGET).calibration_
    except InputError:
        return "refused", "", "", "", ""
    found, (low, high) = tagger.model_.evaluate(tagger._labelled(*test)), chosen.precision_interval
    return (
        f"{chosen.threshold:.3f}",
        f"{100 * chosen.precision:.1f} ({100 * low:.1f} to {100 * high:.1f})",
        f"{100 * chosen.recall:.1f}, from {100 * chosen.recall_without_threshold:.1f}",
        f"{100 * found['precision']:.1f}",
        f"{100 * found['recall']:.1f}, from {100 * without:.1f}",
    )
