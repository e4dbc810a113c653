"""The classifier's settings."""

from dataclasses import dataclass

from vptorch.errors import InputError, check_choice, check_count, check_number
from vptorch.problems.settings import PerceptronSettings, check_positive


@dataclass(frozen=True, kw_only=True)
class ClassificationSettings(PerceptronSettings):
    kernel: str = "linear"
    degree: int = 3
    gamma: float | None = None
    coef0: float = 1.0
    fit_intercept: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kernel", self.kernel, ("linear", "poly", "rbf"))
        check_count("degree", self.degree)
        check_positive("gamma", self.gamma)
        check_number("coef0", self.coef0)
        check_choice("fit_intercept", self.fit_intercept, (False, True))

    def check_effective(self, batch_size: int | None = None) -> None:
        super().check_effective(batch_size)
        if self.kernel != "linear":
            self.check_unset(["damping", "dropout"] if self.dropout else ["damping"], "with a kernel")
            if batch_size not in (None, 1):
                raise InputError(f"batch_size={batch_size!r} has no effect with a kernel, which learns one by one")
