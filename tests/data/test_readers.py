import gzip
import re
from pathlib import Path

import datasets
import numpy as np
import pytest
from helpers import CONLLU, SAMPLE, python, written
from PIL import Image

from vptorch import InputError, read_conll
from vptorch.data import formats
from vptorch.data.formats.svmlight import read_svmlight
from vptorch.training import PerceptronDataModule, TaggingDataModule

CLEAN = "# # O\nNew\xa0York NNP B-LOC\n\n\u3000 SYM O\nRome NNP B-LOC\n"
CORPUS = [[("#", "#"), ("New\xa0York", "NNP")], [("\u3000", "SYM"), ("Rome", "NNP")]], [["O", "B-LOC"]] * 2


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\t").replace("\n\n", "\n\t\n"),
        CLEAN.replace(" ", "   ").replace("\n", " \n"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.rstrip(),
        "\n\n" + CLEAN.replace("\n\n", "\n\n\n\n") + "\n\n",
        "-DOCSTART- -X- O\n" + CLEAN.replace("\n\n", "\n-DOCSTART-\n"),
        "# sent_id = 1\n" + CLEAN.replace("\n\n", "\n\n# newdoc id = 2\n"),
        "Word POS Tag\n" + CLEAN,
        "word pos tag note\n" + CLEAN.replace(" O\n", " O -\n").replace("LOC\n", "LOC -\n"),
        re.sub(r"[^ \n]+", r'"\g<0>"', CLEAN).replace(" ", "\t"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
@pytest.mark.parametrize("page", [1, 1000])
def test_forms_of_one_corpus(content, page, monkeypatch):
    monkeypatch.setattr(formats, "PAGE_TOKENS", page)
    assert read_conll(written(content)) == CORPUS


def test_columns_and_encodings():
    assert read_conll(written("New York\tB\n\tO\n")) == ([[("New York",), ("",)]], [["B", "O"]])
    assert read_conll(written("año N O\n".encode("latin-1")), 1, "latin-1") == ([[("año",)]], [["N"]])
    assert read_conll(written("O a b\n"), 0, inputs=[2, 1]) == ([[("b", "a")]], [["O"]])


def test_conllu():
    X, y = read_conll(written(CONLLU), "upos+feats")
    assert X == [[("de",), ("el",), ("la mar",)]]
    assert y == [["ADP+_", "DET+Gender=Masc|Number=Sing", "NOUN+Number=Sing"]]
    assert (read_conll("file")[1], read_conll("file", "XPOS")[1]) == ([["ADP", "DET", "NOUN"]], [["P", "D", "N"]])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a b O\n\nc O\n", {}, "file, line 3: 2 column.* most rows have 3"),
        (b"a O\n" * 9000 + "año O\n".encode("latin-1"), {}, "file, line 9001: this is not utf-8.*latin-1"),
        ("\n\n", {}, "file holds no tokens"),
        ("a\nb\n", {}, "line 1: found one column"),
        ("a O\n", {"label": 5}, "no column 5"),
        ("a O\n", {"label": 0}, "no column to its left"),
        ("a O\n", {"inputs": [0, 1]}, "is also an input"),
        ("a O\n", {"encoding": "klingon"}, "unknown encoding"),
        (gzip.compress(b"a O\n" * 99, mtime=0)[:-12], {}, "cannot read file"),
    ],
    ids=range(9),
)
def test_bad_files(content, options, message):
    with pytest.raises(InputError, match=message):
        read_conll(written(content), **options)


def test_svmlight():
    first = written(gzip.compress(b"2 qid:7 1:0.5 3:2 # doc\r\n\n0 qid:7 2:1 \n"), "a.gz")
    examples = read_svmlight([first, written("\ufeff+1 qid:7 0:4\n")])
    assert examples.features.toarray().tolist() == [[0, 0.5, 0, 2], [0, 0, 1, 0], [4, 0, 0, 0]]
    assert (examples.targets.tolist(), examples.queries.tolist()) == ([2, 0, 1], [0, 0, 1])
    for row in ("1 2:x", "cat 1:1", "1 3:1 2:1", "1 1:nan", "1 2000000000:1"):
        with pytest.raises(InputError, match="file, line 3"):
            read_svmlight(written(f"1 1:1\n\n{row}\n1 1:1\n"))


def write_dataset(rows, features=None, splits=("train",)):
    for split in splits:
        datasets.Dataset.from_dict(rows, features and datasets.Features(features)).to_parquet(
            f"set/{split}/0000.parquet"
        )
    return "set"


def test_hub_layout():
    names = {"pos_tags": ["NN", "VB"], "ner_tags": ["O", "B-X"]}
    features = {"id": datasets.Value("string"), "tokens": datasets.List(datasets.Value("string"))}
    features |= {name: datasets.List(datasets.ClassLabel(names=labels)) for name, labels in names.items()}
    rows = {"id": ["0", "1"], "tokens": [["a", "b"], []], "pos_tags": [[1, 0], []], "ner_tags": [[1, 0], []]}
    folder = write_dataset(rows, features, ["train", "test"])
    data = TaggingDataModule(dataset=folder)
    text = data.examples("test")
    assert ([column.cells() for column in text.columns], text.tags.cells()) == ([["a", "b"]], ["B-X", "O"])
    assert (text.offsets.tolist(), data.examples("validation")) == ([0, 2, 2], None)
    text = TaggingDataModule(dataset=folder, inputs=["tokens", "pos_tags"]).examples("train")
    assert text.columns[1].cells() == ["VB", "NN"]
    with pytest.raises(InputError, match="no column chunks; the columns are tokens, pos_tags, ner_tags"):
        TaggingDataModule(dataset=folder, label="chunks").examples("train")


def test_dataset_with_uneven_row():
    folder = write_dataset({"words": [["a"], ["b", "c"]], "slots": [["x"], ["y"]]})
    with pytest.raises(InputError, match="row 1: 2 words but 1 slots"):
        TaggingDataModule(dataset=folder).examples("train")


def test_vector_dataset():
    folder = write_dataset({"id": [1, 2], "x": [[1, 2], [3, 4]], "z": [0.5, 1], "qid": ["a", "b"], "label": [1, 0]})
    examples = PerceptronDataModule(dataset=folder, task="ranking").examples("train")
    assert examples.features.tolist() == [[1, 2, 0.5], [3, 4, 1]]
    assert (examples.targets.tolist(), examples.queries.tolist()) == ([1, 0], ["a", "b"])


def test_image_dataset():
    images = [Image.fromarray(np.array(pixels, np.uint8)) for pixels in ([[0, 9]], [[255, 1]])]
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["dark", "light"])}
    folder = write_dataset({"image": images, "label": [0, 1]}, features)
    examples = PerceptronDataModule(dataset=folder, task="classification").examples("train")
    assert (examples.features.tolist(), examples.targets.tolist()) == ([[0, 9], [255, 1]], ["dark", "light"])


def test_conll_sets_load_their_parquet_conversions(monkeypatch):
    calls = []
    monkeypatch.setattr(datasets, "load_dataset", lambda *names, **options: calls.append((names, options)) or {})
    TaggingDataModule(dataset="conll2002", data_dir="nl").examples("train")
    assert calls == [(("eriktks/conll2002",), {"data_dir": "nl", "revision": "refs/convert/parquet"})]
    with pytest.raises(InputError, match="es or nl"):
        TaggingDataModule(dataset="eriktks/conll2002").examples("train")


def test_a_file_with_only_a_byte_order_mark_is_empty():
    Path("empty.txt").write_text("", "utf-8-sig")
    with pytest.raises(InputError, match="holds no tokens"):
        read_conll("empty.txt")


def test_comments_alone_are_nothing_to_score(run):
    assert "holds no examples" in run("score", stdin="# note: no rows\n", fails=True)


def test_errors_name_several_files_in_their_order():
    for name, content in {"a.txt": "a 1\n", "b.txt": "b 2\n"}.items():
        Path(name).write_text(content)
    with pytest.raises(InputError, match=r"^a\.txt, b\.txt: the tags are integers"):
        read_conll(["a.txt", "b.txt", "a.txt"])


def test_reading_features_and_scoring_import_no_torch():
    Path("tags.txt").write_text("Oslo B-LOC B-LOC\nwins O B-LOC\n")
    Path("ranks.txt").write_text("0 qid:1 1:2 0.5\n1 qid:1 1:3 0.25\n")
    Path("classes.txt").write_text("0 1:2 0\n1 1:3 0\n")
    script = f"""
import sys, vptorch, vptorch.cli
X, y = vptorch.read_conll({str(SAMPLE / "test.txt")!r})
vptorch.cli.main(["score", "tags.txt", "--strict", "--confusion", "--errors"])
vptorch.cli.main(["score", "ranks.txt"])
vptorch.cli.main(["score", "classes.txt"])
assert "numba" not in sys.modules

from vptorch.data.sentences import text_of
from vptorch.features.featurizer import Featurizer
from vptorch.features.presets import templates_for
assert Featurizer(templates_for(["auto", "mentions"], 1), {{}})(text_of(X, y), grow=True).ids.all()
assert "torch" not in sys.modules
"""
    output = python("-c", script)
    assert all(figure in output for figure in ("FB1:  66.67", "MAP 0.5000", "accuracy 50.00"))
