"""Models and checkpoints of every format version open, and predict as they did when they were saved.

Run as a script with tests/ on the path, this writes the current version's folder. A released folder never changes.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import POINTS, RELEASED, fitted
from own_structures import CASES

import vptorch
from vptorch.data.sentences import text_of
from vptorch.storage.folder import VERSION
from vptorch.training import GradientModule, PerceptronModule, TaggingDataModule

X = [["Ada", "Lee", "sang", "in", "Αθήνα"], ["hear", "B-52", "in", "東京"]]
Y = [["B-PER", "I-PER", "O", "O", "B-LOC"], ["O", "B-PER", "O", "B-LOC"]]
TAGS = [["N|a", "N|b", "V", "P", "N|a"], ["V", "N|b", "P", "N|b"]]
DICTS = [[{"word": word, "length": -len(word)} for word in row] for row in X]

TEXTS = ["Ada Lee's song, at the Bank of Αθήνα.", "東京大学で。Dr. Bo left Bank St. at 9.30!"] * 2
ENTITIES = [[(0, 7, "PER"), (23, 36, "ORG"), (31, 36, "LOC")], [(0, 4, "ORG"), (0, 2, "LOC"), (10, 12, "PER")]] * 2
RAW_TEXT = "Dr. Ada Lee didn't see the Bank of Αθήνα.\r\n東京大学で。Bo's 😀 left Bank St. at 9.30!"

NUMBERED = "sentence_id,word,case,tag\n1,Ada,up,1\n1,Lee,up,2\n1,sang,low,0\n2,hear,low,0\n2,Zoé,up,1\n"


def data():
    return TaggingDataModule.from_examples(text_of(X, Y))


def with_word_vectors():
    os.chdir(tempfile.mkdtemp())
    lines = [f"{word} {at % 3} {at % 4} {len(word)}\n" for at, word in enumerate([*X[0], *X[1], "s", "-"])]
    Path("vectors.txt").write_text("".join(lines), "utf-8")
    return vptorch.Tagger(word_vectors="vectors.txt").fit(X, Y)


def outputs(folder):
    def scored(tagger, sentences):
        return [[round(score, 2) for _, score in paths] for paths in tagger.predict_kbest(sentences, 2)]

    spans, parts, dicts = (vptorch.Tagger.load(folder / name) for name in ("spans", "parts", "dicts"))
    resumed = fitted(PerceptronModule(), data(), folder / "perceptron.ckpt", max_epochs=3)
    found = {
        "spans": [spans.predict(X, "voted"), spans.predict(X, "last"), scored(spans, X)],
        "parts": [parts.predict(X), scored(parts, X)],
        "dicts": scored(dicts, DICTS),
        "kernel": vptorch.Classifier.load(folder / "kernel").vote_shares(POINTS).round(3).tolist(),
        "ranker": vptorch.Ranker.load(folder / "ranker").predict(POINTS).round(3).tolist(),
        "gradient": GradientModule.load(folder / "gradient").predict(X),
        "checkpoint": [resumed.learner.examples, resumed.model().predict(text_of(X))],
    }
    if (folder / "layout").exists():  # from format 3 on
        Path("reordered.csv").write_text("case,word,sentence_id\nlow,hear,1\nup,Zoe\u0301,1\nup,Lee,1\n", "utf-8")
        command = [sys.executable, "-m", "vptorch", "predict", folder / "layout", "reordered.csv", "--margins"]
        named = vptorch.Classifier.load(folder / "named")
        found["layout"] = subprocess.check_output(command, encoding="utf-8")
        for name, (kind, examples) in CASES.items():
            own = vptorch.StructuredPerceptron.load(folder / name.replace(" ", "-"), kind)
            found[name] = [own.predict(examples(6, 1)[0], mode) for mode in ("averaged", "voted")]
        found["gradient dicts"] = scored(GradientModule.load(folder / "gradient-dicts"), DICTS)
        crf, strict = vptorch.Tagger.load(folder / "crf"), vptorch.Tagger.load(folder / "calibrated")
        found["crf"] = [[round(max(token.values()), 3) for token in row] for row in crf.predict_marginals(X)]
        found["calibrated"] = [str(strict.calibration_), strict.predict(X)]
        for name in ("nested", "flat"):
            [entities] = vptorch.EntityRecognizer.load(folder / name).predict([RAW_TEXT])
            found[name] = [[*entity[:3], round(entity.confidence, 3)] for entity in entities]
        found["small"] = scored(vptorch.Tagger.load(folder / "small"), X)
        with_vectors = vptorch.Tagger.load(folder / "word-vectors")
        found["word vectors"] = scored(with_vectors, [["LEE", "Adas", "in-Lee", "?", "Hear"], *X])
        found["named"] = [named.feature_names_in_.tolist(), named.epochs]
    return found


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_released_files_open(version):
    folder = RELEASED / str(version)
    assert outputs(folder) == json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("kind", [PerceptronModule, GradientModule])
def test_checkpoints_resume_with_the_templates_that_their_preset_had(version, kind):
    path = RELEASED / str(version) / f"auto-{kind.__name__}.ckpt"
    before, resumed = kind.load_from_checkpoint(path), fitted(kind(), data(), path, max_epochs=20)
    assert resumed.model().predict(text_of(X)) == Y
    assert (
        resumed.model().problem.encode(text_of(X)).inputs.ids.tolist()
        == before.model().problem.encode(text_of(X)).inputs.ids.tolist()
    )
    with pytest.raises(vptorch.InputError, match="other data"):
        fitted(kind(), TaggingDataModule.from_examples(text_of(X[::-1], Y[::-1])), path, max_epochs=20)


if __name__ == "__main__":
    folder = RELEASED / str(VERSION)
    folder.mkdir(parents=True)
    vptorch.Tagger(["auto", "word.city[0]", "word[1]@-1"], 2, vote=True, transforms={"city": ["東京"]}).fit(X, Y).save(
        folder / "spans"
    )
    vptorch.Tagger(["ratnaparkhi", "B1:%x[0,0]"]).fit(X, TAGS).save(folder / "parts")
    vptorch.Tagger().fit(DICTS, Y).save(folder / "dicts")
    vptorch.Classifier("rbf", vote=True).fit(POINTS, list("abcabc")).save(folder / "kernel")
    vptorch.Ranker().fit(POINTS, [0, 1, 2, 0, 1, 0], [0, 0, 0, 1, 1, 1]).save(folder / "ranker")
    fitted(GradientModule(features=["word[0]"]), data(), max_epochs=5).save(folder / "gradient")
    fitted(PerceptronModule(["word[0]"], vote=True), data(), max_epochs=2).trainer.save_checkpoint(
        folder / "perceptron.ckpt"
    )
    for kind in (PerceptronModule, GradientModule):
        fitted(kind(), data(), max_epochs=1).trainer.save_checkpoint(folder / f"auto-{kind.__name__}.ckpt")
    dicts = TaggingDataModule.from_examples((DICTS, Y))
    fitted(GradientModule(), dicts, max_epochs=5).save(folder / "gradient-dicts")
    for name, (kind, examples) in CASES.items():
        size = 50 if name == "batched pointers" else None
        own = vptorch.StructuredPerceptron(kind(), epochs=1, vote=True, table_size=size).fit(*examples(6))
        own.save(folder / name.replace(" ", "-"))
    vptorch.Tagger(loss="crf").fit(X, Y).save(folder / "crf")
    for name in ("nested", "flat"):
        recognizer = vptorch.EntityRecognizer(["auto", "mentions"], nested=name == "nested", phrases={"a": ["ada lee"]})
        recognizer.fit(TEXTS, ENTITIES).save(folder / name)
    vptorch.Tagger().fit(X, Y).save(folder / "small", max_bytes=4000)
    with_word_vectors().save(folder / "word-vectors")
    doubtful = [["O", "B-LOC", "O", "B-PER"]] * 9
    strict = (
        vptorch.Tagger().fit(X, Y).calibrate(X[:1] * 9 + [["x", "Bo", "to", "B-52"]] * 9, Y[:1] * 9 + doubtful, 0.8)
    )
    strict.save(folder / "calibrated")
    os.chdir(tempfile.mkdtemp())
    Path("numbered.csv").write_text(NUMBERED, "utf-8")
    numbered = TaggingDataModule("numbered.csv", tag_names=["O", "PER-B", "PER-I"])
    fitted(PerceptronModule(), numbered, max_epochs=5).save(folder / "layout")
    vptorch.Classifier(epochs=3).fit(pd.DataFrame(POINTS, columns=["b", "a"]), list("abcabc")).save(folder / "named")
    (folder / "expected.json").write_text(json.dumps(outputs(folder)) + "\n")
