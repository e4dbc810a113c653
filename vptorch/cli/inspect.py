"""`vptorch inspect`: what a model has learnt, and why a token got its tag."""

import json
from argparse import ArgumentParser
from typing import Any

from vptorch.cli.common import printable
from vptorch.errors import InputError, check_count


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch inspect",
        description="Show each tag's top features and the transitions, or explain the tags of a sentence.",
        epilog='example: vptorch inspect my-model --explain "Ada moved to Oslo" --token 3',
    )
    parser.add_argument("model", help="a model folder")
    parser.add_argument("--top", type=int, default=10, help="how many features and transitions to show (10)")
    parser.add_argument("--tag", help="show only the tags that contain this, such as PER")
    parser.add_argument("--explain", metavar="SENTENCE", help="tokens between spaces, their columns joined by /")
    parser.add_argument("--token", type=int, help="the token to explain, from 0; all by default")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    check_count("--top", options.top)

    from vptorch.tasks.model import Model
    from vptorch.tasks.saving import load_model

    if not isinstance(model := load_model(options.model), Model):
        raise InputError("inspect reads a perceptron's weights, and this model was trained by gradient")
    result, sections = (_overview if options.explain is None else _explanations)(model, options)
    if options.json:
        print(json.dumps(result, ensure_ascii=False))
        return
    for title, rows in sections:
        print(printable(title), *(f"{weight:9.3f}  {printable(name)}" for name, weight in rows), "", sep="\n")


def _overview(model: Any, options: Any) -> tuple[Any, list[tuple[str, Any]]]:
    from vptorch.tasks.inspection import top_features, transitions

    task, wanted = model.task, options.tag or ""
    features = {tag: rows for tag, rows in top_features(model, options.top).items() if wanted in tag}
    if not features:
        raise InputError(f"no tag of this model contains {wanted!r}")
    result = {"task": task.name, "settings": task.settings.saved(), "features": features}
    title = f"{task.name} model with {task.structure.features:,} features"
    if task.name != "tagging":
        return result, [(title, []), *features.items()]
    moves = result["transitions"] = [
        (" -> ".join(move), score) for move, score in transitions(model).items() if wanted in " ".join(move)
    ]
    if (tagset := task.schema.tagset).scheme != tagset.inner:
        title += f"; it writes {tagset.scheme} tags, and learns {tagset.inner} as shown here"
    ends = [
        ("highest transitions", moves[: options.top]),
        ("lowest legal transitions", moves[options.top :][-options.top :]),
    ]
    return result, [(title, []), *features.items(), *(end for end in ends if end[1])]


def _explanations(model: Any, options: Any) -> tuple[Any, list[tuple[str, Any]]]:
    from vptorch.data.sentences import text_of
    from vptorch.tasks.inspection import explain

    if model.task.name != "tagging" or not model.task.width:
        raise InputError("--explain takes a tagger that reads columns; for feature dicts, use Tagger.explain")
    words = options.explain.split()
    text = text_of([[tuple(word.rsplit("/", model.task.width - 1)) for word in words]])
    tokens: Any = range(len(words)) if options.token is None else [options.token]
    found = [explain(model, text, token) | {"token": token, "word": words[token]} for token in tokens]
    title = "{word}: {tag} over {runner_up} by a margin of {margin:.3f}"
    return found, [(title.format(**why), why["reasons"][:-1][: options.top] + why["reasons"][-1:]) for why in found]
