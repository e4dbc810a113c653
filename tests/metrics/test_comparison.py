import subprocess
from pathlib import Path

import pytest

from vptorch import InputError
from vptorch.comparison import runs


@pytest.fixture
def is_reused(monkeypatch):
    """Compare with a stand-in for the training process, and tell whether its run was found done."""

    def trial_process(command):
        Path(command[3], "run.json").write_text("{}")
        return subprocess.CompletedProcess(command, 0)

    def is_reused(config, overrides):
        notes = []
        runs.run_all(runs.Comparison({"one": [config]}, [0]), overrides, Path("comparison"), notes.append)
        return "done before" in notes[-1]

    monkeypatch.setattr(subprocess, "run", trial_process)
    return is_reused


@pytest.mark.parametrize("name", ["train.txt", "español.txt", "Bob's, part 2.txt"])
@pytest.mark.parametrize("in_config", [True, False])
def test_a_changed_file_is_trained_on_anew(is_reused, name, in_config):
    settings = ({"data": {"train": [name]}}, []) if in_config else ({}, [f"--data.train={name}"])
    for content in ("a O\n", "a O\nb O\n"):
        Path(name).write_text(content)
        assert [is_reused(*settings), is_reused(*settings)] == [False, True]


def test_a_data_section_may_be_empty_but_is_a_mapping():
    Path("base.yaml").write_text("data:\nmodel: {margin: 2}")
    Path("plan.yaml").write_text("systems:\n  one:\n    config: base.yaml\n    data:\n")
    assert runs.read_comparison("plan.yaml", None, str).systems["one"][1:] == [
        {"data": {}, "model": {"margin": 2}},
        {},
        {},
    ]
    Path("plan.yaml").write_text("systems: {one: {data: 3}}")
    with pytest.raises(InputError, match="data must be a mapping"):
        runs.read_comparison("plan.yaml", None, str)
