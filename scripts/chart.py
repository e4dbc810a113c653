"""Draw docs/speed.png from the tables in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
BARS = {  # a row's first words, and its label
    "391 tags": "training, 391 tags (CRFsuite)",
    "32×128×17": "CRF decoding, 32×128×17 (pytorchcrf)",
    "tagging the test set": "tagging CoNLL-2000 (CRFsuite)",
    "tokens to trained model": "training, CoNLL-2000 (CRFsuite)",
    "linear classifier, mnist": "linear classifier, MNIST (scikit-learn)",
    "ranker, five": "ranker, MQ2008 (LightGBM)",
    "tagging one sentence": "one sentence a call (CRFsuite)",
    "`vptorch fit`, 1×": "whole process, CoNLL-2000 (CRFsuite)",
    "linear classifier, a9a": "linear classifier, a9a (scikit-learn)",
}

if __name__ == "__main__":
    page = (DOCS / "benchmarks.md").read_text("utf-8")
    ratios = [float(re.search(rf"^\| {re.escape(row)}.*?\| ([\d.]+)× \|", page, re.MULTILINE)[1]) for row in BARS]
    figure, axis = plt.subplots(figsize=(7.5, 3), layout="constrained")
    bars = axis.barh(list(BARS.values()), ratios, color=["#0072b2" if ratio > 1 else "#d55e00" for ratio in ratios])
    axis.bar_label(bars, [f"{ratio:g}×" for ratio in ratios], padding=3)
    axis.set(xlim=(0, 1.12 * max(ratios)), xlabel="times as fast as the peer, on two CPU cores")
    axis.invert_yaxis()
    axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=110)
