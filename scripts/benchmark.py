"""Run vptorch and its peers side by side on the CPU, and print the tables of docs/benchmarks.md."""

import argparse
import contextlib
import tempfile
from importlib import import_module
from pathlib import Path

from bench.timing import hardware

SECTIONS = {
    "crfsuite": "tagging.against_crfsuite",
    "slow-peers": "tagging.against_slow_peers",
    "crf": "crf.crf",
    "defaults": "defaults.defaults",
    "frozen": "defaults.frozen_encoder",
    "word-vectors": "word_vectors.word_vectors",
    "teaching": "word_vectors.teaching",
    "small-models": "defaults.small_models",
    "entities": "entities.entities",
    "files": "files.files",
    "sweep": "sweep.sweep",
    "rejections": "sweep.rejections",
    "processes": "tagging.as_processes",
    "vectors": "vectors.classifiers_and_rankers",
    "decoders": "decoders.on_the_cpu",
    "features": "features.every_feature",
    "limits": "limits.limits",
    "cuda-counts": "cuda_counts.counts",
    "many-tags": "scale.many_tags",
    "streaming": "scale.streaming",
    "ranks": "scale.ranks",
    "killed": "scale.killed",
    "accuracy": "accuracy.accuracy",
    "calibration": "calibration.calibration",
    "small": "accuracy.small_corpora",
    "untuned": "accuracy.untuned_languages",
    "errors": "errors.where_errors_lie",
    "crfpp": "tagging.crfpp_tasks",
    "curation": "curation.both_tools",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS, default=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS)
    )
    options = parser.parse_args()
    data = options.data.resolve()
    print(hardware())
    for section in options.only:
        module, function = SECTIONS[section].split(".")
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            getattr(import_module(f"bench.{module}"), function)(data)
