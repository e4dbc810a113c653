import gc
import json
import os
import pickle
import random
import subprocess
import sys
import weakref

import pytest
import torch
from oracles import random_corpus, spans_of, write_spans

import vptorch
from vptorch import InputError, Tagger


@pytest.fixture(scope="module")
def tagger(sample):
    return Tagger(vote=True).fit(*sample[:2])


def test_learns_the_sample(tagger, sample):
    assert tagger.score(*sample[:2]) > 0.98
    assert tagger.score(*sample[2:]) > 0.75


def test_seed_decides_the_model(sample):
    first, same, other = (Tagger(seed=seed, epochs=2).fit(*sample[:2]).model_.averaged for seed in (1, 1, 2))
    assert torch.equal(first, same)
    assert not torch.equal(first, other)


def test_sentence_alone_or_in_a_batch(tagger, sample):
    X = [*sample[2], [], [("",)], [("Oslo",)] * 1238]
    together = tagger.predict(X)
    assert together == [tagger.predict([sentence])[0] for sentence in X]
    assert list(map(len, together)) == list(map(len, X))
    assert tagger.predict([[word for (word,) in sentence] for sentence in X]) == together
    assert (tagger.predict([]), tagger.predict([[]], "voted")) == ([], [[]])


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "BIOES", "BILOU", "BMES"])
@pytest.mark.parametrize(("inner", "order"), [("BIOES", 1), ("IOB2", 1), ("BIOES", 2)])
def test_predictions_are_legal_in_the_users_scheme(scheme, inner, order):
    draw = random.Random(0)
    X, noisy = random_corpus(0, 60, ["O", "B-creative-work", "I-creative-work", "B-x", "I-x"], longest=7)
    y = [write_spans(spans_of(row), len(row), scheme) for row in noisy]
    tagger = Tagger(order=order, epochs=2, vote=True, inner_scheme=inner).fit(X, y)
    assert tagger.model_.problem.schema.tagset.scheme == scheme
    unseen = [draw.sample(words, len(words)) for words in X]
    for mode in ("averaged", "voted", "sampled", "last"):
        predicted = tagger.predict(unseen, mode)
        assert predicted == [write_spans(spans_of(row), len(row), scheme) for row in predicted]
        assert any(map(spans_of, predicted))
    assert list(map(tagger.predict_single, unseen)) == tagger.predict(unseen)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (["O", "I-X", "I-X", "O", "B-Y", "B-X", "O", "B-X"], ["O", "B-X", "I-X", "O", "B-Y", "B-X", "O", "B-X"]),
        (["B", "I", "O", "B", "B"], None),
        (["B", "I", "B"], None),
        (["b-per", "i-per", "o"], None),
        (["B_PER", "I_PER", "O"], None),
        (["I-X", "O", "I-Y", "I-Y"], None),
        (["O", "O"], None),
        (["VBD", "IN", "EX", "I", "S"], None),
        (["N|a", "a|N", "|", "+"], None),
    ],
)
def test_gold_is_reachable(tags, expected):
    words = [f"w{place}" for place in range(len(tags))]
    tagger = Tagger(epochs=30).fit([words] * 4, [tags] * 4)
    assert tagger.predict([words]) == [expected or tags]
    assert len(tagger.predict([words[:1]])[0]) == 1


def test_unseen_test_tag_is_a_miss():
    tagger = Tagger().fit([["a", "b"]] * 4, [["B-X", "O"]] * 4)
    assert tagger.score([["a", "b"]], [["B-X", "B-NEW"]]) == pytest.approx(2 / 3)


def test_kbest(tagger, sample):
    X = [*sample[2], [], [("Oslo",)]]
    lists = tagger.predict_kbest(X, 6)
    assert [paths[0][0] for paths in lists] == tagger.predict(X)
    assert list(map(len, lists[-3:])) == [6, 1, 4]
    for paths in lists:
        assert len({tuple(tags) for tags, _ in paths}) == len(paths)
        assert paths == sorted(paths, key=lambda path: -path[1])


def test_min_count_ignores_rare_features():
    tagger = Tagger(["word[0]"], min_count=2).fit([["a", "a", "b", "b", "c"]], [["x", "x", "y", "y", "z"]])
    assert len(tagger.model_.problem.inputs.sparse.vocabulary.keys) == 2


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        ([], [], {}, "corpus is empty"),
        ([[]], [[]], {}, "corpus is empty"),
        ([["a"], ["b", "c"]], [["x"], ["y"]], {}, "sentence 1 has 2 tokens but 1 tags"),
        ([["a"]], [], {}, "X has 1 sentences but y has 0"),
        (["a b"], [["x", "y"]], {}, "sentence 0 must be a list of tokens"),
        ([[("a", "b"), ("c",)]], [["x", "y"]], {}, "sentence 0, token 1"),
        ([["a", None]], [["x", "y"]], {}, "sentence 0, token 1"),
        ([["a"]], [[3]], {}, "sentence 0, token 0: a tag must be"),
        ([["a", "b", "c"]], [["B-X", "I-X", "0"]], {}, "token 2: '0' is not a span tag"),
        ([["a"]], [["x"]], {"features": "sha-pereira"}, "need words and POS tags"),
        ([["a"]], [["x"]], {"features": ["col1[0]"]}, "reads column 1"),
        ([["a"]], [["x"]], {"features": ["word.upper[0]"]}, "unknown transform 'upper'"),
        ([["a"]], [["x"]], {"features": "rich"}, "auto, sha-pereira"),
        ([["a"]], [["x"]], {"epochs": 0}, "epochs must be"),
        ([["a"]], [["x"]], {"order": 3}, "order must be"),
        ([["a"]], [["x"]], {"device": "cuda:99"}, "CUDA device"),
    ],
)
def test_bad_training_input(X, y, options, message):
    with pytest.raises(InputError, match=message):
        Tagger(**options).fit(X, y)


def test_bad_prediction_input(tagger, sample):
    with pytest.raises(ValueError, match="not fitted"):
        Tagger().predict([["a"]])
    with pytest.raises(InputError, match="reads 1 input column"):
        tagger.predict([[("a", "b")]])
    with pytest.raises(InputError, match="this token has named features"):
        tagger.partial_fit([[{"word": "a"}]], [["O"]])
    with pytest.raises(InputError, match="vote=True"):
        Tagger(epochs=1).fit(*sample[:2]).predict([["a"]], "voted")


def test_model_opens_in_another_process(tagger, sample):
    tagger.save("model")
    assert tagger.predict_single(["in", "Oslo"]) == ["O", "B-LOC"]
    assert pickle.loads(pickle.dumps(tagger)).predict(sample[2]) == tagger.predict(sample[2])
    script = (
        "import sys, vptorch; assert 'torch' not in sys.modules;"
        f"print(vptorch.Tagger.load('model').predict({sample[2]}));"
        "assert not {'pytorch_lightning', 'datasets'} & set(sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}, text=True
    )
    assert output.strip() == str(tagger.predict(sample[2]))


@pytest.mark.parametrize("failing_write", [0, 1])
def test_failed_save_keeps_the_older_model(tagger, sample, tmp_path, monkeypatch, failing_write):
    tagger.save("model")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    other = Tagger(epochs=1).fit(*sample[:2])
    for folder in ("model", "new"):
        writes = iter(range(2))

        def full_disk(_, writes=writes):
            if next(writes) == failing_write:
                raise OSError(28, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full_disk)
            with pytest.raises(InputError, match="No space left"):
                other.save(folder)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before
    assert not (tmp_path / "new").exists()
    other.save("model")
    assert len(os.listdir("model")) == 3
    assert Tagger.load("model").predict(sample[2]) == other.predict(sample[2])


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("*.safetensors", lambda content: content[:-9], "cut short or altered"),
        ("*.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "cut short or altered"),
        ("*.json", lambda content: content[:99], "model.json is cut short"),
        ("*.json", lambda content: json.dumps(json.loads(content) | {"version": 99}).encode(), "format version 99"),
        ("*.json", lambda content: json.dumps(json.loads(content) | {"shape": [5, 5]}).encode(), "shape"),
        ("*.json", lambda content: content.replace(b'"tagset"', b'"tags"'), "'tagset' is missing"),
    ],
)
def test_damaged_model(tagger, tmp_path, pattern, damage, message):
    tagger.save("model")
    [path] = tmp_path.glob(f"model/{pattern}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        Tagger.load("model")


def test_other_folders_are_refused(tagger, tmp_path):
    tagger.save("model")
    with pytest.raises(InputError, match="for tagging: open it with Tagger"):
        vptorch.Classifier.load("model")
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(InputError, match="another program"):
        tagger.save(tmp_path)


def test_fit_leaves_no_trace(sample, capfd):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    with torch.autocast("cpu"):
        inside = Tagger(epochs=1).fit(*sample[:2])
    assert torch.equal(inside.model_.averaged, Tagger(epochs=1).fit(*sample[:2]).model_.averaged)
    assert (os.listdir(), tuple(capfd.readouterr()), torch.get_num_threads()) == ([], ("", ""), threads)
    assert torch.equal(state, torch.get_rng_state())


def test_a_dropped_tagger_frees_its_weights_without_a_collection(sample):
    gc.disable()
    try:
        model = weakref.ref(Tagger(epochs=1).fit(*sample[:2]).model_)
        assert model() is None
    finally:
        gc.enable()
