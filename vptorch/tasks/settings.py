"""Everything that shapes a model, checked in one place."""

from dataclasses import dataclass

from vptorch.data.spans import SCHEMES
from vptorch.errors import InputError, check_choice, check_count, check_number

MODES = ("averaged", "voted", "sampled", "last")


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

    kernel: str = "linear"
    degree: int = 3
    gamma: float | None = None
    coef0: float = 1.0
    fit_intercept: bool = True

    update: str = "graded"

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, ("adaptive", "classic"))
        check_choice("order", self.order, (1, 2))
        check_choice("scheme", self.scheme, ("auto", "plain", *SCHEMES))
        check_choice("inner_scheme", self.inner_scheme, ("auto", "IOB2", "BIOES"))
        check_choice("kernel", self.kernel, ("linear", "poly", "rbf"))
        check_choice("update", self.update, ("graded", "classic"))
        for name in ("vote", "parts", "fit_intercept"):
            check_choice(name, getattr(self, name), (False, True))
        for name, least in {"seed": 0, "min_count": 1, "degree": 1}.items():
            check_count(name, getattr(self, name), least)
        for name in ("margin", "damping", "gamma", "coef0"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))
        check_number("dropout", self.dropout or 0, below=1)
        if 0 in (self.damping, self.gamma):
            raise InputError("damping and gamma must be above 0")
