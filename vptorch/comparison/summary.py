"""From runs to figures: means over seeds, a paired bootstrap test, and the sentences that systems disagree on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.errors import InputError

RESAMPLES = 10_000
SHOWN_DISAGREEMENTS = 30
COSTS = ("setup_seconds", "training_seconds", "tokens_per_second", "peak_bytes", "model_bytes")


Run = dict[str, Any]  # a trial's run.json


def paired_bootstrap(first: NDArray, other: NDArray) -> dict[str, Any]:
    """Return the difference in mean F1, its 95% interval and a two-sided p-value, by resampling sentences.

    Both arrays are (seeds, sentences, 3), with the correct, found and gold counts of the same sentences.
    """
    sentences, draw = first.shape[1], np.random.default_rng(0)

    def difference(weights: NDArray) -> NDArray:
        totals = [weights @ counts.astype(float) for counts in (other, first)]
        scores = [(2 * total[..., 0] / np.maximum(total[..., 1] + total[..., 2], 1)).mean(0) for total in totals]
        return scores[0] - scores[1]

    observed = difference(np.ones((1, sentences)))[0]
    chances = np.full(sentences, 1 / sentences)
    resampled = np.concatenate([difference(draw.multinomial(sentences, chances, 100)) for _ in range(RESAMPLES // 100)])
    as_far = np.count_nonzero(np.abs(resampled - observed) >= abs(observed) - 1e-12)
    interval = np.percentile(resampled, [2.5, 97.5]).tolist()
    return {"difference": float(observed), "interval": interval, "p": (as_far + 1) / (RESAMPLES + 1)}


def _system_summary(seeds: list[Run], baseline: list[Run], metric: str) -> dict[str, Any]:
    """Return one system's figures over its runs, and its test against the baseline's."""
    scores, types = [run["scores"][metric] for run in seeds], [run["scores"].get("types", {}) for run in seeds]
    counts = [np.array([run["counts"] for run in system]) for system in (baseline, seeds)]
    costs = {cost: float(np.median([run[cost] for run in seeds])) for cost in COSTS}
    costs["setup_seconds"] = float(max(run["setup_seconds"] for run in seeds))  # later runs find vectors cached
    return {
        "mean": float(np.mean(scores)),
        "spread": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
        "against_first": None if seeds is baseline else paired_bootstrap(*counts),
        "types": {
            kind: float(np.mean([run.get(kind, {}).get("f1", 0) for run in types]))
            for kind in sorted(set().union(*types))
        },
        **costs,
        "runs": [{key: run[key] for key in ("seed", "folder", "device", "scores", "curve", *COSTS)} for run in seeds],
    }


def summarise(runs: dict[str, list[Run]]) -> dict[str, Any]:
    """Return what results.json holds, from each system's runs. The first system is the baseline."""
    baseline = next(iter(runs.values()))
    first = baseline[0]
    metric = "f1" if "f1" in first["scores"] else "accuracy"
    systems = []
    for name, seeds in runs.items():
        if any(run["gold"] != first["gold"] or metric not in run["scores"] for run in seeds):
            raise InputError(f"{name!r} was scored on other data or tags than the first system")
        systems.append({"name": name} | _system_summary(seeds, baseline, metric))
    disagreements = []
    for number, (words, gold) in enumerate(zip(first["words"], first["gold"], strict=True)):
        tags = {name: seeds[0]["predicted"][number] for name, seeds in runs.items()}
        if len(set(map(tuple, tags.values()))) > 1:
            disagreements.append({"sentence": number, "words": words, "gold": gold, "predicted": tags})
    return {
        "metric": metric,
        "split": first["split"],
        "sentences": len(first["gold"]),
        "systems": systems,
        "disagreeing_sentences": len(disagreements),
        "disagreements": disagreements[:: max(1, len(disagreements) // SHOWN_DISAGREEMENTS)][:SHOWN_DISAGREEMENTS],
    }
