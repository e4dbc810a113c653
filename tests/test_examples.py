"""The example parser, on a tiny generated treebank, and the commands for the manual's segmenter."""

import gzip
import json
import random
import re
import runpy
import shutil
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, SAMPLE

import vptorch

SCRIPT = ROOT / "scripts" / "examples" / "parser.py"


@pytest.fixture(scope="module")
def parser():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def is_projective_tree(heads):
    """Return whether `heads` (with a place for the root) has one root, no cycle and no crossing arcs."""
    above = np.array(heads)
    for _ in heads:
        above = above[above]
    arcs = [sorted(arc) for arc in enumerate(heads)][1:]
    crossing = any(a < c < b < d for (a, b), (c, d) in product(arcs, arcs))
    return list(heads[1:]).count(0) == 1 and not above.any() and not crossing


def all_trees(sentence):
    size = len(sentence["word"])
    candidates = ((0, *heads) for heads in product(range(size), repeat=size - 1))
    return [np.array(heads) for heads in candidates if is_projective_tree(heads)]


def row(number, form, tag, head="_", relation="_"):
    return [str(number), form, "_", tag, "_", "_", str(head), relation, "_", "_"]


def treebank(count, seed):
    """Return sentences like "the cat saw a dog of Ann", where `of` attaches to the object and `on` to the verb."""
    choose, text = random.Random(seed).choice, ""
    for _ in range(count):
        nouns, preposition = ["cat", "dog", "Ann", "žena"], choose(["of", "on", None])
        words = [("the", "DET", 2, "det"), (choose(nouns), "NOUN", 3, "nsubj"), ("saw", "VERB", 0, "root")]
        words += [("a", "DET", 5, "det"), (choose(nouns), "NOUN", 3, "obj")]
        if preposition:
            attachment = (5, "nmod") if preposition == "of" else (3, "obl:on")
            words += [(preposition, "ADP", 7, "case"), (choose(nouns), "NOUN", *attachment)]
        rows = [row(number, *word) for number, word in enumerate(words, 1)]
        rows[3:3] = [row("3.1", "unsaid", "VERB"), row("4-5", "a noun", "_")]
        text += "# text = 1\t2\n" + "".join("\t".join(cells) + "\n" for cells in rows) + "\n"
    return text


def without_trees(text):
    lines = [line.split("\t") for line in text.split("\n")]
    return "\n".join("\t".join([*cells[:6], "_", "_", *cells[8:]] if len(cells) == 10 else cells) for cells in lines)


def test_eisner_agrees_with_enumeration(parser):
    X = [parser.describe([row(number, "word", "X") for number in range(size)]) for size in range(1, 6)]
    assert [len(all_trees(x)) for x in X] == [1, 2, 7, 30, 143]
    y = [all_trees(x)[-1] for x in X]
    vptorch.check_structure(parser.Trees(parser.WORD_TEMPLATES), X, y, outputs=all_trees, trials=200)


def test_it_fills_in_the_trees_and_changes_nothing_else(parser, capsysbinary):
    crossing = [row(1, "x", "X", 3, "dep"), row(2, "y", "X", 0, "root"), row(3, "z", "X", 2, "dep")]
    train = treebank(60, seed=0) + "".join("\t".join(cells) + "\n" for cells in crossing)
    Path("train.gz").write_bytes(gzip.compress(train.encode()))
    gold = treebank(10, seed=1).replace("\n", "\r\n")
    long = "".join("\t".join(row(number, "new", "SYM")) + "\n" for number in range(1, 101))
    Path("test").write_bytes(without_trees(gold + long).encode())

    parser.main("train.gz", "test")
    parsed = capsysbinary.readouterr().out.decode()
    assert (parsed[: len(gold)], without_trees(parsed[len(gold) :])) == (gold, long)
    rows = [line.split("\t") for line in parsed[len(gold) :].splitlines()]
    assert is_projective_tree([0, *(int(cells[6]) for cells in rows)])
    assert [cells[7] == "root" for cells in rows] == [cells[6] == "0" for cells in rows]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\tword\n", "train, line 1: expected ten columns"),
        (treebank(2, seed=0).replace("\n2\t", "\n9\t"), "train, line 3: .* numbered from 1"),
        (without_trees(treebank(2, seed=0)), "train, sentence 1: each HEAD"),
        (treebank(2, seed=0).replace("\t2\tdet", "\t20\tdet"), "train, sentence 1: each HEAD"),
        ("plain text\n", "at least two sentences"),
    ],
    ids=["columns", "numbers", "no heads", "far head", "no sentences"],
)
def test_bad_training_files_are_explained(parser, text, message):
    Path("train").write_text(text, "utf-8")
    with pytest.raises(SystemExit, match=message):
        parser.main("train", "train")


def test_the_segmenter_runs_from_the_command_line(run, monkeypatch):
    page = (ROOT / "docs" / "structures.md").read_text("utf-8")
    Path("segmenter.py").write_text(re.search(r"^# segmenter.py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1])
    monkeypatch.syspath_prepend(Path.cwd())
    for name, split in {"train": "train", "dev": "validation", "test": "test"}.items():
        shutil.copy(SAMPLE / f"{split}.txt", f"{name}.txt")
    _, tested, predicted = (run(*line.split()) for line in re.findall(r"^vptorch (.*)", page, re.MULTILINE))
    assert float(re.search(r"F1 (\S+)", tested)[1]) > 85
    records = list(map(json.loads, predicted.splitlines()))
    assert ["".join(record["y"]) for record in records] == [record["x"] for record in records] != []
