"""Word vectors: their files, their pieces and clusters against naive versions, and what a tagger gains by them."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_state, fitted, python, saved_encoder
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning.callbacks import ModelCheckpoint

from vptorch import EntityRecognizer, InputError, Tagger
from vptorch.data.formats import vector_files
from vptorch.data.formats.vector_files import read_vectors
from vptorch.features.centres import Centres
from vptorch.features.clustering import clustered
from vptorch.features.pieces import Pieces
from vptorch.features.views import Views
from vptorch.features.word_vectors import VECTOR_TRANSFORMS
from vptorch.nn.word_vectors import word_vectors_from
from vptorch.training import GradientModule, PerceptronModule, TaggingDataModule

RANDOM = np.random.default_rng(0)
WORDS = list(dict.fromkeys("".join(RANDOM.choice(list("abcdefghij"), 7)).title() for _ in range(600)))
KINDS = np.arange(len(WORDS)) % 3
VECTORS = (np.eye(16)[KINDS] + RANDOM.normal(0, 0.1, (len(WORDS), 16))).round(3)
LINES = [" ".join([word, *map(str, vector)]) for word, vector in zip(WORDS, VECTORS, strict=True)]
# Only its vector tells a word's type, and the test words are new.
SENTENCES, TAGS = [["see", word] for word in WORDS], [["O", f"B-{'XYZ'[kind]}"] for kind in KINDS]
TRAIN, TEST = (SENTENCES[:400], TAGS[:400]), (SENTENCES[400:], TAGS[400:])
STRINGS = st.text("abé😀-", min_size=1, max_size=3)


@pytest.fixture
def file():
    Path("vectors.txt").write_text("\n".join(LINES) + "\n")
    return "vectors.txt"


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES),
        f"{len(LINES)} 16\n" + " \n".join(LINES) + " \n",
        "\ufeff" + "\r\n\r\n".join(LINES).replace(" ", "\t"),
        "\n".join([*LINES, LINES[0].replace("0", "1")]).replace(" ", "  "),
    ],
    ids=["GloVe", "word2vec", "from Windows", "with a word twice"],
)
@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_files_as_they_are_saved(content, packed):
    Path("vectors").write_bytes(packed(content.encode()))
    words, vectors = read_vectors("vectors")
    assert words == WORDS
    assert np.array_equal(vectors, VECTORS.astype(np.float32))


def test_odd_words_and_the_limit(monkeypatch):
    Path("odd").write_text("2 1 2\n. . . 3 4\na\u00a0b 5 6\ne\u0301 7 8\nbroken\n", "utf-8")
    monkeypatch.setattr(vector_files, "MOST_WORDS", 4)
    assert read_vectors("odd")[0] == ["2", ". . .", "a\u00a0b", "é"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no word vectors"),
        ("5 3\n", "holds no word vectors"),
        ("a 1 2 3\nb 1 2\n", "line 2: 2 numbers after 'b', but the vectors have 3"),
        ("a 1 2\n\nb 0.5 1 2\n", "line 3: 3 numbers after 'b', but the vectors have 2"),
        ("a 1 2\nb 3 1 2\n", "line 2: 3 numbers after 'b'"),
        ("a 1 2\nb 1,5 2\n", "line 2: expected a word and then its numbers.*1,5"),
        ("a,1,2\nb,3,4\n", "line 1: expected a word and then its numbers, with spaces or tabs"),
        ("My word vectors\na 1 2\n", "line 1: expected a word"),
        ("0.1 0.2 0.3\n0.4 0.5 0.6\n", "has numbers, but no words"),
        ("a 1 2\nb nan 2\n", "line 2: the vector of 'b' holds NaN"),
        ("a 1 2\nb 1e99 2\n", "line 2: .* infinity"),
        ("3 2\na 1 2\nb 3 4\n", "has 2 vectors, but its header says 3"),
        ("1 5000\na 1\n", "past the limit of 4,096"),
        ("a 1 2\nb 1 2\n", "the same vector"),
    ],
)
def test_malformed_files(content, message):
    Path("bad.txt").write_text(content)
    with pytest.raises(InputError, match=f"bad.txt.*{message}"):
        Tagger(word_vectors="bad.txt").fit(*TRAIN)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"word_vectors": "missing.vec"}, "cannot read missing.vec"),
        ({"word_vectors": "news.bin.gz"}, "binary word vectors"),
        ({"word_vectors": "nobody/nothing"}, "cannot load the encoder 'nobody/nothing'"),
        ({"word_vectors": {"a": [1.0]}}, "must name an encoder, a folder or a file"),
        ({"word_vectors": "vectors.txt", "transforms": {"whole": len}}, "give yours another name"),
        ({"features": ["word.cluster32[0]"]}, "unknown transform 'cluster32'"),
    ],
)
def test_wrong_settings(options, message):
    with pytest.raises(InputError, match=message):
        Tagger(**options).fit(*TRAIN)


def test_feature_dicts_have_no_words(file):
    with pytest.raises(InputError, match="word_vectors need words"):
        Tagger(word_vectors=file).fit([[{"a": 1}, {"b": 1}]], [["x", "y"]])


def naive_pieces(word, openers, continuers):
    found, start = [], 0
    while start < len(word):
        matches = [piece for piece in openers + continuers if word.startswith(piece, start)]
        piece = max(matches, key=len, default="?")
        within = start and word[start - 1 : start + 1].isalnum()
        if piece in continuers and (within or piece not in openers):
            found.append(len(openers) + continuers.index(piece))
        elif matches:
            found.append(openers.index(piece))
        start += len(piece)
    return found


@given(
    st.lists(STRINGS, unique=True, min_size=1), st.lists(STRINGS, unique=True), st.lists(st.text("abé😀-", max_size=9))
)
def test_words_are_cut_into_their_longest_pieces(openers, continuers, words):
    one_hot = np.eye(len(openers) + len(continuers), dtype=np.int8)
    for word, sums, count, last in zip(words, *Pieces(openers, continuers).sums(words, one_hot), strict=True):
        expected = naive_pieces(word, openers, continuers)
        assert sums.tolist() == np.bincount(expected, minlength=len(one_hot)).tolist()
        assert (count, last) == (len(expected), expected[-1] if expected else 0)


@pytest.mark.parametrize(("count", "centres", "size"), [(0, 3, 4), (1, 1, 1), (33, 64, 2), (901, 700, 50)])
def test_the_nearest_centre_is_the_first_with_the_largest_product(count, centres, size):
    vectors, centres = (RANDOM.integers(-3, 4, (rows, size)).astype(np.float32) for rows in (count, centres))
    assert Centres(centres).nearest(vectors).tolist() == (vectors @ centres.T).argmax(1).tolist()


def test_a_word_has_the_same_values_alone_and_among_many():
    vectors = clustered(WORDS[:500], ["s", "ab", "c"], VECTORS[:503], np.arange(503))
    words = ["", "?", "x" * 10_000, "ß" * 64, *WORDS[400:], *(word.upper() + "S" for word in WORDS[:9]), WORDS[0] + "s"]
    views = Views(words, vectors.transforms)
    for name in VECTOR_TRANSFORMS:
        alone = list(map(vectors.transforms[name], words))
        assert views.values((name,)) == alone
        assert np.array_equal(views.hashed((name,)), Views(alone).hashed(()))
    of = vectors.transforms
    assert [of["pieces"](word) for word in ("?", WORDS[0], WORDS[0].upper(), WORDS[0] + "sab")] == list("0113")
    assert of["cluster32"]("?") == "<none>"
    assert of["cluster2048"](WORDS[0].upper()) == of["cluster2048"](WORDS[0]) != of["cluster2048"](WORDS[1])


def test_a_tagger_knows_new_words_by_their_vectors_and_needs_no_file_later(file):
    tagger = Tagger(word_vectors=Path(file)).fit(*TRAIN)
    assert Tagger().fit(*TRAIN).score(*TEST) < 0.5
    assert tagger.score(*TEST) > 0.97
    tagger.save("model")
    Path(file).unlink()
    loaded, expected = Tagger.load("model"), tagger.predict(TEST[0] * 9)
    assert loaded.predict(TEST[0] * 9) == pickle.loads(pickle.dumps(loaded)).predict(TEST[0] * 9) == expected
    assert list(map(loaded.predict_single, TEST[0])) == expected[: len(TEST[0])]
    assert any("word.cluster" in name or "word.signs" in name for name, _ in loaded.explain(TEST[0][0], 1)["reasons"])
    assert loaded.partial_fit(TRAIN[0][:9], TRAIN[1][:9]).score(*TEST) > 0.97


def test_own_templates_replace_the_usual_ones_and_a_changed_file_is_read_again(file):
    tagger = Tagger(["bias", "word.signs1[0]"], word_vectors=file)
    assert tagger.fit(*TRAIN).score(*TEST) > 0.97
    assert len(tagger.model_.problem.inputs.sparse.templates) == 2
    Path(file).write_text("\n".join(LINES[:400]))
    assert tagger.fit(*TRAIN).score(*TEST) < 0.5


@pytest.mark.parametrize("nested", [False, True])
def test_entities(file, nested):
    texts, entities = [f"see {word}" for word in WORDS], [[(4, 11, "XYZ"[kind])] for kind in KINDS]
    EntityRecognizer(word_vectors=file, nested=nested).fit(texts[:400], entities[:400]).save("model")
    assert EntityRecognizer.load("model").score(texts[400:], entities[400:]) > 0.97


def test_the_gradient_learner(file):
    fitted(GradientModule(word_vectors=file), TaggingDataModule.from_examples(TRAIN), max_epochs=5).save("model")
    assert np.mean([a == b for a, b in zip(GradientModule.load("model").predict(TEST[0]), TEST[1], strict=True)]) > 0.97


def test_a_checkpoint_resumes_without_the_file(file):
    def run(**options):
        return fitted(PerceptronModule(word_vectors=file), TaggingDataModule.from_examples(TRAIN), **options)

    whole = run(max_epochs=2)
    run(max_epochs=1, callbacks=[ModelCheckpoint("checkpoints", "first")])
    Path(file).unlink()
    assert_same_state(run(ckpt_path="checkpoints/first.ckpt", max_epochs=2), whole)


def test_a_model_from_an_encoder_tags_without_it(tiny_bert, run):
    shutil.copytree(tiny_bert, "encoder")
    vectors = word_vectors_from("encoder")
    assert ("the" in vectors.openers, "Q" in vectors.continuers, "[CLS]" in vectors.openers) == (True, True, False)
    run("fit", "--data.dataset", "sample", "--model.word_vectors", "encoder", "--output", "model")
    shutil.rmtree("encoder")
    script = (
        "import json, sys, vptorch; tags = vptorch.Tagger.load('model').predict([['Marta', 'Olsen', 'sang']]);"
        "print(json.dumps([tags, 'transformers' in sys.modules or 'tokenizers' in sys.modules]))"
    )
    assert json.loads(python("-c", script)) == [[["B-PER", "I-PER", "O"]], False]


@pytest.mark.parametrize("kind", ["ByteLevel", "Metaspace"])
def test_pieces_lose_their_tokenizers_marks(kind):
    import tokenizers

    tokenizer = saved_encoder("encoder", getattr(tokenizers.pre_tokenizers, kind)())
    tokenizer.decoder = getattr(tokenizers.decoders, kind)()
    tokenizer.save("encoder/tokenizer.json")
    vectors = word_vectors_from("encoder")
    assert "cat" in vectors.openers
    assert "at" in vectors.continuers
