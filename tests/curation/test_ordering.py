"""The order in which sentences are worth labelling, in Python and as `vptorch prioritize`."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CONLLU, RELEASED, SAMPLE, TAGS, WORDS, lines, written

import vptorch
from vptorch import InputError, Tagger, labelling_order
from vptorch.cli import main
from vptorch.curation import ordering
from vptorch.training import GradientModule


def words_of(X):
    return [[token[0] for token in sentence] for sentence in X]


@pytest.fixture(scope="module")
def tagger(sample):
    return Tagger().fit(words_of(sample[0][:30]), sample[1][:30])


@pytest.fixture(scope="module")
def pool(sample):
    return list(map(list, dict.fromkeys(map(tuple, words_of(sample[0][30:] + sample[2])))))


@pytest.fixture
def model(tagger):
    tagger.save("model")
    return "model"


def test_the_first_sentences_hold_more_mistakes(tagger, sample):
    X, y = words_of(sample[0][30:]), sample[1][30:]
    wrong = np.array([np.not_equal(*pair).mean() for pair in zip(tagger.predict(X), y, strict=True)])
    order = labelling_order(tagger, X)
    assert sorted(order) == list(range(len(X)))
    assert wrong[order[:20]].mean() > 2 * wrong[order[-20:]].mean()


def test_copies_come_last_and_near_copies_late(tagger, pool):
    best = pool[labelling_order(tagger, pool)[0]]
    near = [[*best, ending] for ending in (".", "the", "in", "and")]
    order = labelling_order(tagger, [best, best, best, *pool])
    assert len({0, 1, 2} & set(order[:-3])) == 1
    order = labelling_order(tagger, [*near, *pool])
    assert len({0, 1, 2, 3} & set(order[:10])) <= 1


def test_case_digits_and_unicode_forms_make_no_new_sentence(tagger, pool):
    order = labelling_order(tagger, [["Zoë", "won", "21"], ["ZOE\u0308", "won", "35"], *pool])
    assert max(order.index(0), order.index(1)) > len(pool) - 10 > min(order.index(0), order.index(1))


def test_easy_tokens_add_to_the_cost(tagger, sample):
    known = [word for sentence in words_of(sample[0][:5]) for word in sentence]
    assert labelling_order(tagger, [[*known, "Zork", "Quux"], ["Blip", "Frob"]]) == [1, 0]


def test_the_scale_of_the_weights_does_not_matter(model, pool):
    scaled = Tagger.load(model)
    order = labelling_order(scaled, pool)
    scaled.model_.averaged *= 1 / 64
    assert labelling_order(scaled, pool) == order


def test_pieces_give_the_same_order(tagger, pool, monkeypatch):
    pool = [[], *pool, []]
    order = labelling_order(tagger, pool)
    monkeypatch.setattr(ordering, "PIECE_TOKENS", 7)
    assert labelling_order(tagger, pool) == order


def test_dicts_vectors_crfs_and_gradient_models(sample):
    assert labelling_order(Tagger(loss="crf").fit(WORDS, TAGS), [WORDS[0], *WORDS])[-1] == 1
    dicts = [[{"word": word, "length": len(word)} for word in sentence] for sentence in WORDS]
    assert labelling_order(Tagger().fit(dicts, TAGS), [dicts[0], *dicts])[-1] == 1
    vectors = [np.ones((len(sentence), 2)) * at for at, sentence in enumerate(WORDS)]
    dense = Tagger().fit(WORDS, TAGS, vectors=vectors)
    assert sorted(labelling_order(dense, WORDS, vectors=vectors)) == [0, 1, 2]
    gradient = GradientModule.load(RELEASED / "3" / "gradient")
    X = [[token[: gradient.problem.schema.input_columns] for token in sentence] for sentence in sample[2][:3]]
    assert labelling_order(gradient, [X[0], *X])[-1] == 1


def test_nothing_to_choose(tagger):
    assert labelling_order(tagger, []) == []
    assert labelling_order(tagger, [[], ["Oslo"]]) == [1, 0]
    assert labelling_order(Tagger().fit(WORDS, [["x"] * len(words) for words in WORDS]), WORDS) == [0, 1, 2]


def test_bad_arguments(tagger):
    with pytest.raises(InputError, match="takes a fitted tagger"):
        labelling_order(WORDS, tagger)
    with pytest.raises(ValueError, match="not fitted"):
        labelling_order(Tagger(), WORDS)
    with pytest.raises(InputError, match="sentence 1, token 0: the model reads 1 input column"):
        labelling_order(tagger, [[], [("Oslo", "NNP")]])


def records():
    return [{"id": at, "tokens": words, "tags": tags} for at, (words, tags) in enumerate(zip(WORDS, TAGS, strict=True))]


FILES = {
    "plain.txt": lines("{word} {tag}"),
    "unended.txt": lines("{word} {tag}").rstrip().replace("\n", "\r\n"),
    "documents.txt": lines("{word} {tag}", before="-DOCSTART- O\n\n"),
    "comments.tsv": lines("{word}\t{tag}", before="# id = {sentence}\n", header="word\ttag\n"),
    "ids.csv": lines("{sentence},{word},{tag}", header="sentence,word,tag\n", gap=""),
    "gaps.csv": lines("{word};{tag}", header="word;tag\n", gap=";\n"),
    "lists.csv": pd.DataFrame(records()).to_csv(index=False),
    "lines.jsonl": "\n\n".join(map(json.dumps, records())),
    "whole.json": json.dumps(records(), indent=1),
    "zipped.txt.gz": gzip.compress(lines("{word} {tag}").encode()),
    "table.parquet": pd.DataFrame(records()).to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_the_command_writes_the_sentences_in_the_format_of_the_file(name, run, model, tagger):
    order = labelling_order(tagger, WORDS)
    assert order != [0, 1, 2]
    output = written(run("prioritize", model, written(FILES[name], name)), "out")
    X, y = vptorch.read_conll(output)
    assert (words_of(X), y) == ([WORDS[at] for at in order], [TAGS[at] for at in order])
    assert [entry["sentence"] for entry in json.loads(run("prioritize", model, name, "--json"))] == order


def test_lines_stay_as_they_are(run, model, tagger, pool):
    blocks = [f"# id = {at}\n" + "".join(f"{word}\n" for word in words) + "\n" for at, words in enumerate(pool)]
    order, content = labelling_order(tagger, pool), "".join(blocks)
    assert run("prioritize", model, "--count", "5", stdin=content) == "".join(blocks[at] for at in order[:5])
    entries = json.loads(run("prioritize", model, written(content), "--json"))
    assert [content.split("\n")[entry["line"] - 2] for entry in entries] == [f"# id = {at}" for at in order]
    assert [entry["tokens"] for entry in entries] == [len(pool[at]) for at in order]
    assert sorted((entry["score"] for entry in entries), reverse=True) == [entry["score"] for entry in entries]


def test_conllu_keeps_comments_ranges_and_empty_nodes(run, model):
    ending_in_node = "# text = Bo\n1\tBo\t_\tX\t_\t_\t0\troot\t_\t_\n1.1\tx\t_\tX\t_\t_\t_\t_\t_\t_\n\n"
    output = run("prioritize", model, written(CONLLU + ending_in_node + CONLLU, "pool.conllu"))
    assert output in (CONLLU + ending_in_node + CONLLU, ending_in_node + CONLLU + CONLLU)


def test_a_sheet_keeps_its_empty_rows_and_crfsuite_its_weights(run, model):
    assert run("prioritize", model, written(FILES["gaps.csv"], "gaps.csv")).count("\n;\n") == 3
    blocks = ["@weight:2\nB-PER\tw=Ana\n\n", "O\tw=sat\nO\tw=down\n\n"]
    Tagger().fit(*vptorch.read_conll(written("".join(blocks), "a.crfsuite"))).save("named")
    assert run("prioritize", "named", "a.crfsuite") in ("".join(blocks), "".join(blocks[::-1]))


def test_the_encoding_stays(model, capsysbinary):
    main(["prioritize", model, written("Bogotá\n\n".encode("latin-1")), "--encoding", "latin-1"])
    assert capsysbinary.readouterr().out == Path("file").read_bytes()


def test_the_command_refuses(run, model):
    assert "standard input holds no tokens" in run("prioritize", model, stdin="\n", fails=True)
    assert "cannot read missing.txt" in run("prioritize", model, "missing.txt", fails=True)
    assert "--count must be" in run("prioritize", model, "--count", "0", fails=True)
    assert "takes a tagger" in run("prioritize", RELEASED / "3" / "ranker", SAMPLE / "test.txt", fails=True)
