"""A setting or template that would have no effect is refused, and so is a saved one that makes no sense."""

import pytest

from vptorch import InputError, Tagger
from vptorch.metrics import SpanF1
from vptorch.tasks.gradient import GradientSettings

X, Y = [["Ada", "sings"], ["hear", "Bo"]], [["B-PER", "O"], ["O", "B-PER"]]


@pytest.mark.parametrize("template", ["Usual[0]", "Bias", "Bias word[0]", "U00:word[0]", "U1:%x[0,0] word[1]"])
def test_templates_that_would_be_idle_text(template):
    with pytest.raises(InputError, match=r"features\[1\]: template .* write it in lower case"):
        Tagger(["word[0]", template]).fit(X, Y)
    with pytest.raises(InputError, match="write it in lower case"):
        GradientSettings(features=[template]).check_effective()


def test_crfpp_lines_without_a_macro_are_templates():
    assert Tagger(["Uword:%x[0,0]", "U99", "U98:bias", "B", "B1:"]).fit(X, Y).predict(X) == Y


def test_transforms_and_patience_that_nothing_reads():
    with pytest.raises(InputError, match="the transform 'city' has no effect"):
        Tagger(transforms={"city": ["Oslo"]}).fit(X, Y)
    tagger = Tagger(["word.city[0]"], transforms={"city": ["Oslo"]}).fit(X, Y).partial_fit(X, Y)
    with pytest.raises(InputError, match="not trained with this transform 'city'"):
        tagger.set_params(transforms={"city": ["Lima"]}).partial_fit(X, Y)
    with pytest.raises(InputError, match="patience=9 has no effect"):
        Tagger().fit(X, Y, patience=9)
    with pytest.raises(InputError, match="strict has no effect"):
        SpanF1(["NN", "VB"], strict=True)
