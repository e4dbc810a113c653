"""Repeat the published experiments, and write docs/results.md with its picture, and the mistake-bound plot."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from bench import corpora
from pytorch_lightning import Callback

from vptorch import Ranker
from vptorch.data.sentences import text_of
from vptorch.data.vectors import Vectors
from vptorch.metrics import RankingMetrics
from vptorch.problems.settings import MODES
from vptorch.training import PerceptronDataModule, PerceptronModule
from vptorch.training.quiet import fit_quietly

DOCS = Path(__file__).parents[1] / "docs"
EPOCHS = 10
COLLINS = {"rule": "classic", "order": 2, "parts": False, "inner_scheme": "IOB2"}
DRAWS = 5  # the sampled mode's figure is the mean of this many


def curves(train, test, task, modes, at=range(1, EPOCHS + 1), batch_size=None, **settings):
    """{mode: {epoch: headline figure in %}} on the test set. Nothing is chosen by it."""
    found = {mode: {} for mode in modes}

    class Score(Callback):
        def on_train_epoch_end(self, trainer, module):
            for mode in modes if (epoch := trainer.current_epoch + 1) in at else ():
                figures = [module.model().evaluate(test, mode) for _ in range(DRAWS if mode == "sampled" else 1)]
                found[mode][epoch] = 100 * np.mean([next(iter(named.values())) for named in figures])

    data = PerceptronDataModule.from_examples(train, task=task, batch_size=batch_size)
    fit_quietly(PerceptronModule(**settings), data, max(at), torch.device("cpu"), Score())
    return found


def table(*rows):
    lines = [
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        for row in rows
    ]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def collins(data, axes):
    rows = [("task", "count cut-off", "averaged", "last", "published, averaged")]
    for axis, (name, features, title) in zip(
        axes, [("np", "sha-pereira", "NP chunks, F1"), ("pos", "ratnaparkhi", "POS, accuracy")], strict=True
    ):
        train, test = (text_of(*split) for split in corpora.tagged(data, name))
        for count, colour in ((1, "C0"), (5, "C1")):
            found = curves(
                train,
                test,
                "tagging",
                ("averaged", "last"),
                batch_size=1,
                features=features,
                min_count=count,
                **COLLINS,
            )
            cut_off = "none" if count == 1 else count
            rows.append(
                (
                    title,
                    cut_off,
                    found["averaged"][EPOCHS],
                    found["last"][EPOCHS],
                    "93.53" if (name, count) == ("np", 1) else "",
                )
            )
            for mode, style in (("averaged", "-"), ("last", ":")):
                axis.plot(
                    *zip(*found[mode].items(), strict=True), style, color=colour, label=f"{mode}, cut-off {cut_off}"
                )
        axis.set(title=title, xlabel="epoch")
    return table(*rows)


def sha_pereira(data):
    train, test = (text_of(*split) for split in corpora.tagged(data, "np"))
    found = curves(train, test, "tagging", MODES, [EPOCHS], features="sha-pereira", order=2, vote=True)
    return table(
        (*MODES, "published perceptron", "published CRF"), (*(found[mode][EPOCHS] for mode in MODES), 94.09, 94.38)
    )


def mnist(data, axis):
    train, test = (Vectors(*split) for split in corpora.mnist(data))
    rows, epochs = [("degree", "epochs", *MODES, "published, voted")], (1, 3, 10)
    for degree in (1, 2, 4):
        found = curves(train, test, "classification", MODES, epochs, kernel="poly", degree=degree, vote=True)
        rows += [
            (degree, at, *(100 - found[mode][at] for mode in MODES), "about 1.6" * ((degree, at) == (4, 10)))
            for at in epochs
        ]
    for mode in MODES:
        axis.plot(epochs, [100 - found[mode][at] for at in epochs], "o-", label=mode)
    axis.set(title="MNIST, degree 4, error in %", xlabel="epoch")
    return table(*rows)


def mq2008(data):
    rows, folds = [("ranker", "mode", "MAP", "MRR", "NDCG@10")], corpora.mq2008(data)
    for update in ("graded", "classic"):
        rankers = [Ranker(update, vote=True).fit(*train) for train, _ in folds]
        for mode in MODES:
            figures = [
                RankingMetrics()(ranker.predict(X, mode, qid), y, qid)
                for ranker, (_, (X, y, qid)) in zip(rankers, folds, strict=True)
            ]
            rows.append(
                (
                    f'`update="{update}"`',
                    mode,
                    *(f"{np.mean([fold[name] for fold in figures]):.3f}" for name in figures[0]),
                )
            )
    return table(*rows, ("RankSVM, published", "", "0.470", "", ""), ("AdaRank, published", "", "0.482", "", ""))


def mistake_bound():
    """Candidates lie in a ball of diameter R = 1, and the best one leads by at least γ along a hidden direction."""
    figure, axis = plt.subplots(figsize=(6, 4), layout="constrained")
    draw, margins = np.random.default_rng(0), np.array([0.005, 0.01, 0.02, 0.05, 0.1])
    for count in (2, 10, 100):
        mistakes = []
        for margin in margins:
            X = draw.normal(size=(8000, count, 20))
            X /= 2 * np.linalg.norm(X, axis=2, keepdims=True)
            X = X[np.diff(np.sort(X[..., 0]))[:, -1] >= margin][:400]
            rows = X.reshape(-1, 20), np.eye(count)[X[..., 0].argmax(1)].ravel(), np.arange(len(X)).repeat(count)
            ranker = Ranker("classic", "classic", epochs=60, batch_size=1, vote=True).fit(*rows)
            mistakes.append(len(ranker.model_.history) - 1)
        axis.loglog(margins, mistakes, "o-", label=f"{count} candidates")
    axis.loglog(margins, margins**-2.0, "k--", label="the bound, (R/γ)²")
    axis.set(xlabel="margin γ/R", ylabel="mistakes in 60 epochs")
    axis.legend()
    figure.savefig(DOCS / "mistake-bound.png", dpi=110)


def main(data):
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    page = f"""# The published experiments

`python scripts/reproduce.py DATA` writes this page. Figures are on the test sets, from one run with seed 0; the sampled
mode's is the mean of {DRAWS} draws. The published figures are quoted at second hand, and were not checked against
the papers. [Benchmarks](benchmarks.md) has means over seeds, and the layout of `DATA`.

![Learning curves](learning-curves.png)

## Collins (2002): averaging and count cut-offs

The classic rule, one sentence at a time, at second order, for {EPOCHS} epochs on CoNLL-2000. NP chunking has the
`"sha-pereira"` features and POS tagging the `"ratnaparkhi"` ones. This corpus's POS tags came from an automatic tagger,
so its accuracy cannot be compared with Collins's on the Penn Treebank. A cut-off here counts an input feature over all
tags.

{collins(data, axes[:2])}

## Sha & Pereira (2003): NP chunking

F1 of `Tagger(features="sha-pereira", order=2, vote=True)`.

{sha_pereira(data)}

## Freund & Schapire (1999): MNIST

Error in % with the kernel (1 + x·z)^degree, on pixels scaled to [0, 1]. This is one multiclass perceptron, where the
paper trains one per digit.

{mnist(data, axes[2])}

## LETOR 4.0: MQ2008

Means over the five folds. A query without a relevant document counts as 0.

{mq2008(data)}
"""
    for axis in axes:
        axis.legend()
    figure.savefig(DOCS / "learning-curves.png", dpi=100)
    (DOCS / "results.md").write_text(page, "utf-8")
    mistake_bound()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of corpora")
    main(parser.parse_args().data)
