"""Canonically equivalent text gets the same tags."""

import json
from pathlib import Path
from unicodedata import normalize

import pytest
import torch
from helpers import RELEASED, data, fitted

from vptorch import Tagger
from vptorch.data.sentences import text_of
from vptorch.training import GradientModule, PerceptronModule

X = [["Ζωή", "μένει", "Αθήνα"], ["José", "vê", "서울"], ["vê", "Ζωή", "Αθήνα", "μένει"]] * 3
Y = [["B-PER", "O", "B-LOC"], ["B-PER", "O", "B-LOC"], ["O", "B-PER", "B-LOC", "O"]] * 3


def in_form(form, value):
    return json.loads(normalize(form, json.dumps(value, ensure_ascii=False)))


NFD = in_form("NFD", X)
TOKENS = {
    "words": lambda word: word,
    "columns": lambda word: ("w", word),
    "dicts": lambda word: {"word": word, word: 2, "near": [word]},
}


@pytest.mark.parametrize(
    ("tokens", "options"),
    [
        ("words", {}),
        ("words", {"features": ["auto", "mentions", "tag[-1] word[0]"]}),
        ("words", {"table_size": 999}),
        ("words", {"min_count": 4}),
        ("words", {"features": ["word.size[0]"], "transforms": {"size": len}}),
        ("columns", {}),
        ("dicts", {}),
    ],
)
def test_either_form_trains_and_predicts_alike(tokens, options):
    forms = [[list(map(TOKENS[tokens], row)) for row in rows] for rows in (X, NFD)]
    mixed = forms[0][:4] + forms[1][4:]
    composed, decomposed = (Tagger(**options).fit(rows, Y) for rows in (forms[0], mixed))
    assert torch.equal(composed.model_.averaged, decomposed.model_.averaged)
    decomposed.save("model")
    loaded = Tagger.load("model", transforms=options.get("transforms"))
    assert loaded.predict_kbest(forms[1], 2) == composed.predict_kbest(forms[0], 2)
    assert list(map(loaded.predict_single, forms[1])) == list(map(composed.predict_single, forms[0]))
    assert loaded.partial_fit(forms[1], Y).predict_kbest(forms[1], 2) == loaded.predict_kbest(forms[0], 2)


@pytest.mark.parametrize("listed", ["NFC", "NFD"])
def test_word_lists_match_either_form(listed):
    cities = in_form(listed, ["αθήνα", "서울", "bogotá"])
    tagger = Tagger(["word.lower.city[0]"], transforms={"city": cities}).fit(
        [["Αθήνα"], ["vê"]] * 4, [["a"], ["b"]] * 4
    )
    for form in ("NFC", "NFD"):
        assert tagger.predict(in_form(form, [["Bogotá"], ["José"]])) == [["a"], ["b"]]


def test_tags_in_another_form_are_the_models_own():
    y = [[tag.replace("PER", "PERSÓNA") for tag in row] for row in Y]
    tagger = Tagger().fit(X, y).partial_fit(NFD, in_form("NFD", y))
    assert tagger.classes_ == ["B-LOC", "B-PERSÓNA", "O"]
    assert tagger.predict(NFD, forced=in_form("NFD", y)) == y


def written(name, rows):
    lines = ("".join(f"{word} {tag}\n" for word, tag in zip(*row, strict=True)) for row in zip(rows, Y, strict=True))
    Path(name).write_text("\n".join(lines), encoding="utf-8")
    return name


def test_streamed_files_and_the_users_spelling(run):
    fitted(PerceptronModule(min_count=2), data(train=written("nfd", NFD), stream=True), max_epochs=9).save("model")
    for rows in (X, NFD):
        tagged = [line.split() for line in run("predict", "model", written("test", rows)).splitlines() if line]
        assert tagged == [[*pair, pair[1]] for row in zip(rows, Y, strict=True) for pair in zip(*row, strict=True)]


@pytest.mark.parametrize("encoder", ["sparse", "bilstm", "transformer"])
def test_gradient_encoders_read_either_form_alike(encoder, byte_level_encoder):
    options = {"pretrained": byte_level_encoder} if encoder == "transformer" else {}
    fitted(GradientModule(encoder, **options), data(train=written("nfd", NFD)), max_epochs=1).save("model")
    network = GradientModule.load("model").network
    composed, decomposed = (network.encode(text_of(rows)) for rows in (X, NFD))
    torch.testing.assert_close(vars(decomposed.inputs), vars(composed.inputs), rtol=0, atol=0)
    if encoder == "sparse":
        assert composed.inputs.ids[:, 1].all()  # every word is known


@pytest.mark.parametrize("version", [1, 2])
def test_released_models_still_tell_the_forms_apart(version):
    for name, load in (
        ("spans", lambda x: Tagger.load(x).model_),
        ("gradient", lambda x: GradientModule.load(x).model()),
    ):
        task = load(RELEASED / str(version) / name).problem
        composed, decomposed = (task.encode(text_of(in_form(form, [["Αθήνα"]]))).inputs.ids for form in ("NFC", "NFD"))
        assert decomposed.count_nonzero() < composed.count_nonzero()
    Tagger.load(RELEASED / str(version) / "parts").partial_fit(X, Y).save("further")
    assert not Tagger.load("further").model_.problem.inputs.normalized
