"""The package as users get it: installed, and run away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True, **options)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_a_shipped_config(source, tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    for folder in ("vptorch", "configs"):
        shutil.copytree(ROOT / folder, project / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, project)
    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", project)
        [package] = tmp_path.glob("dist/*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m all"):
            subprocess.run(["git", *command.split()], cwd=project, check=True, capture_output=True)
        package = f"git+{project.as_uri()}"
    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, package)

    env = os.environ | {"PYTHONPATH": str(site)}
    assert str(site) in python("-c", "import vptorch; print(vptorch.__file__)", env=env).stdout
    fit = python("-m", "vptorch", "fit", "--config", "configs/sample.yaml", "--output", "model", env=env)
    assert ("F1" in fit.stdout, fit.stderr) == (True, "")
    assert python(site / "bin/vptorch", "predict", "model", input="in\nOslo\n", env=env).stdout == "in O\nOslo B-LOC\n"
