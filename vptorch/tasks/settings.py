"""Everything that shapes a model, checked in one place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from os import PathLike
from typing import Any

from vptorch.data.spans import SCHEMES
from vptorch.errors import InputError, check_choice, check_count, check_number

MODES = ("averaged", "voted", "sampled", "last")
#: The settings that a warm start cannot change, since the weights mean something only under them.
STRUCTURAL = ("features", "order", "scheme", "inner_scheme", "parts", "table_size", "encoder", "encoder_layers")
UNSAVED = ("transforms", "device")
#: The settings that only one task reads.
OF_TASK = {
    "tagging": (*STRUCTURAL, "min_count", "transforms"),
    "classification": ("kernel", "degree", "gamma", "coef0", "fit_intercept"),
    "ranking": ("update",),
}


@dataclass(frozen=True)
class Settings:
    """`PerceptronModule` documents the fields. None leaves the choice to the task."""

    rule: str = "adaptive"
    margin: float | None = None
    dropout: float | None = None
    damping: float | None = None
    vote: bool = False
    seed: int = 0

    features: str | list[str] = "auto"
    order: int = 1
    min_count: int = 1
    scheme: str = "auto"
    inner_scheme: str = "auto"
    parts: bool = True
    table_size: int | None = None
    transforms: dict[str, Any] | None = None
    encoder: str | None = None
    encoder_layers: list[int] | None = None
    device: Any = "cpu"  # where the encoder runs while a corpus is encoded

    kernel: str = "linear"
    degree: int = 3
    gamma: float | None = None
    coef0: float = 1.0
    fit_intercept: bool = True

    update: str = "graded"

    def saved(self) -> dict[str, Any]:
        """As plain values. The task saves what it can of `transforms`."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in UNSAVED}
        return {name: plain(value) for name, value in values.items()}

    def __post_init__(self) -> None:
        for name in ("features", "encoder", "encoder_layers"):
            object.__setattr__(self, name, plain(getattr(self, name)))
        if not isinstance(self.features, str | list):
            raise InputError(f"features must be a name, a list of templates or a path, got {self.features!r:.60}")
        for name, least in {"seed": 0, "min_count": 1, "degree": 1}.items():
            check_count(name, getattr(self, name), least)
        check_count("table_size", 1 if self.table_size is None else self.table_size)
        if self.table_size and (self.min_count > 1 or self.table_size >= 1 << 31):
            raise InputError("table_size must be below 2^31, and hashed features have no counts for min_count")
        check_choice("rule", self.rule, ("adaptive", "classic"))
        check_choice("order", self.order, (1, 2))
        check_schemes(self.scheme, self.inner_scheme)
        check_encoder(self.encoder, self.encoder_layers)
        if not isinstance(self.transforms, Mapping | None):
            raise InputError(
                f"transforms must map names to word lists, files or functions, got {self.transforms!r:.60}"
            )
        check_choice("kernel", self.kernel, ("linear", "poly", "rbf"))
        check_choice("update", self.update, ("graded", "classic"))
        for name in ("vote", "parts", "fit_intercept"):
            check_choice(name, getattr(self, name), (False, True))
        for name in ("margin", "damping", "gamma", "coef0"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))
        check_number("dropout", self.dropout or 0, below=1)
        if 0 in (self.damping, self.gamma):
            raise InputError("damping and gamma must be above 0")

    def check_effective(self, task: str, batch_size: int | None = None) -> None:
        """Refuse a setting that asks for what training would not do. Saved models may hold such, and are not checked.

        One that only describes another variant is let through, as `degree` is in a search over kernels.
        """
        for other in sorted(OF_TASK.keys() - {task}):
            check_unset(self, OF_TASK[other], f"in {task}; it is for {other}")
        if self.rule == "classic":
            check_unset(self, ["damping"], "under the classic rule")
        if not self.encoder:
            check_unset(self, ["encoder_layers"], "without an encoder")
        if self.kernel != "linear":
            check_unset(self, ["damping", "dropout"] if self.dropout else ["damping"], "with a kernel")
            if batch_size not in (None, 1):
                raise InputError(f"batch_size={batch_size!r} has no effect with a kernel, which learns one by one")


def check_unset(settings: Any, names: Iterable[str], reason: str) -> None:
    """Refuse any of these fields of a dataclass that does not have its default."""
    defaults = {field.name: field.default for field in fields(settings)}
    for name in names:
        value = getattr(settings, name)
        if plain(value) not in (defaults[name], {}):
            raise InputError(f"{name}={value!r:.60} has no effect {reason}")


def check_schemes(scheme: str, inner_scheme: str) -> None:
    check_choice("scheme", scheme, ("auto", "plain", *SCHEMES))
    check_choice("inner_scheme", inner_scheme, ("auto", "IOB2", "BIOES"))


def check_encoder(name: Any, layers: Any) -> None:
    if not isinstance(name, str | PathLike | None):
        raise InputError(f"an encoder is given by its name or folder, got {name!r:.60}")
    if layers is not None and not (isinstance(layers, Iterable) and all(isinstance(x, Integral) for x in layers)):
        raise InputError(f"an encoder's layers must be a list of whole numbers, got {layers!r:.60}")


def plain(value: Any) -> Any:
    """Paths, tuples and NumPy scalars as JSON and weights-only checkpoints can hold them."""
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return str(value) if isinstance(value, PathLike) else value.item() if hasattr(value, "item") else value


def check_same(chosen: dict[str, Any], saved: dict[str, Any]) -> None:
    for name in sorted(chosen.keys() & saved.keys()):
        if plain(chosen[name]) != saved[name]:
            raise InputError(f"{name} is {chosen[name]!r} here, but the model was trained with {saved[name]!r}")
