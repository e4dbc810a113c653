"""A corpus reads back the same from every layout, and `predict` then `score` equals `test`."""

import csv
import gzip
import io
import json
import random
import re
from contextlib import suppress
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import lines, written

from vptorch import InputError, read_conll
from vptorch.data import formats
from vptorch.data.predictions import scored_columns
from vptorch.data.reading import Reader
from vptorch.data.sniffing.head import Hints

ODD_WORDS = ["#", "#tag", ",", ";", '"', "'s", "NA", "sent", "word", "text", "1", "12", "=", "[", "a:b", "é", "O", "I"]
SPAN_TAGS = ["O", "O", "O", "B-PER", "I-PER", "B-LOC", "B-work-of:art"]
PLAIN_TAGS = ["NN", "VB", "POS", ",", "=2", "-LRB-", "N+a|b=c", "+1"]
FLAGS = ["--jsonl", "--margins", "--spans", "--kbest=3"]


def corpus(rng, tags):
    """Sentences of (word, tag, another tag). A word tends to have one tag, so a model gets some right and not all."""
    words = ODD_WORDS + ["".join(rng.choices("abcdXY", k=4)) for _ in range(30)]
    sentences = []
    for _ in range(40):
        picks = rng.choices(range(len(words)), k=rng.randint(1, 6))
        sentences.append(
            [(words[at], rng.choice([tags[at % len(tags)]] * 20 + tags), rng.choice(tags)) for at in picks]
        )
    return sentences


def columns(row, separator, before=(), header=()):
    def write(sentences, rng):
        text = list(header)
        for sentence in sentences:
            text += before
            text += [row.format(*token, index=at).replace("~", separator) for at, token in enumerate(sentence, 1)]
            text += [""] * rng.randint(1, 2)
        return "\n".join(text)

    return write


def sheet(fields, names=None, gaps=False):
    def write(sentences, rng):
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.writer(text := io.StringIO(), delimiter=rng.choice(",;\t"), quoting=quoting, lineterminator="\n")
        writer.writerows([rng.choice([names, [name.upper() for name in names]])] if names else [])
        for number, sentence in enumerate(sentences):
            writer.writerows([field.format(*token, sentence=number) for field in fields] for token in sentence)
            writer.writerows([[""] * len(fields)] if gaps else [])
        return text.getvalue()

    return write


def frame(sentences, cells=list, tag=str):
    rows = [(cells([word for word, *_ in row]), cells([tag(token[1]) for token in row])) for row in sentences]
    return pd.DataFrame(rows, columns=["tokens", "tags"])


def parquet(sentences, _):
    names = sorted({tag for row in sentences for _, tag, _ in row})
    dataset = datasets.Dataset.from_pandas(frame(sentences, tag=names.index))
    dataset.cast_column("tags", datasets.List(datasets.ClassLabel(names=names))).to_parquet(stream := io.BytesIO())
    return stream.getvalue()


def crfsuite(sentences, rng):
    def escaped(text):
        return text.replace(":", "\\:")

    rows = [[f"{escaped(tag)}\tw={escaped(word)}" for word, tag, _ in row] for row in sentences]
    return "\n\n".join("\n".join(["@weight:2"] * rng.randint(0, 1) + [row[0] + "\tfirst", *row[1:]]) for row in rows)


def numbered(write):
    names = list(dict.fromkeys(SPAN_TAGS + PLAIN_TAGS))
    return lambda sentences, rng: write(
        [[(word, names.index(tag), other) for word, tag, other in row] for row in sentences], rng
    )


TAG_NAMES = {"tag_names": list(dict.fromkeys(SPAN_TAGS + PLAIN_TAGS))}
CONLLU = "{index}~{0}~_~{1}~{2}~_~0~dep~_~_"
#: By file name, the writer and the options that reading needs.
LAYOUTS = {
    "spaces.txt": (columns("{0}~{1}", " ", header=["-DOCSTART- O", ""]), {}),
    "tabs.tsv": (columns("{0}~{1}", "\t", before=["#\ta source\t[2020]"], header=["Wort\tKategorie"]), {}),
    "middle.tsv": (columns("{index}~{0}~{1}~-~ann", "\t", before=["# text = a b"]), {"inputs": [1], "label": 2}),
    "first.txt": (columns("{1}~{0}", " "), {"inputs": [1], "label": 0}),
    "outer.txt": (columns("{0}~{1}~{2}", " "), {"label": 1}),
    "inner.txt": (columns("{0}~{2}~{1}", "\t"), {"inputs": [0], "label": 2}),
    "integers.txt": (numbered(columns("{0}~{1}", " ")), TAG_NAMES),
    "a.conllu": (columns(CONLLU, "\t", before=["# text = a b", "1-2\tab" + "\t_" * 8]), {}),
    "plus.conllu": (columns("{index}~{0}~{1}~{2}", "\t", header=["# global.columns = ID FORM A B"]), {"label": "a"}),
    "ids.csv": (sheet(["{sentence}", "{0}", "{1}"], ["sentence_id", "word", "tag"]), {}),
    "id.csv": (sheet(["{sentence}", "{0}", "{1}", "{2}"], ["id", "word", "outer", "inner"]), {"label": "outer"}),
    "gaps.csv": (sheet(["{0}", "{1}"], ["word", "tag"], gaps=True), {}),
    "bare.csv": (sheet(["{0}", "{1}"], gaps=True), {}),
    "lists.csv": (lambda sentences, _: frame(sentences).to_csv(), {}),
    "numpy.csv": (lambda sentences, _: frame(sentences, np.array).to_csv(index=False), {}),
    "a.json": (lambda rows, rng: frame(rows).to_json(orient=rng.choice(["records", "columns", "split"])), {}),
    "a.jsonl": (lambda sentences, _: frame(sentences).to_json(orient="records", lines=True), {}),
    "integers.jsonl": (numbered(lambda rows, _: frame(rows, tag=int).to_json(orient="records", lines=True)), TAG_NAMES),
    "a.parquet": (parquet, {}),
    "a.crfsuite": (crfsuite, {}),
}


def saved(name, sentences, rng):
    """In a layout, with any line end, byte order mark and compression."""
    content = LAYOUTS[name][0](sentences, rng)
    if isinstance(content, str):
        content = (rng.choice(["", "\ufeff"]) + content.replace("\n", rng.choice(["\n", "\r\n"]))).encode()
    return written(gzip.compress(content) if rng.random() < 0.3 and name != "a.parquet" else content, name)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_corpus_reads_back_the_same(name, monkeypatch):
    for seed in range(12):
        rng = random.Random(f"{name} {seed}")
        monkeypatch.setattr(formats, "PAGE_TOKENS", rng.choice([7, 1000]))
        sentences = corpus(rng, rng.choice([SPAN_TAGS, PLAIN_TAGS]))
        X, y = read_conll(saved(name, sentences, rng), **LAYOUTS[name][1])
        assert y == [[tag for _, tag, _ in row] for row in sentences], seed
        words = [[next(iter(token)).removeprefix("w=") for token in row] for row in X]
        assert words == [[word for word, *_ in row] for row in sentences], seed


@pytest.mark.parametrize("tags", [SPAN_TAGS, PLAIN_TAGS], ids=["spans", "plain"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_predict_then_score_equals_test(name, tags, run, monkeypatch):
    rng = random.Random(name)
    monkeypatch.setattr(formats, "PAGE_TOKENS", rng.choice([60, 1000]))
    settings = {option: json.dumps(value).strip('"') for option, value in LAYOUTS[name][1].items()}
    options = [f"--data.{option}={value}" for option, value in settings.items()]
    sentences = corpus(rng, tags)
    run("fit", "--data.train", saved(name, sentences[:25], rng), *options, "--trainer.max_epochs=2", "--output=model")
    tested = json.loads(run("test", "model", "--data.test", saved(name, sentences[10:], rng), "--json"))
    assert 0.2 < tested["accuracy"] < 1
    flags = [flag for flag in FLAGS if flag != "--spans" or tags is SPAN_TAGS]
    for given in [[], *([flag] for flag in flags), flags[1:], flags]:
        scored = json.loads(run("score", "--json", stdin=run("predict", "model", name, *given)))
        if tags is SPAN_TAGS and name == "spaces.txt" and "--jsonl" not in given:
            scored["tokens"] -= 1  # beside spans, conlleval counts the start of a document
            scored["right_tokens"] -= 1
            scored["accuracy"] = scored["right_tokens"] / scored["tokens"]
        assert scored == tested, given


def test_output_is_the_input_and_one_column_where_that_can_be_scored(run):
    for row, options in {"{word} {pos} {chunk}": ["--data.label=1"], "{tag} {word}": ["--data.label=0"]}.items():
        run("fit", "--data.train", written(lines(row, copies=4)), *options, "--output", "model")
        tagged = run("predict", "model", "file")
        assert [line.rpartition(" ")[0] for line in tagged.splitlines()] == Path("file").read_text().splitlines()
        assert "accuracy: 100.00%" in run("score", stdin=tagged)


def test_conllu_keeps_the_gold_cells_that_it_replaces(run):
    row = "1\t{}\t_\t{}\t_\t{}\t0\troot\t_\t{}\n\n"
    train = row.format("a", "DET", "_", "_") + row.format("b", "NOUN", "Case=Nom", "_")
    run("fit", "--data.train", written(train * 4), "--data.label", "upos+feats", "--output", "model")
    tagged = run("predict", "model", stdin=train + row.format("b", "NOUN", "Case=Acc|Number=Sing", "SpaceAfter=No"))
    assert tagged == (
        row.format("a", "DET", "_", "GoldUpos=DET|GoldFeats=_")
        + row.format("b", "NOUN", "Case=Nom", "_")
        + row.format("b", "NOUN", "Case=Nom", "SpaceAfter=No|GoldFeats=Case=Acc\\pNumber=Sing")
    )
    assert "66.67%" in run("score", stdin=tagged)
    assert "one set of tags" in run("score", stdin=train, fails=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Ana B-PER O B-PER\nOslo B-LOC B-LOC B-LOC\n", "column 1 or 2; name it, as in --gold 1"),
        ("Ana NNP\nleft VBD\n", "no column holds tags like the predicted"),
        ("Ana NNP B-NP B-PER\nleft VBD O O\n", "no column holds tags like the predicted"),
        ('{"tokens": ["Ana"], "predicted": ["B-PER"]}', "no column holds tags like the predicted"),
        ("Ana B-ORG|B-LOC B-ORG\n", "line 1: 'B-ORG|B-LOC' stacks"),
    ],
)
def test_score_does_not_guess(run, content, message):
    assert message in run("score", stdin=content, fails=True)


def test_types_without_a_prefix(run):
    run("fit", "--data.train", written(lines("{word} {type}", copies=4)), "--model.scheme=IO", "--output=model")
    test = written(lines("{word} {type}").replace("Berg PER", "Berg O"))
    scored = json.loads(run("score", "--scheme=IO", "--json", stdin=run("predict", "model", test)))
    assert scored == json.loads(run("test", "model", "--data.test", test, "--json"))
    assert (scored["gold"], scored["found"], scored["correct"]) == (4, 4, 3)


@pytest.mark.parametrize("task", ["classification", "ranking"])
def test_svmlight_predictions_are_scored(run, task):
    rng = random.Random(0)
    rows = [f"+{rng.randint(0, 2)} qid:{at // 5} 1:{rng.random()} {at % 3 + 2}:1 # row {at}\n" for at in range(60)]
    run("fit", "--data.train", written("".join(rows)), "--data.task", task, "--output", "model")
    scored = json.loads(run("score", "--json", stdin=run("predict", "model", "file")))
    assert scored == pytest.approx(json.loads(run("test", "model", "--data.test", "file", "--json")))


@pytest.mark.parametrize("tag", ["=2", "=", "+2", "@a", "-a", "-1-1", "'=2", "＝2"])
def test_tags_stay_text_in_a_spreadsheet(run, tag):
    content = "word,tag\n" + f"a,{tag}\nb,N\n,\n" * 4
    run("fit", "--data.train", written(content, "a.csv"), "--output", "model")
    tagged = run("predict", "model", "a.csv", "--kbest=2")
    row = next(csv.DictReader(tagged.splitlines()))
    assert row["predicted"] == row["best1"] == "'" + tag
    assert re.fullmatch(r"-?\d+\.\d+", row["score2"])
    assert "100.00%" in run("score", stdin=tagged)


def test_a_file_that_is_tagged_twice_keeps_its_gold_column(run):
    run("fit", "--data.train", written(lines("{word} {tag}", copies=4)), "--output", "model")
    tagged = run("predict", "model", stdin=lines("{word} {tag}").replace("Bo B-PER", "Bo O"))
    assert run("score", stdin=run("predict", "model", stdin=tagged)) == run("score", stdin=tagged)


def test_lemmas_are_not_taken_for_features(run):
    assert "50.00%" in run("score", stdin="a\ta\tDT\tDT\n:\t:\tPUNCT\tSYM\n")


def test_conllu_is_scored_for_a_model_of_other_files(run):
    run("fit", "--data.train", written(lines("{word} {pos}", copies=4)), "--output", "model")
    test = written(lines("{index}\t{word}\t_\tX\t{pos}\t_\t0\tdep\t_\t_").replace("VB\t", "NNP\t"))
    assert "77.78" in run("score", stdin=run("predict", "model", test))
    assert "77.78" in run("test", "model", "--data.test", test)


@pytest.mark.parametrize("header", ["", "word base tag\n"])
def test_an_input_is_never_scored_as_gold(run, header):
    train = written(lines("{word} {tag} {tag}", header=header, copies=4))
    run("fit", "--data.train", train, "--data.inputs", "[0,1]", "--output", "model")
    tagged = run("predict", "model", stdin=lines("{word} {tag}", header=header.replace(" tag", "")))
    assert "Bo B-PER ? B-PER" in tagged
    assert "name their column with --gold" in run("score", stdin=tagged, fails=True)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (lines("{index}\t{word}\t{tag}{link}"), ["[1]", 2]),
        (lines("doc 0 {index} {word} {tag} * - - - A * -", header="#begin document (doc)\n"), ["[3]", 4]),
    ],
    ids=["links", "predicates"],
)
def test_rows_with_further_cells(run, content, columns):
    content = re.sub(r"((Bo|sat) .*) -", r"\1 (V*) -", content)
    run("fit", "--data.train", written(content), "--data.inputs", columns[0], "--data.label", columns[1], "--output=m")
    test = written(re.sub(r"(Lima\s)B-LOC", r"\1B-PER", content))
    for flags in ([], FLAGS[1:]):
        tagged = run("predict", "m", test, *flags)
        assert all(map(str.startswith, tagged.splitlines(), Path(test).read_text().splitlines()))
        assert "FB1:  75.00" in run("score", stdin=tagged)


def test_any_table_is_read_and_scored_or_refused():
    cells = ["a", "O", "B-X", "", "1", "_", "#", '"', '""', "word", "tag", "id", "predicted", "['a']", "a b", "1.000"]
    rng, read = random.Random(0), 0
    for _ in range(600):
        delimiter, width = rng.choice(" \t,;"), rng.choice([1, 2, 3, 10])
        rows = [delimiter.join(rng.choices(cells, k=width * (rng.random() > 0.1))) for _ in range(rng.randint(0, 5))]
        name = written("\n".join(rows), rng.choice(["a", "a.csv", "a.conllu", "a.crfsuite"]))
        with suppress(InputError):
            _, gold, predicted = scored_columns(Reader(hints=Hints(scored=True)).table(name))
            assert len(gold.codes) == len(predicted.codes) > 0
        with suppress(InputError):
            X, y = read_conll(name)
            assert list(map(len, X)) == list(map(len, y))
            read += 1
    assert 50 < read < 550


@pytest.mark.parametrize("rest", ["", " _", " _ O 2.000"])
def test_a_margin_and_a_probability_after_the_prediction(run, rest):
    tagged = f"Bo B-PER B-PER 1.500 0.900{rest}\nsat O O 0.250 0.600{rest.replace('2.000', '_')}\n"
    assert "FB1: 100.00" in run("score", stdin=tagged)
