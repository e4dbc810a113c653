"""The runs of a comparison. Each has a process of its own, so that its memory is its own, and a folder."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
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
class Plan:
    """Each system is a list of `vptorch fit` configs, of which the later ones win."""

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


def read_plan(path: str, seeds: list[int] | None, locate: Callable[[str], str]) -> Plan:
    """A system's `config` gives its learner, model and trainer; the data is the comparison's, the same for all."""
    config = _read_yaml(path)
    systems, listed = config.pop("systems", None), config.pop("seeds", [0, 1, 2])
    if not systems or not isinstance(systems, dict) or not all(isinstance(one or {}, dict) for one in systems.values()):
        raise InputError(f"{path} needs `systems`: a name for each, with its settings as for vptorch fit")
    seeds = seeds or listed
    if not seeds or not isinstance(seeds, list) or not all(isinstance(seed, int) for seed in seeds):
        raise InputError(f"{path}: seeds must be a list of whole numbers, got {seeds!r}")
    plans = {}
    for name, system in systems.items():
        own = dict(system or {})
        base = _read_yaml(locate(own.pop("config"))) if "config" in own else {}
        base["data"] = {key: value for key, value in base.get("data", {}).items() if key == "batch_size"}
        if set(own.get("data", ())) - {"batch_size", "inputs"}:
            raise InputError(f"{path}: systems share their data, so {name!r} may set only batch_size and inputs there")
        plans[str(name)] = [{"trainer": TRAINER}, base, config, own]
    return Plan(plans, list(dict.fromkeys(seeds)))


def _software() -> str:
    """Changes with an upgrade of vptorch, even between releases, or of the libraries that compute."""
    digest = xxh3_64(repr([version(name) for name in ("torch", "pytorch-lightning", "numba")]).encode())
    for file in sorted(PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _identity(arguments: list[str], software: str) -> str:
    """Changes with the software, the settings, and any file or folder that their values name."""
    digest = xxh3_64(repr((software, arguments)).encode())
    for word in sorted(
        {word for argument in arguments for word in [argument, *re.split(r'"\w+":|["\'=\[\],]\s*', argument)]}
    ):
        if len(word) < 250 and word.strip("./ ") and Path(word).exists():
            for file in sorted(Path(word).rglob("*")) if Path(word).is_dir() else [Path(word)]:
                digest.update(repr((file, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return digest.hexdigest()


def run_all(
    plan: Plan, overrides: list[str], folder: Path, tell: Callable[[str], None]
) -> dict[str, list[dict[str, Any]]]:
    """Each system's results, a seed at a time. A run that the folder holds already is not repeated."""
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in plan.systems}
    jobs = [(seed, name) for seed in plan.seeds for name in plan.systems]
    software = _software()
    for number, (seed, name) in enumerate(jobs, 1):
        arguments = [f"--config={json.dumps(config)}" for config in plan.systems[name] if config]
        arguments += [*overrides, f"--model.seed={seed}"]
        place = folder / "runs" / f"{re.sub(r'[^a-zA-Z0-9]+', '-', name)[:40]}-{seed}-{_identity(arguments, software)}"
        heading, began = f"[{number}/{len(jobs)}] {name}, seed {seed}", time.perf_counter()
        if (place / "run.json").exists():
            tell(f"{heading}: done before")
        else:
            tell(f"{heading} ...")
            place.mkdir(parents=True, exist_ok=True)
            if code := subprocess.run([sys.executable, "-m", "vptorch.cli.trial", str(place), *arguments]).returncode:
                raise InputError(f"{name!r} failed with seed {seed} (exit status {code}); finished runs are kept")
            tell(f"{heading}: {time.perf_counter() - began:.0f} s")
        results[name].append(json.loads((place / "run.json").read_bytes()) | {"seed": seed, "folder": str(place)})
    return results
