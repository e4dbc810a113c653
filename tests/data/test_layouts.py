"""How training data is laid out: what is read without options, and what is refused with the options to add."""

import ast
import io
import json
import re
import shlex

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import NAMES, POS, TAGS, WORDS, lines, written

from vptorch import InputError, Tagger, read_conll
from vptorch.training import TaggingDataModule

X = [[(word,) for word in row] for row in WORDS]


def frame():
    return pd.DataFrame({"id": [7, 8, 9], "tokens": WORDS, "ner_tags": TAGS})


def token_frame():
    return pd.read_csv(io.StringIO(lines("{sentence},{word},{tag}", header="sentence_id,word,tag\n", gap="")))


def numpy_cells(**options):
    return frame().assign(tokens=list(map(np.array, WORDS)), ner_tags=list(map(np.array, TAGS))).to_csv(**options)


ORDINARY = {
    "comments.tsv": lines("{word}\t{tag}", before="#\tsome source\t[2020-01-01]\n"),
    "comments of the rows' width.tsv": lines("{word}\t{tag}", before="# id {sentence}\tdomain=en\n"),
    "comments with spaces.txt": lines("{word} {tag}", before="# sentence number {sentence}\n"),
    "capitals.tsv": lines("{word}\t{tag}", header="TOKEN\tNE-COARSE-LIT\n"),
    "unfamiliar.txt": lines("{word} {tag}", header="Wort Kategorie\n"),
    "unfamiliar.csv": lines("{word};{tag}", header="MOT;ETIQUETTE\n", gap=";\n"),
    "title.tsv": lines("{word}\t{tag}", header="My corpus\n\nword\ttag\n"),
    "title without a header.txt": lines("{word} {tag}", header="My small corpus\n\n"),
    "title without a header.csv": lines("{word},{tag}", header="sep=,\nMy corpus,\n"),
    "quoted tab.tsv": lines('{word}\t{tag}\t"a\tb"', header="word\ttag\tnote\n"),
    "joined files.tsv": lines("{word}\t{tag}", before="word\ttag\n"),
    "empty notes.tsv": lines("{word}\t{tag}\t", header="word\ttag\tnote\n"),
    "links.tsv": lines("{word}\t{tag}{link}"),
    "id.csv": lines("{sentence},{word},{tag}", header="id,word,tag\n", gap=""),
    "id.tsv": lines("{sentence}\t{word}\t{tag}", header="id\tword\ttag\n", gap=""),
    "id last.csv": lines("{word},{tag},u{sentence}", header="word,tag,utterance_id\n", gap=""),
    "unnamed id last.csv": lines("{word},{tag},part {sentence}", header="word,tag,source\n", gap=""),
    "documents.csv": lines("{word},{tag}", header="word,tag\n", before="-DOCSTART-,O\n"),
    "id of tokens.csv": lines("{index},{word},{tag}", header="id,word,tag\n", gap=""),
    "id of rows.csv": lines("{count},{word},{tag}", header="id,word,tag\n"),
    "id of documents.csv": lines("1,{word},{tag}", header="id,word,tag\n"),
    "tag first.csv": lines("{tag},{word}", header="tag,word\n"),
    "no suffix": lines("{word},{tag}", header="word,tag\n", gap=",\n"),
    "no suffix or header": lines("{word},{tag}"),
    "line break.csv": lines('{sentence},{word},{tag},"a\nb"', header="sentence,word,tag,note\n", gap=""),
    "line break.tsv": lines('{sentence}\t{word}\t{tag}\t"a\nb"', header="sentence\tword\ttag\tnote\n", gap=""),
    "index.csv": token_frame().to_csv(),
    "lists.csv": frame().to_csv(),
    "lists.tsv": frame().to_csv(sep="\t", index=False),
    "lists without names.csv": frame()[["tokens", "ner_tags"]].to_csv(header=False, index=False),
    "lists in capitals.csv": frame().rename(columns=str.upper).to_csv(index=False),
    "numpy.csv": numpy_cells(),
    "numpy.tsv": numpy_cells(sep="\t")
    .replace("'Berg' ", "'Berg'\n ")
    .replace("\t['A", "\t\"['A")
    .replace("o']", "o']\""),
    "spaces.csv": "text,labels\n" + "".join(f"{' '.join(w)},{' '.join(t)}\n" for w, t in zip(WORDS, TAGS, strict=True)),
    "text and lists.csv": frame()
    .assign(tokens=list(map(" ".join, WORDS)))
    .rename(columns={"tokens": "Sentence"})
    .to_csv(),
    **{
        f"{orient}.json": frame().to_json(orient=orient) for orient in ("records", "columns", "index", "split", "table")
    },
    "values.json": frame().to_json(orient="values"),
    "indented": frame().to_json(orient="records", indent=2),
    "lines.json": frame().to_json(orient="records", lines=True),
    "dict of lists.json": json.dumps(frame().to_dict("list")),
    "pairs.json": json.dumps([list(zip(*pair, strict=True)) for pair in zip(WORDS, TAGS, strict=True)]),
    "tokens.json": token_frame().to_json(),
    "tokens.jsonl": token_frame().to_json(orient="records", lines=True),
    "plus.conllu": lines("{index}\t{word}\t{tag}", header="# global.columns = ID FORM TAGS\n"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_need_no_options(name):
    assert read_conll(written(ORDINARY[name], name)) == (X, TAGS)


@pytest.mark.parametrize("header", ["", "WORD\tPOS\n", "Wort\tWortart\n", "TOKEN\tKLASSE\n"])
def test_headers_above_plain_tags(header):
    assert read_conll(written(lines("{word}\t{pos}", header=header))) == (X, POS)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("He,PRP,O\nsent,VBD,O\nMarta,NNP,B-PER\n", {"format": "csv"}),
        ("sent,VBD,O\ntext,NN,O\nMarta,NNP,B-PER\n", {"format": "csv"}),
        ("text NN B-LABEL\nis VBZ O\n", {}),
        ("Word NN O\nis VBZ O\n", {}),
        ("EU NNP B-NP B-ORG\nrejects VBZ B-VP O\n. . O O\n", {}),
        ("The DT B-NP O\nend NN I-NP O\n", {}),
        ("Ada NNP B-PER\nsings VBZ O\n" * 50, {}),
        ("Ada NP B-NP\n", {}),
        ("I PRP O\n", {}),
        ("1990 CD O\n", {}),
        ("1 CD B-NP\nday NN I-NP\n", {}),
        ("# # O\n#tag NN O\n", {}),
        ("Ana x PER\nsang y O\n", {}),
        ("毎 k B\n日 k I\nの h B\n", {}),
        ("word tag x\na b c\n", {"header": False}),
    ],
)
def test_small_files_are_not_refused(content, options):
    rows = [re.split("[ ,]", line) for line in content.splitlines()]
    assert read_conll(written(content), **options) == ([[tuple(row[:-1]) for row in rows]], [[row[-1] for row in rows]])


def test_the_header_can_be_declared():
    assert read_conll(written("a b\nc d\n"), "b", header=True) == read_conll("file", "b") == ([[("c",)]], [["d"]])


AMBIGUOUS = {
    "label in the middle.iob2": lines("{index}\t{word}\t{tag}\t-\tann1", before="# sent_id = {sentence}\n"),
    "label first.bio": lines("{tag}\t{word}"),
    "two layers.tsv": lines("{word}\t{tag}\t{inner}"),
    "numbered layers.tsv": lines("{index}\t{word}\t{tag}\t{inner}", before="#\tsome source\t[2020-01-01]\n"),
    "empty layer.tsv": lines("{word}\t{tag}\tO"),
    "copy.txt": lines("{word} {tag} {tag}"),
    "number.csv": lines("{sentence},{word},{number},{tag}", header="sentence_id,word,label_id,label\n"),
    "number first.txt": lines("{word} {number} {tag}"),
    "number last.txt": lines("{word} {tag} {number}"),
    "type.txt": lines("{word} {type} {tag}"),
    "plain last.txt": lines("{word} {tag} {pos}"),
    "blank last.txt": lines("{word} {tag} _"),
    "index.conllu": lines("{index}\t{word}\t{tag}"),
    "unfamiliar with ids.csv": lines("{sentence},{word},{tag}", header="Satz,Wort,Klasse\n", gap=""),
    "many layers.tsv": lines("{word}\t{tag}\t{inner}\t_", header="TOKEN\tNE-COARSE\tNE-NESTED\tMISC\n"),
    "ten columns.tsv": lines("{index}\t{word}\t_\t{pos}\t_\t_\t0\t_\t_\t{tag}"),
    "nine columns.tsv": lines("{index}\t{word}\t_\t{pos}\t_\t_\t0\t_\t{tag}"),
    "count.txt": lines("{count} {word} {tag}"),
    "ids without a header.csv": lines("{sentence},{word},{tag}", gap=""),
    "index with a header.tsv": lines("{index}\t{word}\t{tag}", header="Stelle\tWort\tKategorie\n"),
    "links.tsv": lines("{index}\t{word}\t{tag}{link}"),
    "documents.txt": lines("doc_7 0 {index} {word} {tag}", header="#begin document (doc_7); part 0\n"),
    "plus.conllu": lines("{index}\t{word}\t{pos}\t{tag}", header="# global.columns = ID FORM UPOS NER:NAME\n"),
}


def remedy(name):
    """The options that a refusal gives: for a command, and for Python."""
    with pytest.raises(InputError, match="ambiguous") as refusal:
        read_conll(name)
    command, python = re.search(r"add (--.*) \(in Python, (.*)\)\.", str(refusal.value)).groups()
    keywords = ast.parse(f"f({python})").body[0].value.keywords
    return shlex.split(command), {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_files_are_refused_with_options_that_work(name, run):
    command, python = remedy(written(AMBIGUOUS[name], name))
    assert read_conll(name, **python) == (X, TAGS)
    assert " ".join(command[2:]) in run("fit", "--data.train", name, fails=True)
    run("fit", "--data.train", name, *command, "--output", "model")
    assert Tagger.load("model").predict(WORDS) == TAGS
    assert "FB1: 100.00" in run("score", stdin=run("predict", "model", name))
    assert "FB1: 100.00" in run("score", stdin=run("predict", "model", name, "--margins"))


@pytest.mark.parametrize(
    "row", ["{pos}\t{word}", "{index}\t{word}\t{pos}", "{word}\t{pos}\t{lower}", "{word}\t{pos}\t{pos}"]
)
def test_ambiguous_files_with_plain_tags(row):
    words = [[f"Word{chr(97 + a)}{chr(97 + b)}" for a in range(5)] for b in range(20)]
    rows = [
        [row.format(index=at, word=word, lower=word.lower(), pos="NVA"[at % 3]) for at, word in enumerate(sentence)]
        for sentence in words
    ]
    _, python = remedy(written("\n\n".join(map("\n".join, rows))))
    assert read_conll("file", **python) == ([[(word,) for word in row] for row in words], [list("NVANV")] * 20)


@pytest.mark.parametrize("copy", [lambda tag: "x" + tag[::-1], lambda tag: "Q7" * (tag != "O") or "none"])
def test_copies_under_other_names(copy):
    tags = ["B-PER", "I-PER", "O", "O"] * 25
    written("".join(f"word{chr(0x3B1 + at)} {copy(tag)} {tag}\n" for at, tag in enumerate(tags)))
    assert remedy("file")[1] == {"inputs": [0], "label": 2}


def test_named_columns_are_obeyed():
    name = written(lines("{index} {word} {tag} {tag}"))
    assert read_conll(name, 3, inputs=[0, 2])[0][1] == [("1", "B-PER"), ("2", "O")]
    assert read_conll(name, inputs=[1, 2])[0][1] == [("Bo", "B-PER"), ("sat", "O")]
    assert read_conll(name, 3) == (X, TAGS)  # the inputs that are left to choose hold no index and no copy


def test_fit_prints_its_decision(run):
    content = lines("{sentence},{word},{pos},{tag}", header="id,word,pos,tag\n", gap="")
    assert run("fit", "--data.train", written(content, "a.csv")).splitlines()[:2] == [
        "layout      csv with a header, sentences by column id; inputs: word, pos; label: tag",
        "corpus      3 sentences, 9 tokens, 4 tags, scheme IOB2; sample: Ana NNP -> B-PER",
    ]


def test_quoted_line_breaks_and_stray_quotation_marks():
    assert read_conll(written('word,tag\n"a\r\nb",O\n', "a.csv")) == ([[("a\r\nb",)]], [["O"]])
    with pytest.raises(InputError, match=r"a.csv, line 3: .*quotation mark"):
        read_conll(written('word,tag\nsay,O\n",O\nhi,O\n",O\n', "a.csv"))


def test_cells_that_datasets_writes():
    words = [["it", "'s", '"', "a\\b", "[", "x, y", "é"] * 9, ["'s"], []]
    tags = [[1, 2, 0, 0, 0, 0, 3] * 9, [0], []]
    datasets.Dataset.from_dict({"tokens": words, "ner_tags": tags}).to_csv("a.csv")
    found = read_conll("a.csv", tag_names=NAMES)
    assert found == ([[(word,) for word in row] for row in words], [[NAMES[tag] for tag in row] for row in tags])
    datasets.Dataset.from_dict({"tokens": [["a"] * 2000], "tags": [["O"] * 2000]}).to_csv("a.csv")
    with pytest.raises(InputError, match=r"line 2: .*cut short"):
        read_conll("a.csv")


def test_crfsuite_declarations_and_escapes(run):
    name = written("@weight:2\nB-a\\:b\tw=Ana\nO\tw=left\n\nO\tw=x\n\n@weight:0.5\n@\tw=y\n", "a.crfsuite")
    assert read_conll(name)[1] == [["B-a:b", "O"], ["O"], ["@"]]
    assert TaggingDataModule(name).examples("train").weights.tolist() == [2, 1, 0.5]
    with pytest.raises(InputError, match="line 1: the weight 'heavy'"):
        read_conll(written("@weight:heavy\nO\tw=a\n", name))


def test_integer_tags_need_names():
    rows = {"tokens": WORDS, "tags": [[NAMES.index(tag) for tag in row] for row in TAGS]}
    dataset, columns = datasets.Dataset.from_dict(rows), written(lines("{word} {number}"))
    dataset.to_json("a.jsonl")
    for source in (dataset, "a.jsonl", columns):
        with pytest.raises(InputError, match=r'--data.tag_names O,B-PER.*--data.tag_names plain .*tag_names="plain"'):
            read_conll(source)
        for names in (NAMES, ",".join(NAMES), dict(enumerate(NAMES)), {name: at for at, name in enumerate(NAMES)}):
            assert read_conll(source, tag_names=names) == (X, TAGS)
        assert read_conll(source, tag_names="plain")[1][0] == ["1", "2", "0", "3"]
    with pytest.raises(InputError, match="line 4: the tag 3 has no name"):
        read_conll(columns, tag_names=NAMES[:3])
    assert read_conll(columns, tag_names=NAMES[:3], unknown="3")[1][0] == ["B-PER", "I-PER", "O", None]
    with pytest.raises(InputError, match="a different name for each"):
        read_conll(columns, tag_names=["O", "O"])


def test_a_column_of_bare_letters_is_not_proposed_as_the_label():
    words = [first + second for first in "abcde" for second in "vwxyz"]
    text = "".join(f"{word.title()} B B-PER\n{word} O O\n\n" for word in words)
    assert remedy(written(text))[1] == {"inputs": [0], "label": 2}
