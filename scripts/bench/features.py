"""Each feature through each interface, on model-labelled news of three sizes."""

import contextlib
import csv
import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
from pytorch_lightning import Trainer
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer

import vptorch
from bench.corpora import reuters
from bench.files import CONLL2003, TOKEN
from bench.timing import duration, heading, process, row, timed
from vptorch import Classifier, EntityRecognizer, Ranker, Tagger, read_conll
from vptorch.training import GradientModule, PerceptronDataModule, PerceptronModule, PredictionWriter
from vptorch.training.quiet import hushed

FORMATS = "txt", "conllu", "csv", "jsonl", "parquet"
LARGE = 500_000  # tokens; from here on the slowest features are left out
TRAINER = {"accelerator": "cpu", "barebones": True}


class Corpus:
    """Sentences of one size, written to the working folder in every format, with models trained on them."""

    def __init__(self, X, y, held_out):
        self.X, self.y, self.held_out, self.tokens = X, y, held_out, sum(map(len, X))
        write_tagged("corpus", X, y)
        write_tagged("dev", *held_out)
        self.tagger = Tagger(vote=self.tokens < LARGE).fit(X, y).calibrate(*held_out)
        self.tagger.save("tagger")
        self.texts, self.entities = write_annotations(X, y)
        self.recognizer = EntityRecognizer().fit(self.texts, self.entities)
        self.recognizer.save("recognizer")
        self.partial = [[tag if at % 3 else None for at, tag in enumerate(tags, 1)] for tags in y]
        write_tagged("partial", X, [[tag or "?" for tag in tags] for tags in self.partial])
        self.bags = CountVectorizer(analyzer=list).fit_transform(X)
        self.grades = np.array([min(len(set(tags)) - 1, 3) for tags in y])
        self.queries = np.arange(len(X)) // 10
        dump_svmlight_file(self.bags, self.grades, "bags.svm", query_id=self.queries)


def write_tagged(stem, X, y):
    rows = [list(zip(*sentence, strict=True)) for sentence in zip(X, y, strict=True)]
    for suffix, line in {"txt": "{1} {2}\n", "conllu": "{0}\t{1}\t_\t{2}\t_\t_\t_\t_\t_\t_\n"}.items():
        text = "".join("".join(line.format(at, *token) for at, token in enumerate(tokens, 1)) + "\n" for tokens in rows)
        Path(f"{stem}.{suffix}").write_text(text, "utf-8")
    with open(f"{stem}.csv", "w", newline="", encoding="utf-8") as file:
        cells = ((number, *token) for number, tokens in enumerate(rows) for token in tokens)
        csv.writer(file).writerows([("sentence", "word", "tag"), *cells])
    records = [{"tokens": words, "tags": tags} for words, tags in zip(X, y, strict=True)]
    Path(f"{stem}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), f"{stem}.parquet")


def write_annotations(X, y):
    """Write ten sentences a text as doccano does. Returns the texts and their entities."""
    texts, entities = [], []
    for first in range(0, len(X), 10):
        text, spans = "", []
        for words, tags in zip(X[first : first + 10], y[first : first + 10], strict=True):
            before = "O"
            for word, tag in zip(words, tags, strict=True):
                if tag[0] == "I" and tag[1:] == before[1:]:
                    spans[-1][1] = len(text) + len(word)
                elif tag != "O":
                    spans.append([len(text), len(text) + len(word), tag[2:]])
                text, before = f"{text}{word} ", tag
            text = f"{text[:-1]}\n"
        texts.append(text)
        entities.append(list(map(tuple, spans)))
    lines = (json.dumps({"text": text, "label": spans}) + "\n" for text, spans in zip(texts, entities, strict=True))
    Path("export.jsonl").write_text("".join(lines))
    return texts, entities


def training(python, file="corpus.txt", data=None, learner=PerceptronModule, epochs=10, **settings):
    """Return the jobs of the three interfaces for one kind of training."""

    def lightning():
        datamodule = PerceptronDataModule(file, **data or {})
        Trainer(max_epochs=epochs, **TRAINER).fit(learner(**settings), datamodule)

    options = [
        f"--{part}.{name}={str(value).replace(' ', '')}"
        for part, values in {"model": settings, "data": data or {}}.items()
        for name, value in values.items()
    ]
    if learner is GradientModule:
        options.append("--learner=gradient")
    return python, lightning, f"fit --data.train={file} --trainer.max_epochs={epochs} --output=new {' '.join(options)}"


def predicting(python, file="corpus.txt", model="tagger", mode="averaged"):
    def lightning():
        trainer = Trainer(callbacks=[PredictionWriter("predicted")], **TRAINER)
        trainer.predict(module, PerceptronDataModule(predict=file), return_predictions=False)

    module = PerceptronModule.load(model, mode=mode)
    return python, lightning, f"predict {model} {file} --mode={mode}"


def jobs(corpus):
    """Return for each feature a call in Python, a call through Lightning and a command. Some may be None."""
    X, y, tagger, recognizer = corpus.X, corpus.y, corpus.tagger, corpus.recognizer
    annotated, small = (corpus.texts, corpus.entities), corpus.tokens < LARGE
    vectors = torch.randn(corpus.tokens, 64).split(list(map(len, X)))
    dicts = [[{"word": word, "ending": word[-3:], "length": len(word)} for word in words] for words in X]
    module, nothing = PerceptronModule.load("tagger"), (None, None, None)

    other = Tagger().fit(*corpus.held_out)  # calibration takes data that the tagger has not seen
    other.save("other")

    def fitting(**settings):
        return training(partial(Tagger(**settings).fit, X, y), **settings)

    def read_and_predict(file):
        return tagger.predict(read_conll(file)[0])

    def with_confidence(python, options):
        return python, None, f"predict tagger corpus.txt {options}"

    return {
        "fit": fitting(),
        'fit, `loss="crf"`': fitting(loss="crf"),
        "fit, `order=2`": fitting(order=2),
        "fit, mentions": fitting(features=["auto", "mentions"]),
        "fit, `vote`": fitting(vote=True),
        "fit, streamed and hashed": training(None, data={"stream": True}, table_size=1 << 20),
        "fit, a third unlabelled": training(partial(Tagger().fit, X, corpus.partial), "partial.txt", {"unknown": "?"}),
        "fit, a warm start": training(lambda: Tagger.load("tagger").partial_fit(X, y, epochs=10), warm_start="tagger"),
        "fit, 64 dense values": (partial(Tagger().fit, X, y, vectors=vectors), None, None),
        "fit, feature dicts": (partial(Tagger().fit, dicts, y), None, None),
        "fit, entities": training(partial(EntityRecognizer().fit, *annotated), "export.jsonl"),
        "fit, nested entities": training(
            partial(EntityRecognizer(nested=True).fit, *annotated), "export.jsonl", nested=True
        )
        if small
        else nothing,
        "fit, a bag-of-words classifier": training(
            partial(Classifier().fit, corpus.bags, corpus.grades), "bags.svm", {"task": "classification"}
        ),
        "fit, a bag-of-words ranker": training(
            partial(Ranker().fit, corpus.bags, corpus.grades, corpus.queries), "bags.svm", {"task": "ranking"}
        ),
        "an epoch of the linear CRF, by gradient": training(None, learner=GradientModule, epochs=1),
        "an epoch of the BiLSTM-CRF": training(None, learner=GradientModule, epochs=1, encoder="bilstm")
        if small
        else nothing,
        **{
            f"read and tag {suffix}": predicting(partial(read_and_predict, f"corpus.{suffix}"), f"corpus.{suffix}")
            for suffix in FORMATS
        },
        **{
            f"tag, {mode}": predicting(partial(tagger.predict, X, mode), mode=mode) if small else nothing
            for mode in ("sampled", "voted")
        },
        "5 best": with_confidence(partial(tagger.predict_kbest, X, 5), "--kbest=5"),
        "margins": with_confidence(partial(tagger.predict_margins, X), "--margins"),
        "spans with probabilities": with_confidence(
            partial(tagger.predict_spans, X, probability=True), "--spans --probabilities"
        ),
        "all tags' probabilities": with_confidence(partial(tagger.predict_marginals, X), "--probabilities --jsonl"),
        "find entities": predicting(partial(recognizer.predict, corpus.texts), "export.jsonl", "recognizer"),
        "test": (
            partial(tagger.score, X, y),
            lambda: Trainer(**TRAINER).test(module, PerceptronDataModule(test="corpus.txt"), verbose=False),
            "test tagger --data.test=corpus.txt",
        ),
        "calibrate": (partial(other.calibrate, X, y), None, "calibrate other corpus.txt --output=new"),
        "label errors": (partial(vptorch.find_label_errors, X, y), None, "suspects corpus.txt"),
        "labelling order": (partial(vptorch.labelling_order, tagger, X), None, "prioritize tagger corpus.txt"),
        "top features": (tagger.top_features, None, "inspect tagger"),
        "save": (partial(tagger.save, "new"), partial(module.save, "new"), None),
        "load": (partial(Tagger.load, "tagger"), partial(PerceptronModule.load, "tagger"), None),
    }


def seconds(job, warm):
    if job is None:
        return None
    if isinstance(job, str):
        return min(process("-m", "vptorch", *job.split())[0] for _ in range(1 + warm))
    with hushed():
        return timed(job, 1, warm)[0]


def every_feature(data):
    """Each job runs once, after the smallest size has compiled and loaded its kernels."""
    X = [TOKEN.findall(sentence) for article in reuters(data) for sentence in re.split(r"(?<=\w\w\.) ", article)]
    X = list(filter(None, X))
    y = Tagger().fit(*read_conll(Path(data, CONLL2003), inputs=[0])).predict(X)
    held_out, X, y = (X[-1000:], y[-1000:]), X[:-1000], y[:-1000]
    found, sizes = {}, []
    for count in (100, len(X) // 10, len(X)):
        Path(str(count)).mkdir()
        with contextlib.chdir(str(count)):
            corpus = Corpus(X[:count], y[:count], held_out)
            sizes.append(f"{corpus.tokens:,}")
            for name, interfaces in jobs(corpus).items():
                found.setdefault(name, []).append([seconds(job, warm=count == 100) for job in interfaces])
    heading(f"Every feature, on {' / '.join(sizes)} tokens", "work", "Python", "Lightning", "command")
    for name, by_size in found.items():
        row(name, *(" / ".join(map(duration, filter(None, times))) for times in zip(*by_size, strict=True)))
