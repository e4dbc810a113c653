import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vptorch.data.sentences import text_of
from vptorch.features import keys
from vptorch.features.featurizer import Featurizer
from vptorch.features.presets import templates_for
from vptorch.features.transforms import transform_named

words = st.text("aA1-é字", max_size=3)


def feature_strings(sentences, templates):
    def value(sentence, place, view):
        if not 0 <= place < len(sentence):
            return None
        text = sentence[place][view.column]
        for name in view.transforms:
            text = transform_named(name)(text)
        return text

    return [
        (template, *(value(sentence, place + offset, view) for view, offset in template.atoms))
        for sentence in sentences
        for place in range(len(sentence))
        for template in templates
    ]


@given(st.lists(st.lists(st.tuples(words, words, words), max_size=25), min_size=1, max_size=8).filter(any))
def test_ids_match_feature_strings_one_to_one(sentences):
    templates = templates_for(["auto", "ratnaparkhi", "col2[-7] word[5]"], 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keys, "CHUNK_ATOMS", 1)
        ids = Featurizer(templates, {})(text_of(sentences), grow=True).ids.flatten().tolist()
    numbers = dict(zip(feature_strings(sentences, templates), ids, strict=True))
    assert [numbers[name] for name in feature_strings(sentences, templates)] == ids
    assert sorted(numbers.values()) == list(range(1, len(numbers) + 1))


@given(st.lists(st.tuples(words, words), min_size=1, max_size=9))
def test_sentence_kernel_equals_definition(sentence):
    featurize = Featurizer(templates_for(["auto", "U1:%x[-7,1]/%x[5,0]"], 2), {})
    expected = featurize(text_of([sentence]), grow=True).ids.tolist()
    hashes = np.frombuffer(b"".join(map(featurize.keys.of_token, sentence)), np.int64).reshape(len(sentence), -1)
    assert featurize.of_sentence(hashes).tolist() == expected


def test_unknown_features_are_row_zero():
    featurize = Featurizer(templates_for(["bias", "word[0]"], 1), {})
    featurize(text_of([["a"]]), grow=True)
    assert featurize(text_of([["b", "a"]])).ids.tolist() == [[1, 0], [1, 2]]


def test_sha_pereira_is_a_bias_and_19_predicates():
    sizes = [len(template.atoms) for template in templates_for("sha-pereira", 2)]
    assert [sizes.count(size) for size in range(4)] == [1, 10, 6, 3]


@pytest.mark.parametrize(
    ("word", "shape"),
    [("McDonald's", "AaAa'a"), ("Αθήνα", "Aa"), ("3,500", "0,0"), ("٢٠٢٤", "0"), ("食べる", "<CJK><HIRA>"), ("", "")],
)
def test_shapes_in_any_script(word, shape):
    assert transform_named("shape")(word) == shape
