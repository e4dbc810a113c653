"""The runs of a comparison. Each has a process of its own, so that its memory is its own, and a folder."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from xxhash import xxh3_64

from vptorch.errors import InputError

PACKAGE = Path(__file__).parents[1]
TRAINER = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


@dataclass(frozen=True)
class Comparison:
    """What is to be run. Each system is a list of `vptorch fit` configs, of which the later ones win."""

    systems: dict[str, list[dict[str, Any]]]
    seeds: list[int]


def _read_yaml(path: str) -> dict[str, Any]:
    try:
        content = yaml.safe_load(Path(path).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read the config {path}: {getattr(error, 'strerror', error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a YAML mapping")
    return content


def _take_data(config: dict[str, Any], path: str) -> dict[str, Any]:
    """Remove a config's `data` section and return it. YAML reads an empty one as None."""
    data = config.pop("data", None) or {}
    if not isinstance(data, dict):
        raise InputError(f"{path}: a system's data must be a mapping of settings, got {data!r:.60}")
    return data


def read_comparison(path: str, seeds: list[int] | None, locate: Callable[[str], str]) -> Comparison:
    """Return the comparison in a YAML file. `locate` finds the file that a system names as its `config`.

    That gives the system's learner, model and trainer; the data is the comparison's, the same for all.
    """
    config = _read_yaml(path)
    systems, listed = config.pop("systems", None), config.pop("seeds", [0, 1, 2])
    if not systems or not isinstance(systems, dict) or not all(isinstance(one or {}, dict) for one in systems.values()):
        raise InputError(f"{path} needs `systems`: a name for each, with its settings as for vptorch fit")
    seeds = seeds or listed
    if not seeds or not isinstance(seeds, list) or not all(isinstance(seed, int) for seed in seeds):
        raise InputError(f"{path}: seeds must be a list of whole numbers, got {seeds!r}")
    configs = {}
    for name, system in systems.items():
        own = dict(system or {})
        base = _read_yaml(locate(str(own.pop("config")))) if "config" in own else {}
        base["data"] = {key: value for key, value in _take_data(base, path).items() if key == "batch_size"}
        if data := _take_data(own, path):
            own["data"] = data
        if set(data) - {"batch_size", "inputs"}:
            raise InputError(f"{path}: systems share their data, so {name!r} may set only batch_size and inputs there")
        configs[str(name)] = [{"trainer": TRAINER}, base, config, own]
    return Comparison(configs, list(dict.fromkeys(seeds)))


def _software() -> str:
    """Return a checksum of vptorch's own code and of the versions of the libraries that compute."""
    digest = xxh3_64(repr([version(name) for name in ("torch", "pytorch-lightning", "numba")]).encode())
    for file in sorted(PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _strings(value: Any) -> Iterator[str]:
    """Yield the strings among nested settings, and the parts of those such as `--data.train=[a.txt,b.txt]`."""
    if isinstance(value, str):
        yield value
        yield value.partition("=")[2]
        yield from re.split(r"[\"'=\[\],]\s*", value)
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)


def _identity(arguments: list[str], settings: list[Any], software: str) -> str:
    """Return a checksum of the software, a run's arguments, and any file or folder that its `settings` name."""
    digest = xxh3_64(repr((software, arguments)).encode())
    for name in sorted(set(_strings(settings))):
        if name.strip("./ ") and os.path.exists(name):  # unlike Path's, it takes a name of any length
            for file in sorted(Path(name).rglob("*")) if Path(name).is_dir() else [Path(name)]:
                digest.update(repr((file, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return digest.hexdigest()


def run_all(
    comparison: Comparison, overrides: list[str], folder: Path, tell: Callable[[str], None]
) -> dict[str, list[dict[str, Any]]]:
    """Return each system's results, run a seed at a time. A run that the folder holds already is not repeated."""
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in comparison.systems}
    jobs = [(seed, name) for seed in comparison.seeds for name in comparison.systems]
    software = _software()
    for number, (seed, name) in enumerate(jobs, 1):
        arguments = [f"--config={json.dumps(config)}" for config in comparison.systems[name] if config]
        arguments += [*overrides, f"--model.seed={seed}"]
        identity = _identity(arguments, [comparison.systems[name], overrides], software)
        run_folder = folder / "runs" / f"{re.sub(r'[^a-zA-Z0-9]+', '-', name)[:40]}-{seed}-{identity}"
        heading, began = f"[{number}/{len(jobs)}] {name}, seed {seed}", time.perf_counter()
        if (run_folder / "run.json").exists():
            tell(f"{heading}: done before")
        else:
            tell(f"{heading} ...")
            run_folder.mkdir(parents=True, exist_ok=True)
            code = subprocess.run([sys.executable, "-m", "vptorch.cli.trial", str(run_folder), *arguments]).returncode
            if code:
                raise InputError(f"{name!r} failed with seed {seed} (exit status {code}); finished runs are kept")
            tell(f"{heading}: {time.perf_counter() - began:.0f} s")
        result = json.loads((run_folder / "run.json").read_bytes())
        results[name].append(result | {"seed": seed, "folder": str(run_folder)})
    return results
