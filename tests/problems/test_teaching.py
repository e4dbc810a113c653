"""A teacher's tags for raw text join the training data, in its scheme, where the teacher is sure."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import SAMPLE, assert_same_state, fitted
from pytorch_lightning.callbacks import ModelCheckpoint

from vptorch import Classifier, InputError, Tagger, read_conll
from vptorch.data.text import UNKNOWN
from vptorch.problems.tagging import teachers, teaching
from vptorch.problems.tagging.teachers import Labelled, Teacher
from vptorch.training import GradientModule, PerceptronDataModule, PerceptronModule

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
KNOWN = {"Zed": 1, "Roe": 2, "Hmm": 2, "Ulm": 3}  # the teacher doubts "Hmm" and "hmm"
WORDS = ["see", "Ada", "Lee", "Bo", "in", "Oslo"]
GOLD = {
    "IOB2": "O B-PER I-PER B-PER O B-LOC",
    "IOB1": "O I-PER I-PER B-PER O I-LOC",
    "BIOES": "O B-PER E-PER S-PER O S-LOC",
    "suffixes": "O PER-B PER-I PER-B O LOC-B",
}
X, Y = [WORDS], [GOLD["IOB2"].split()]


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Any name gives a teacher that looks words up. Returns the words that it has been asked about, call by call."""
    calls = []

    def label(text):
        calls.append(words := text.columns[0].cells())
        doubts = [0.3 if word.lower() == "hmm" else 1.0 for word in words]
        return Labelled(np.array([KNOWN.get(word, 0) for word in words]), np.array(doubts))

    monkeypatch.setenv("VPTORCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(teaching, "teacher_named", lambda name, _: Teacher(LABELS, name, label))
    return calls


def taught(y, raw, **splits):
    data = PerceptronDataModule.from_examples((X, [y.split()]), raw=raw, teacher="any", **splits)
    text = fitted(PerceptronModule(), data, max_epochs=1).data.training_examples(torch.device("cpu"))
    words, tags = text.by_sentence(text.columns[0].cells()), text.by_sentence(text.tags.cells())
    assert text.weights.tolist() == [1] + [0.25] * (len(text) - 1)
    assert (words[0], tags[0]) == (WORDS, y.split())
    return words[1:], [" ".join(row).replace(UNKNOWN, "?") for row in tags[1:]]


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("IOB2", "B-PER I-PER B-PER ? B-LOC ? ? O B-PER"),
        ("IOB1", "I-PER I-PER B-PER ? I-LOC ? ? O I-PER"),
        ("BIOES", "B-PER E-PER S-PER ? S-LOC ? ? O S-PER"),
        ("suffixes", "PER-B PER-I PER-B ? LOC-B ? ? O PER-B"),
    ],
)
def test_tags_come_in_the_datas_scheme_and_doubtful_spans_are_unknown(calls, scheme, expected):
    sentence = ["Zed", "Roe", "Zed", "hmm", "Ulm", "Zed", "Hmm", "and", "Roe"]
    assert taught(GOLD[scheme], [sentence] * 5) == ([sentence] * 5, [expected] * 5)


def test_running_text_is_cut_and_held_out_sentences_are_left_out(calls):
    validation, test = ([["Ulm", "is", "n't", "far", "."]], [["B-LOC", *"OOOO"]]), ([["Go", "!"]], [["O", "O"]])
    raw = ["Zed left. Ulm isn't far. Go!", "See Ulm."]
    expected = [["Zed", "left", "."], ["See", "Ulm", "."]], ["B-PER O O", "O B-LOC O"]
    assert taught(GOLD["IOB2"], raw, validation=validation, test=test) == expected


def test_the_student_learns_what_only_the_teacher_knew(calls):
    Path("raw.txt").write_text("We met Zed Roe in Ulm.\n\nUlm saw Zed.\n" * 9)
    sentence = ["Ulm", "saw", "Zed", "Roe"]
    assert Tagger().fit(X, Y).predict_single(sentence) != ["B-LOC", "O", "B-PER", "I-PER"]
    tagger = Tagger().fit(X, Y, [2.0], raw="raw.txt", teacher="any")
    assert tagger.predict_single(sentence) == ["B-LOC", "O", "B-PER", "I-PER"]
    data = PerceptronDataModule.from_examples((X, Y), raw=Path("raw.txt"), teacher="any")
    assert fitted(GradientModule(), data, max_epochs=20).predict([sentence[:3]]) == [["B-LOC", "O", "B-PER"]]


def test_an_interrupted_teacher_goes_on_where_it_stopped(calls, monkeypatch):
    monkeypatch.setattr(teachers, "PIECE_TOKENS", 2)
    raw = [["a", "Zed"], ["b", "Ulm"], ["c", "stop"]]
    monkeypatch.setitem(KNOWN, "stop", None)
    with pytest.raises(TypeError):
        taught(GOLD["IOB2"], raw)
    monkeypatch.setitem(KNOWN, "stop", 0)
    assert taught(GOLD["IOB2"], raw) == taught(GOLD["IOB2"], raw) == (raw, ["O B-PER", "O B-LOC", "O O"])
    assert calls == [*raw, raw[2]]
    Tagger().fit(X, Y, raw=raw, teacher="another")
    assert calls[4:] == raw


def test_a_taught_run_resumes(calls):
    def run(**options):
        return fitted(
            PerceptronModule(), PerceptronDataModule.from_examples((X, Y), raw=["Zed hmm."], teacher="any"), **options
        )

    run(max_epochs=1, callbacks=[ModelCheckpoint("checkpoints", "first")])
    assert_same_state(run(ckpt_path="checkpoints/first.ckpt", max_epochs=3), run(max_epochs=3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [["O", "B-ORG", "O", "O", "O", "B-LOC"]]}, "has the types LOC, PER, but the training data has LOC, ORG"),
        ({"y": [list("VNNNPN")]}, "has the tags B-LOC, .* but the training data has N, P, V"),
        ({"X": [[(word, "x") for word in WORDS]]}, r"nothing but words.*inputs=\[0\]"),
        ({"teacher": None}, "give both raw and teacher"),
        ({"teacher": Tagger()}, "by its folder or its Hub name"),
        ({"raw": [" "]}, "raw holds no words"),
        ({"raw": [[("a", "b")]]}, "sentences of words alone"),
        ({"raw": "missing.txt"}, "missing.txt"),
    ],
)
def test_refusals(calls, arguments, message):
    with pytest.raises(InputError, match=message):
        Tagger().fit(**{"X": X, "y": Y, "raw": ["Zed left."], "teacher": "any"} | arguments)
    assert not calls


def test_a_teacher_of_ours_from_the_command_line(run, sample):
    Tagger().fit(*sample[:2]).save("teacher")
    command = "fit", "--data.train", SAMPLE / "validation.txt", "--data.raw", SAMPLE / "news.txt", "--output", "model"
    assert "vptorch calibrate teacher" in run(*command, "--data.teacher", "teacher", fails=True)
    Classifier().fit([[0], [1]], [0, 1]).save("classifier")
    assert "reads words alone" in run(*command, "--data.teacher", "classifier", fails=True)
    assert "cannot load the token classifier" in run(*command, "--data.teacher", "nobody/nothing", fails=True)
    run("calibrate", "teacher", SAMPLE / "test.txt")
    gold = len(read_conll(SAMPLE / "validation.txt")[0])
    corpus = next(line for line in run(*command, "--data.teacher", "teacher").splitlines() if "corpus" in line)
    assert int(corpus.split()[1]) > gold
    assert "F1" in run("test", "model", "--data.test", SAMPLE / "test.txt")


def test_plain_tags_are_those_that_the_teacher_predicts():
    sentences, tags = [["the", "cat", "sat"], ["oh", "dogs", "ran"]] * 20, [list("DNV"), list("INV")] * 20
    Tagger(loss="crf").fit(sentences, tags).save("teacher")
    data = PerceptronDataModule.from_examples((sentences[:1], tags[:1]), raw=sentences[:2], teacher="teacher")
    text = fitted(PerceptronModule(), data, max_epochs=1).data.training_examples(torch.device("cpu"))
    assert text.tags.cells() == [*"DNVDNV", UNKNOWN, *"NV"]  # the data has no I


def test_a_token_classifier_labels_each_words_first_piece(tiny_bert):
    shutil.copytree(tiny_bert, "classifier")
    model = transformers.AutoModelForTokenClassification.from_pretrained(tiny_bert, id2label=dict(enumerate(LABELS)))
    model.eval().save_pretrained("classifier")
    sentences, expected = [["the", "Zed", "Ulm"], ["a"]], []
    for words in sentences:
        encoded = transformers.AutoTokenizer.from_pretrained(tiny_bert)(
            words, is_split_into_words=True, return_tensors="pt"
        )
        firsts = [encoded.word_ids().index(word) for word in range(len(words))]
        expected.append(model(**encoded).logits[0, firsts].softmax(1).detach())
    teacher, (certainty, tags) = teachers.teacher_named("classifier", torch.device("cpu")), torch.cat(expected).max(1)
    found = teachers.labelled_by(teacher, teaching.text_of(sentences))
    assert (teacher.labels, found.tags.tolist()) == (LABELS, tags.tolist())
    assert found.certainty == pytest.approx(certainty.numpy(), abs=1e-5)
