"""The tagger beside CRFsuite."""

import os
import statistics
from functools import partial
from itertools import chain
from pathlib import Path

import sklearn_crfsuite

from bench import crfsuite
from bench.corpora import tagged
from bench.timing import heading, process, ratio, row, timed, training_alone
from vptorch import Tagger, read_conll
from vptorch.data.sentences import text_of
from vptorch.features.presets import templates_for
from vptorch.features.transforms import transform_named
from vptorch.features.usual import UsualTags
from vptorch.metrics import SpanF1

COLUMNS = "work", "vptorch", "peer", "ratio", "notes"


def score(predicted, gold):
    return 100 * SpanF1(sorted(set(chain(*gold))))(predicted, gold).item()


def scores(tagger, tag, test):
    return f"score {score(tagger.predict(test[0]), test[1]):.2f} against {score(list(map(tag, test[0])), test[1]):.2f}"


def with_usual_tags(X, y, test):
    """Training and test sentences with the column `usual` added last, so that a peer can have it too."""
    usual, texts = UsualTags(), (text_of(X, y), text_of(test))
    usual.add_corpus(texts[:1], 1)
    return [
        text.by_sentence(list(zip(*(column.cells() for column in (*text.columns, usual(text, held_out))), strict=True)))
        for text, held_out in zip(texts, (True, False), strict=True)
    ]


def as_strings(features, columns):
    """A feature function for CRFsuite with the same features as vptorch's templates."""
    templates = templates_for(features, columns)
    views = {
        view: [transform_named(name) for name in view.transforms]
        for template in templates
        for view, _ in template.atoms
    }
    reach = max(abs(offset) for template in templates for _, offset in template.atoms)

    def strings(sentence):
        values, length = {}, len(sentence)
        for view, transforms in views.items():
            cells = [token[view.ref.column] for token in sentence]
            for transform in transforms:
                cells = map(transform, cells)
            values[view] = ["<s>"] * reach + list(cells) + ["</s>"] * reach
        parts = [
            [[str(slot)] * length, *(values[view][reach + offset :][:length] for view, offset in template.atoms)]
            for slot, template in enumerate(templates)
        ]
        return list(map(list, zip(*(map("|".join, zip(*part, strict=True)) for part in parts), strict=True)))

    return strings


def size(path):
    return sum(file.stat().st_size for file in [path, *path.glob("*")] if file.is_file()) / 1e6


def against_crfsuite(data):
    heading("Tagging, beside CRFsuite's averaged perceptron", *COLUMNS)
    for name in ("conll2000", "conll2003"):
        (X, y), test = tagged(data, name)
        ours, tagger = timed(partial(Tagger("sha-pereira", order=1, epochs=10).fit, X, y), 5)
        loading, trainer = timed(partial(crfsuite.loaded, X, y), warm=False)
        training = timed(partial(trainer.train, "peer.model"), warm=False)[0]
        tag = crfsuite.tagging("peer.model")
        ratio(f"tokens to trained model, {name}", ours, loading + training, scores(tagger, tag, test))
        alone = statistics.median(training_alone(X, y, features="sha-pereira") for _ in range(3))
        ratio("the training part alone", alone, training)
        tagger.save("model")
        sizes = f"models: {size(Path('model')):.1f} MB against {size(Path('peer.model')):.1f} MB"
        peer, tokens = timed(lambda tag=tag, test=test: list(map(tag, test[0])), 5)[0], sum(map(len, test[0]))
        ours = timed(partial(tagger.predict, test[0]), 9)[0]
        ratio("tagging the test set", ours, peer, f"{tokens / ours / 1e6:.1f}M tokens/s; {sizes}")
        # A newly loaded tagger each time, since one remembers the tokens that it has seen.
        fresh = [Tagger.load("model") for _ in range(6)]
        ours = timed(lambda fresh=fresh, test=test: list(map(fresh.pop().predict_single, test[0])), 5)[0]
        ratio("tagging one sentence a call", ours / len(test[0]), peer / len(test[0]))
        ours, tagger = timed(partial(Tagger("sha-pereira", rule="classic", batch_size=1).fit, X, y))
        ratio("`classic` at batch size 1, tokens to model", ours, loading + training, scores(tagger, tag, test))


def against_slow_peers(data):
    """The peers take long, and run once."""
    heading("Tagging, beside slower peers", *COLUMNS)
    for work, name, features, algorithm in [
        ("CoNLL-2003, against the L-BFGS CRF", "conll2003", "sha-pereira", "lbfgs"),
        ("391 tags, Greek", "greek", "auto", "ap"),
    ]:
        (X, y), test = tagged(data, name)
        strings = crfsuite.sha_pereira if features == "sha-pereira" else as_strings(features, len(X[0][0]))
        train, held_out = with_usual_tags(X, y, test[0])
        loading, trainer = timed(partial(crfsuite.loaded, train, y, strings, algorithm), 1, warm=False)
        training = timed(partial(trainer.train, "peer.model"), 1, warm=False)[0]
        ours, tagger = timed(partial(Tagger(features).fit, X, y))
        theirs = score(list(map(crfsuite.tagging("peer.model", strings), held_out)), test[1])
        ratio(work, ours, loading + training, f"score {100 * tagger.score(*test):.2f} against {theirs:.2f}")

    (X, y), (test, gold) = tagged(data, "conll2003")
    X, test = (
        [[dict(name.split("=", 1) for name in token[1:]) for token in crfsuite.sha_pereira(s)] for s in part]
        for part in (X, test)
    )
    ours, tagger = timed(partial(Tagger().fit, X, y))
    peer, crf = timed(partial(sklearn_crfsuite.CRF("ap", max_iterations=10).fit, X, y), 1, warm=False)
    ratio(
        "feature dicts, against sklearn-crfsuite's perceptron",
        ours,
        peer,
        scores(tagger, crf.predict_single, (test, gold)),
    )
    ratio("tagging from feature dicts", timed(partial(tagger.predict, test))[0], timed(partial(crf.predict, test))[0])


def as_processes(data):
    heading("Whole processes, beside a CRFsuite script", *COLUMNS)
    corpus = Path(data, "conll2000/train.txt").read_text("utf-8")
    fit = (
        "-m",
        "vptorch",
        "fit",
        "--data.train=train.txt",
        "--model.features=sha-pereira",
        "--output=model",
        "--trainer.accelerator=cpu",
    )
    for copies in (1, 10):
        Path("train.txt").write_text(corpus * copies, "utf-8")
        runs = [
            [process(*command) for _ in range(3 if copies == 1 else 1)]
            for command in (fit, (crfsuite.__file__, "train.txt", "peer.model"))
        ]
        (ours, our_peak), (peer, peak) = (map(statistics.median, zip(*times, strict=True)) for times in runs)
        ratio(f"`vptorch fit`, {copies}× CoNLL-2000", ours, peer, f"peak {our_peak:,.0f} MB against {peak:,.0f} MB")
        if copies == 1:
            cold = process(*fit, env=os.environ | {"NUMBA_CACHE_DIR": "empty-cache"})[0]
            ratio("the first run after installing, which compiles", cold, peer)
    seconds, peak = process("-m", "vptorch", "fit", "--data.train", Path(data, "conll2003/eng.train"), "--output=model")
    row(
        "`vptorch fit` with defaults, CoNLL-2003",
        f"{seconds:.1f} s",
        "",
        "",
        f"peak {peak:,.0f} MB; model {size(Path('model')):.1f} MB",
    )


def crfpp_tasks(data):
    heading(
        "CRF++'s example tasks with their own templates: test F1, mean of three seeds",
        "task",
        "vptorch",
        "CRFsuite's perceptron",
    )
    for task in ("basenp", "chunking", "seg"):
        folder = Path(data, "crfpp", task)
        (X, y), (test, gold) = (read_conll(folder / f"{split}.data") for split in ("train", "test"))
        strings, ours, theirs = as_strings(str(folder / "template"), len(X[0][0])), [], []
        for seed in range(3):
            ours.append(score(Tagger(folder / "template", seed=seed).fit(X, y).predict(test), gold))
            crfsuite.loaded(X, y, strings).train("peer.model")
            theirs.append(score(list(map(crfsuite.tagging("peer.model", strings), test)), gold))
        row(task, f"{statistics.mean(ours):.2f}", f"{statistics.mean(theirs):.2f}")
