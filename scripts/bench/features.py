"""Each feature through each interface, from 50 sentences to ten times CoNLL-2000."""

import csv
import json
from functools import partial
from pathlib import Path

import pyarrow.parquet
import torch

from bench.corpora import tagged
from bench.timing import duration, heading, process, row, timed
from vptorch import Tagger, read_conll
from vptorch.training import PerceptronModule, TaggingDataModule
from vptorch.training.quiet import fit_quietly


def write_files(X, y):
    """The corpus in every format. Returns the files' names."""
    rows = [[(*token, tag) for token, tag in zip(*sentence, strict=True)] for sentence in zip(X, y, strict=True)]
    lines = {
        "txt": lambda at, word, pos, tag: f"{word} {pos} {tag}",
        "conllu": lambda at, word, pos, tag: f"{at}\t{word}\t_\t{tag}\t{pos}\t_\t_\t_\t_\t_",
        "crfsuite": lambda at, word, pos, tag: f"{tag}\tw={word}\tp={pos}".replace(":", ";"),
    }
    for suffix, line in lines.items():
        text = "".join(
            "".join(line(at, *token) + "\n" for at, token in enumerate(sentence, 1)) + "\n" for sentence in rows
        )
        Path(f"corpus.{suffix}").write_text(text, "utf-8")
    with open("corpus.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("sentence", "word", "pos", "tag"), *((n, *token) for n, s in enumerate(rows) for token in s)]
        )
    records = [dict(zip(("tokens", "pos", "tags"), zip(*sentence, strict=True), strict=True)) for sentence in rows]
    Path("corpus.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "corpus.parquet")
    return [f"corpus.{suffix}" for suffix in (*lines, "csv", "jsonl", "parquet")]


def timings(X, y, large):
    files, tagger = write_files(X, y), Tagger(vote=not large).fit(X, y)
    vectors = torch.randn(sum(map(len, X)), 64).split(list(map(len, X)))
    dicts = [[{"word": word, "pos": pos, "length": len(word)} for word, pos in sentence] for sentence in X]
    cpu = torch.device("cpu")
    work = {f"`read_conll`, {name.partition('.')[2]}": partial(read_conll, name) for name in files} | {
        "`fit`": partial(Tagger().fit, X, y),
        "`fit` from a file, through Lightning": lambda: fit_quietly(
            PerceptronModule(), TaggingDataModule("corpus.txt"), 10, cpu
        ),
        "`fit`, `order=2`": partial(Tagger(order=2).fit, X, y),
        '`fit`, with `"mentions"`': partial(Tagger(["auto", "mentions"]).fit, X, y),
        "`fit`, `vote=True`": not large and partial(Tagger(vote=True).fit, X, y),
        "`fit`, with 64 dense values": partial(Tagger().fit, X, y, vectors=vectors),
        "`fit`, dicts of three features": partial(Tagger().fit, dicts, y),
        **{
            f"`predict`, {mode}": (not large or mode in ("averaged", "last")) and partial(tagger.predict, X, mode)
            for mode in ("averaged", "last", "sampled", "voted")
        },
        "`predict_kbest`, 5": partial(tagger.predict_kbest, X, 5),
        "`predict_margins`": partial(tagger.predict_margins, X),
        "`save`": partial(Tagger().fit(X, y).save, "model"),
        "`load`": partial(Tagger.load, "model"),
    }
    found = {name: duration(timed(job, 1, warm=len(X) < 100)[0]) if job else "" for name, job in work.items()}
    for command in (
        "fit --data.train corpus.txt --output model",
        "predict model corpus.txt",
        "test model --data.test corpus.txt",
        "score corpus.txt --gold -1",
    ):
        seconds, peak = process("-m", "vptorch", *command.split())
        found[f"`vptorch {command.split()[0]}`"] = f"{duration(seconds)}, {peak:,.0f} MB"
    return found


def every_feature(data):
    (X, y), _ = tagged(data, "conll2000")
    columns = [timings(X[:50], y[:50], False), timings(X, y, False), timings(X * 10, y * 10, True)]
    heading(
        "Every feature, with default settings on CoNLL-2000's training set",
        "work",
        "50 sentences",
        "212k tokens",
        "2.1M tokens",
    )
    for name in columns[0]:
        row(name, *(column[name] for column in columns))
