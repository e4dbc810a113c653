"""Likely label errors, in Python and as `vptorch suspects`."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import TAGS, WORDS, lines, written

from vptorch import InputError, Tagger, find_label_errors
from vptorch.data.spans import SCHEMES
from vptorch.problems.tagging.problem import Tagging

NAMES = {"PER": [["Ana"], ["Bo", "Berg"], ["Cy", "van", "Dam"]], "LOC": [["Oslo"], ["San", "Remo"], ["Lima"]]}
VERBS, ENDS = ["left", "saw", "likes", "toured"], ["today", "again", "twice", "alone", "early"]


def corpus(count=120):
    """Sentences, and their spans as (type, start, end). Some have two places in a row."""
    draw, X, spans = random.Random(0), [], []
    for _ in range(count):
        words, own = [], []
        for kind in ["PER", None, "LOC", *draw.choice([[], [], ["LOC"]])]:
            part = draw.choice(NAMES[kind]) if kind else [draw.choice(VERBS)]
            if kind:
                own.append((kind, len(words), len(words) + len(part)))
            words += part
        X.append([*words, draw.choice(ENDS)])
        spans.append(own)
    return X, spans


def spelled(words, spans, scheme="IOB2"):
    tags, (_, begin, inside, last, single) = ["O"] * len(words), SCHEMES[scheme]
    for kind, start, end in spans:
        letters = [single] if end - start == 1 else [begin, *[inside] * (end - start - 2), last]
        if scheme == "IOB1" and any(other == kind and stop == start for other, _, stop in spans):
            letters[0] = "B"
        if scheme == "IOE1" and any(other == kind and first == end for other, first, _ in spans):
            letters[-1] = "E"
        tags[start:end] = [f"{letter}-{kind}" for letter in letters]
    return tags


X, SPANS = corpus()
Y = list(map(spelled, X, SPANS))
LONG = [at for at, words in enumerate(X) if words[0] == "Cy"]  # sentences that open with a name of three words


def retagged(tags, sentence=LONG[1]):
    """The corpus's tags, where one sentence opens with these."""
    return [[*tags, *row[len(tags) :]] if at == sentence else row for at, row in enumerate(Y)]


def place(suspect):
    return suspect.sentence, suspect.start, suspect.end


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("inner", ["BIOES", "IOB2"])
def test_each_mistaken_span_is_one_suspect_in_every_scheme(scheme, inner):
    mistakes = dict(zip(LONG, [[("LOC", 0, 3)], [("PER", 0, 2)], [("PER", 0, 4)], []], strict=False))
    spans = [mistakes[at] + own[1:] if at in mistakes else own for at, own in enumerate(SPANS)]
    y = [spelled(*pair, scheme) for pair in zip(X, spans, strict=True)]
    suspects = find_label_errors(X, y, tagger=Tagger(inner_scheme=inner), folds=3)[:4]
    assert sorted(map(place, suspects)) == [(LONG[0], 0, 3), (LONG[1], 0, 3), (LONG[2], 0, 4), (LONG[3], 0, 3)]
    for suspect in suspects:
        at, _, end = place(suspect)
        assert (suspect.file, suspect.line, suspect.words, suspect.given) == (None, None, X[at][:end], y[at][:end])
        assert suspect.likely == spelled(X[at], SPANS[at], scheme)[:end]
        assert suspect.given_probability < 0.5 < suspect.probability <= 1


def test_plain_tags_and_feature_dicts():
    y = [[tag[2:] or "other" for tag in row] for row in retagged(["B-PER", "O", "O"])]
    dicts = [[{"word": word, "length": len(word)} for word in words] for words in X]
    for tokens, words in ((X, ["van", "Dam"]), (dicts, [])):
        (suspect,) = find_label_errors(tokens, y)
        assert (place(suspect), suspect.words, suspect.likely) == ((LONG[1], 1, 3), words, ["PER", "PER"])


@pytest.mark.parametrize("tags", [["B-PRE", "I-PRE", "I-PRE"], ["B-PER", "I-PRE", "I-PER"], ["I-PER"] * 3])
def test_a_lone_typo_or_an_illegal_tag_is_a_suspect(tags):
    suspect = find_label_errors(X, retagged(tags))[0]
    assert (place(suspect), suspect.given, suspect.likely) == ((LONG[1], 0, 3), tags, ["B-PER", "I-PER", "I-PER"])


def test_unlabelled_tokens_are_no_suspects():
    y = [[*row[:-1], None] for row in retagged(["B-LOC", "I-LOC", None])]
    y[LONG[0]] = [None] * len(y[LONG[0]])
    (suspect,) = find_label_errors([*X, []], [*y, []])
    assert (place(suspect), suspect.given) == ((LONG[1], 0, 3), ["B-LOC", "I-LOC", None])
    assert suspect.probability > 0.5


def test_copies_of_a_mistake_do_not_vouch_for_each_other():
    words, tags = ["Ana", "met", "Oslo", "there"], ["B-PER", "O", "B-PER", "O"]
    suspects = find_label_errors(X + [words] * 12, Y + [tags] * 12)
    assert [suspect.sentence for suspect in suspects if "Oslo" in suspect.words] == list(range(len(X), len(X) + 12))


def test_probabilities_are_calibrated():
    """A word has its usual tag four times in five, whatever stands around it."""
    draw = np.random.default_rng(0)
    words = draw.integers(2, size=(600, 12))
    tags = np.where(draw.random(words.shape) < 0.8, words, 1 - words)
    X, y = np.array(["a", "b"])[words].tolist(), np.array(["x", "y"])[tags].tolist()
    suspects = find_label_errors(X, y, tagger=Tagger(["word[0]"], rule="adaptive", epochs=20))
    single = [suspect.probability for suspect in suspects if len(suspect.given) == 1]
    double = [suspect.probability for suspect in suspects if len(suspect.given) == 2]
    assert np.mean(single) == pytest.approx(0.8, abs=0.05)
    assert np.mean(double) == pytest.approx(0.64, abs=0.07)


def test_the_seed_decides_and_the_template_stays(sample):
    template = Tagger(order=2, epochs=3)
    first, again, other = (find_label_errors(*sample[:2], tagger=template, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert first != find_label_errors(*sample[:2], seed=1)
    assert [one.given_probability for one in first] == sorted(one.given_probability for one in first)
    assert (template.scheme, hasattr(template, "model_")) == ("auto", False)


def test_chunks_give_the_same_suspects(sample, monkeypatch):
    whole = find_label_errors(*sample[:2])
    monkeypatch.setattr(Tagging, "chunk_factors", 20)
    assert sorted(one[2:8] for one in find_label_errors(*sample[:2])) == sorted(one[2:8] for one in whole)


def test_vectors_are_read():
    y, blank = retagged(["O"] * 3), [[f"w{at}"] * len(words) for at, words in enumerate(X)]
    tags = sorted({tag for row in Y for tag in row})
    vectors = [np.eye(len(tags))[list(map(tags.index, row))] for row in Y]
    assert place(find_label_errors(blank, y, vectors=vectors)[0]) == (LONG[1], 0, 3)


def rows(y, row="{word} {tag}", before="", after="\n", sentences=None):
    def block(at):
        tokens = enumerate(zip(X[at], y[at], strict=True), 1)
        return "".join(row.format(word=word, tag=tag, index=index, id=at) + "\n" for index, (word, tag) in tokens)

    return "".join(before + block(at) + after for at in sentences or range(len(X)))


SPOILT = retagged(["B-PER", "I-PER", "B-LOC"])
NUMBERS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
FILES = {
    "documents.txt": (rows(SPOILT, before="-DOCSTART- O\n\n"), {}),
    "first.txt": (rows(SPOILT, "{tag} {word}"), {"label": 0, "inputs": [1]}),
    "wide.txt": (rows(SPOILT).encode("utf-16"), {"encoding": "utf-16"}),
    "partial.txt": (rows(SPOILT).replace("again O", "again ?"), {"unknown": "?"}),
    "numbers.txt": (rows([list(map(NUMBERS.index, row)) for row in SPOILT]), {"tag_names": NUMBERS}),
    "sheet.csv": ("sentence,word,tag\n" + rows(SPOILT, "{id},{word},{tag}", after=""), {"header": True}),
    "tree.conllu": (rows(SPOILT, "{index}\t{word}\t_\tX\t{tag}\t_\t0\troot\t_\t_", "# id = 1\n"), {"label": "xpos"}),
    "features.txt": (rows(SPOILT, "{tag}\tword={word}\tbias"), {"format": "crfsuite"}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_suspect_names_its_line_in_python_and_in_the_command(name, run):
    content, options = FILES[name]
    (suspect,) = find_label_errors(Path(written(content, name)), folds=3, **options)
    text = Path(name).read_text(options.get("encoding")).split("\n")
    assert suspect.line == [number for number, line in enumerate(text, 1) if "Cy" in line][1]
    assert (suspect.file, place(suspect), suspect.given) == (name, (LONG[1], 0, 3), ["B-PER", "I-PER", "B-LOC"])
    values = {key: ",".join(map(str, v)) if isinstance(v, list) else str(v).lower() for key, v in options.items()}
    flags = [f"--{key}={value}" for key, value in values.items()]
    assert json.loads(run("suspects", name, "--folds", "3", "--json", *flags)) == [suspect._asdict()]


def test_the_table_for_several_files(run):
    y = retagged(["B-LOC", "I-LOC", "I-LOC"], LONG[-1])
    second = rows(y, sentences=range(LONG[-1], len(X))).replace("Dam", "Dam\x1b[2J", 1)
    output = run("suspects", written(rows(y, sentences=range(LONG[-1])), "a.txt"), written(second, "b.txt"))
    header, first = output.splitlines()[:2]
    assert first.startswith("b.txt:1:  B-LOC I-LOC I-LOC  B-PER I-PER I-PER  ")
    assert first[header.index("words") :] == " ".join([r"[Cy van Dam\x1b[2J]", *X[LONG[-1]][3:6]])


def test_records_without_lines(run):
    written(json.dumps([{"tokens": words, "tags": tags} for words, tags in zip(X, SPOILT, strict=True)]), "all.json")
    assert find_label_errors("all.json")[0][:3] == ("all.json", None, LONG[1])
    assert run("suspects", "all.json").splitlines()[1].startswith(f"all.json, record {LONG[1]} ")


def test_the_command_takes_settings_and_a_count(run, sample):
    template = Tagger(["word[0]"], epochs=2).fit(*sample[:2])
    template.save("model")
    content = rows(SPOILT) + "Eve B-PER\nof I-PER\nRome I-PER\n\n"
    listed = json.loads(run("suspects", "-", "--like", "model", "--count", "1", "--json", stdin=content))
    expected = find_label_errors(written(content), tagger=template)
    assert len(expected) > 1
    assert listed == [expected[0]._asdict() | {"file": "standard input"}]
    assert run("suspects", written(rows(Y))) == ""


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((WORDS * 20, TAGS * 20), {}, "at least 10 different sentences with tags, and there are 3"),
        (([], []), {}, "and there are 0"),
        ((X, [[None] * len(words) for words in X]), {}, "and there are 0"),
        ((X,), {}, "y is None"),
        ((X, Y), {"folds": 1}, "folds must be"),
        ((X, Y), {"seed": -1}, "seed must be"),
        ((X, Y), {"tagger": "model"}, "tagger must be a Tagger"),
        ((X, Y), {"label": 1}, "label is no option for sentences"),
        (("file",), {"lable": 1}, "lable is no option"),
        (("file",), {"vectors": []}, "vectors go with X and y"),
        (("missing.txt",), {}, "cannot read missing.txt"),
        ((X, retagged(["0"])), {}, f"sentence {LONG[1]}, token 0: '0' is not a span tag"),
        (([*X, ["x" * 10_001]], [*Y, ["O"]]), {}, f"sentence {len(X)}, token 0: a token of 10,001"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(InputError, match=message):
        find_label_errors(*arguments, **options)


def test_the_command_refuses_a_tiny_file(run):
    assert "there are 3" in run("suspects", written(lines("{word} {tag}")), fails=True)
