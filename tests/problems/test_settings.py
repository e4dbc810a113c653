"""A setting or template that would have no effect is refused, and so is a saved one that makes no sense."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import POINTS, RELEASED, fitted
from sklearn.model_selection import GridSearchCV

from vptorch import Classifier, InputError, Tagger
from vptorch.problems.tagging.settings import GradientSettings
from vptorch.training import GradientModule, PerceptronModule, TaggingDataModule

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


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (PerceptronModule, {"kernel": "rbf"}, "kernel='rbf' has no effect in tagging"),
        (PerceptronModule, {"fit_intercept": False}, "fit_intercept=False has no effect in tagging"),
        (PerceptronModule, {"update": "classic"}, "it is for ranking"),
        (PerceptronModule, {"rule": "classic", "damping": 3}, "damping=3 has no effect under the classic rule"),
        (PerceptronModule, {"encoder_layers": [1]}, "no effect without an encoder"),
        (GradientModule, {"encoder": "bilstm", "features": ["word[0]"]}, "no effect with the bilstm encoder"),
        (GradientModule, {"layers": [1]}, "no effect with the sparse encoder"),
        (GradientModule, {"margin": 2}, "margin=2 has no effect with the crf head"),
        (GradientModule, {"learning_rate": 0}, "learning_rate must be above 0"),
        (GradientModule, {"scheme": "BIO"}, "scheme must be one of"),
    ],
)
def test_tagging_settings_without_effect(module, options, message):
    with pytest.raises(InputError, match=message):
        fitted(module(**options), max_epochs=1)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"kernel": "rbf", "dropout": 0.1}, "dropout"),
        ({"kernel": "poly", "damping": 3}, "damping"),
        ({"kernel": "poly", "batch_size": 4}, "batch_size"),
    ],
)
def test_classifier_settings_without_effect(options, name):
    with pytest.raises(InputError, match=f"{name}=.* has no effect"):
        Classifier(**options).fit(POINTS, list("abcabc"))


def test_a_search_may_mix_kernels_with_their_settings():
    grid = {"kernel": ["linear", "poly", "rbf"], "degree": [2], "gamma": [0.5]}
    search = GridSearchCV(Classifier(epochs=1), grid, cv=2, error_score="raise").fit(POINTS, list("abcabc"))
    assert len(search.cv_results_["params"]) == 3


@pytest.mark.parametrize("task", ["classification", "ranking"])
def test_tagging_settings_in_other_tasks(task):
    for options in ({"order": 2}, {"features": ["word[0]"]}, {"min_count": 2}, {"transforms": {"size": len}}):
        with pytest.raises(InputError, match=f"has no effect in {task}; it is for tagging"):
            fitted(
                PerceptronModule(**options), TaggingDataModule.from_examples((POINTS, [0, 1] * 3, [0] * 6), task=task)
            )


def edited(name, path, value):
    """A copy of a released model, which has no checksum, with another value in its model.json."""
    manifest = Path(shutil.copytree(RELEASED / "2" / name, "model"), "model.json")
    holder = content = json.loads(manifest.read_bytes())
    *keys, last = path.split(".")
    for key in keys:
        holder = holder[key]
    holder[last] = value(holder[last]) if callable(value) else value
    manifest.write_text(json.dumps(content))
    return "model"


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("settings.kernel", "rbf"),
        ("settings.encoder_layers", [1]),
        ("facts.inputs.templates", lambda templates: [*templates, "Usual[0]"]),
    ],
)
def test_saved_models_with_idle_settings_open_and_train_on(path, value):
    tagger = Tagger.load(edited("parts", path, value))
    assert tagger.predict_kbest(X, 2) == Tagger.load(RELEASED / "2" / "parts").predict_kbest(X, 2)
    assert tagger.set_params(encoder_layers=None).partial_fit(X, Y).predict(X) == Y


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("spans", "facts.schema.tagset.scheme", "BIO"),
        ("spans", "facts.schema.tagset.scheme", "plain"),
        ("spans", "facts.schema.tagset.inner", "IOB1"),
        ("spans", "facts.schema.tagset.seen", ["B-LOC", "B-PER", "I-PER", "zero"]),
        ("spans", "facts.schema.tagset.seen", lambda tags: tags[::-1]),
        ("spans", "facts.schema.tagset.seen", [1, 2]),
        ("spans", "facts.inputs.templates", lambda templates: templates[:3]),
        ("spans", "facts.inputs.active", None),
        ("spans", "settings.scheme", "BIO"),
        ("spans", "settings.order", 1),
        ("spans", "settings.encoder", 7),
        ("parts", "facts.crossed", True),
        ("dicts", "facts.schema.width", None),
        ("gradient", "facts.tagset.scheme", "BIO"),
        ("gradient", "settings.inner_scheme", "BIO"),
    ],
)
def test_edited_models_are_refused(name, path, value):
    with pytest.raises(InputError, match="model"):
        (GradientModule if name == "gradient" else Tagger).load(edited(name, path, value))
