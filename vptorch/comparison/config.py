"""Reading the config of a comparison, and turning it into the options of each run."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from vptorch.comparison.search import Budget, Point, Space, is_number
from vptorch.errors import InputError, check_count

TRAINER = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
#: The data options in which systems may differ.
OWN_DATA = ("data.batch_size", "data.batches_per_step", "data.shuffle", "data.inputs")
SOURCES = ("--data.train", "--data.validation", "--data.test", "--data.dataset")
NOT_SEARCHED = (
    "config",
    "learner",
    "model.seed",
    "output",
    "seed_everything",
    "trainer.accelerator",
    "trainer.devices",
)
#: The keys that hold for all systems alike.
SHARED = ("budget", "datasets", "folds", "holdout", "seeds", "sizes")
#: Of a CRFsuite system's `model` options, those that say what its features and tags are. The rest are CRFsuite's own.
FEATURE_OPTIONS = ("features", "min_count", "table_size", "transforms", "word_vectors", "scheme", "inner_scheme")
HOLDOUT = 0.1

Config = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as the command line does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


@dataclass(frozen=True)
class System:
    """`configs` are those of `vptorch fit`, of which the later ones win. A CRFsuite system has `crfsuite` options."""

    name: str
    configs: list[Config]
    space: Space
    crfsuite: Config | None = None


@dataclass(frozen=True)
class Comparison:
    """What is to be run. `datasets` has each data set's `data` options; a lone one has an empty name."""

    systems: list[System]
    datasets: dict[str, Config]
    overrides: list[str]
    seeds: list[int]
    budget: Budget | None
    sizes: list[float]
    folds: int | None
    holdout: float

    def options(self, system: System, dataset: str, point: Point, seed: int) -> tuple[list[str], Config | None]:
        """Return a run's arguments for `vptorch fit`, and any options for CRFsuite."""
        *shared, own = system.configs
        configs = [*shared, {"data": self.datasets[dataset]}, own]
        arguments = [f"--config={json.dumps(config)}" for config in configs if any(config.values())]
        arguments += self.overrides
        crfsuite = None if system.crfsuite is None else dict(system.crfsuite)
        for option, value in point.items():
            if crfsuite is not None and _is_crfsuites(option):
                crfsuite[option.removeprefix("model.")] = value
            else:
                arguments.append(f"--{option}={value if isinstance(value, str) else json.dumps(value)}")
        return [*arguments, f"--model.seed={seed}"], crfsuite


def _is_crfsuites(option: str) -> bool:
    return option.startswith("model.") and option.split(".")[1] not in FEATURE_OPTIONS


def _read_yaml(path: str) -> Config:
    try:
        content = yaml.load(Path(path).read_bytes(), _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read the config {path}: {getattr(error, 'strerror', error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a YAML mapping")
    return content


def _take(config: Config, section: str) -> Config:
    """Remove a config's section and return it, with any keys such as `data.train`. YAML reads an empty one as None."""
    values = config.pop(section, None) or {}
    if not isinstance(values, dict):
        raise InputError(f"{section} must be a mapping of settings, got {values!r:.60}")
    dotted = [key for key in config if str(key).startswith(f"{section}.")]
    return values | {key.removeprefix(f"{section}."): config.pop(key) for key in dotted}


def _check_own(options: list[str]) -> None:
    for option in options:
        if option.split(".")[0] == "data" and option not in OWN_DATA:
            raise InputError(f"systems share their data, so it cannot set {option}, only {', '.join(OWN_DATA)}")
        if option in SHARED:
            raise InputError(f"{option} is the same for every system, so it belongs at the top of the config")


def _system(name: str, given: Any, shared: Config, budget: Budget | None, locate: Callable[[str], str]) -> System:
    """A system's `config` gives its learner, model and trainer; the data is the comparison's, the same for all."""
    if not isinstance(given or {}, dict):
        raise InputError(f"it needs settings as for vptorch fit, got {given!r:.60}")
    own = dict(given or {})
    base = _read_yaml(locate(str(own.pop("config")))) if "config" in own else {}
    base["data"] = {key: value for key, value in _take(base, "data").items() if key == "batch_size"}
    space = Space.of(own.pop("search", None) or {}, budget)
    if data := _take(own, "data"):
        own["data"] = data
    _check_own([*map(str, own.keys() - {"data"}), *(f"data.{key}" for key in data), *space.options])
    if fixed := [option for option in space.options if option in NOT_SEARCHED]:
        raise InputError(f"{fixed[0]} cannot be searched")
    if own.get("learner", base.get("learner")) != "crfsuite":
        return System(name, [{"trainer": TRAINER}, base, shared, own], space)
    model = _take(base, "model") | _take(own, "model")
    crfsuite = {key: model.pop(key) for key in list(model) if _is_crfsuites(f"model.{key}")}
    others = [str(key) for key in own if key not in ("learner", "data")]
    others += [option for option in space.options if not option.startswith(("model.", "data.inputs"))]
    if others:
        raise InputError(f"{others[0]} has no effect on CRFsuite, whose options are under model")
    own |= {"learner": "perceptron", "model": model, "trainer": {"accelerator": "cpu"}}
    return System(name, [{"trainer": TRAINER}, shared, own], space, crfsuite)


def _budget(given: Any) -> Budget | None:
    if given is None:
        return None
    if isinstance(given, dict) and list(given) in (["trials"], ["seconds"]):
        [(unit, amount)] = given.items()
        if is_number(amount) and amount > 0 and (unit == "seconds" or isinstance(amount, int)):
            return Budget(**given)
    raise InputError(f"budget must be like {{trials: 20}} or {{seconds: 600}}, got {given!r:.60}")


def _seeds(given: Any) -> list[int]:
    if not given or not isinstance(given, list) or not all(type(seed) is int and seed >= 0 for seed in given):
        raise InputError(f"seeds must be a list of whole numbers from 0 up, got {given!r:.60}")
    return list(dict.fromkeys(given))


def _sizes(given: Any) -> list[float]:
    def is_size(size: Any) -> bool:
        return is_number(size) and size > 0 and (isinstance(size, int) or size <= 1)

    if not isinstance(given, list) or not all(map(is_size, given)):
        raise InputError(f"sizes must list numbers of sentences, or shares such as 0.1; got {given!r:.60}")
    return given


def _datasets(given: Any, overrides: list[str]) -> dict[str, Config]:
    if given is None:
        return {"": {}}
    if not given or not isinstance(given, dict) or not all(isinstance(data, dict) for data in given.values()):
        raise InputError("datasets needs a name for each, with its data options, as in {news: {train: train.txt}}")
    if sources := [argument for argument in overrides if argument.partition("=")[0] in SOURCES]:
        raise InputError(f"{sources[0]} would go to all of its datasets; name the files in the config")
    return {str(name): data for name, data in given.items()}


def _comparison(config: Config, overrides: list[str], locate: Callable[[str], str]) -> Comparison:
    given = config.pop("systems", None)
    if not given or not isinstance(given, dict):
        raise InputError("it needs `systems`: a name for each, with its settings as for vptorch fit")
    if "search" in config:
        raise InputError("search belongs to a system, as in {systems: {perceptron: {search: {model.margin: [4, 8]}}}}")
    datasets, seeds = _datasets(config.pop("datasets", None), overrides), _seeds(config.pop("seeds", [0, 1, 2]))
    budget, sizes = _budget(config.pop("budget", None)), _sizes(config.pop("sizes", []))
    folds, holdout = config.pop("folds", None), config.pop("holdout", HOLDOUT)
    if folds is not None:
        check_count("folds", folds, 2)
    if not is_number(holdout) or not 0 < holdout < 1:
        raise InputError(f"holdout must be a share between 0 and 1, got {holdout!r:.60}")
    systems = []
    for name, system in given.items():
        try:
            systems.append(_system(str(name), system, config, budget, locate))
        except InputError as error:
            raise InputError(f"system {name!r}: {error}") from None
    if budget is not None and not any(system.space.options for system in systems):
        raise InputError("budget has no effect, since no system has a search")
    return Comparison(systems, datasets, overrides, seeds, budget, sizes, folds, holdout)


def read_comparison(
    path: str, seeds: list[int] | None, overrides: list[str], locate: Callable[[str], str] = str
) -> Comparison:
    """Return the comparison in a YAML file. `locate` finds the file that a system names as its `config`."""
    config = _read_yaml(path)
    if seeds:
        config["seeds"] = seeds
    try:
        return _comparison(config, overrides, locate)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
