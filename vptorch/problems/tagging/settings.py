"""The settings of taggers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from vptorch.data.spans import SCHEMES
from vptorch.errors import InputError, check_choice, check_count, check_number
from vptorch.features.presets import check_templates
from vptorch.features.word_vectors import VECTOR_TRANSFORMS
from vptorch.nn.own_classes import ROLES, OwnClass, chosen
from vptorch.problems.settings import PerceptronSettings, Settings, check_positive, check_table_size


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    """How tokens and tags are read, by either learner."""

    features: str | list[str] = "auto"
    min_count: int = 1
    table_size: int | None = None
    transforms: dict[str, Any] | None = None
    word_vectors: str | None = None
    scheme: str = "auto"
    inner_scheme: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.saved().items():
            object.__setattr__(self, name, value)
        if not isinstance(self.features, str | list):
            raise InputError(f"features must be a name, a list of templates or a path, got {self.features!r:.60}")
        check_count("min_count", self.min_count)
        check_table_size(self.table_size)
        if self.table_size and self.min_count > 1:
            raise InputError("features that are hashed into table_size rows have no counts for min_count")
        if not isinstance(self.transforms, Mapping | None):
            raise InputError(
                f"transforms must map names to word lists, files or functions, got {self.transforms!r:.60}"
            )
        if not isinstance(self.word_vectors, str | None) or self.word_vectors == "":
            raise InputError(f"word_vectors must name an encoder, a folder or a file, got {self.word_vectors!r:.60}")
        if self.word_vectors and (taken := [name for name in self.transforms or () if name in VECTOR_TRANSFORMS]):
            raise InputError(f"word_vectors bring a transform {taken[0]!r}, so give yours another name")
        check_choice("scheme", self.scheme, ("auto", "plain", *SCHEMES))
        check_choice("inner_scheme", self.inner_scheme, ("auto", "IOB2", "BIOES"))
        encoder, layers = self.pretrained_encoder
        if not isinstance(encoder, str | None):
            raise InputError(f"an encoder is given by its name or folder, got {encoder!r:.60}")
        if layers is not None and not (isinstance(layers, Iterable) and all(isinstance(x, Integral) for x in layers)):
            raise InputError(f"an encoder's layers must be a list of whole numbers, got {layers!r:.60}")

    @property
    def transform_names(self) -> list[str]:
        """Those that templates may name, beside the built-in ones."""
        return [*(self.transforms or ()), *(VECTOR_TRANSFORMS if self.word_vectors else ())]

    @property
    def pretrained_encoder(self) -> tuple[str | None, list[int] | None]:
        """The name of a Hugging Face encoder, if one is used, and its layers whose mean is read."""
        raise NotImplementedError

    @property
    def scales_values(self) -> bool:
        """Whether the values of named features are brought to a range of 1."""
        return True


@dataclass(frozen=True, kw_only=True)
class TaggingSettings(TextSettings, PerceptronSettings):
    structural = (
        "loss",
        "features",
        "order",
        "scheme",
        "inner_scheme",
        "parts",
        "table_size",
        "word_vectors",
        "encoder",
        "encoder_layers",
    )

    loss: str = "perceptron"
    order: int = 1
    parts: bool = True
    encoder: str | None = None
    encoder_layers: list[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("loss", self.loss, ("perceptron", "crf"))
        check_choice("order", self.order, (1, 2))
        check_choice("parts", self.parts, (False, True))

    def check_effective(self, batch_size: int | None = None) -> None:
        super().check_effective(batch_size)
        if not self.encoder:
            self.check_unset(["encoder_layers"], "without an encoder")

    @property
    def pretrained_encoder(self) -> tuple[str | None, list[int] | None]:
        return self.encoder, self.encoder_layers

    @property
    def scales_values(self) -> bool:
        return self.rule == "adaptive"


@dataclass(frozen=True, kw_only=True)
class GradientSettings(TextSettings):
    """An `encoder` or `head` that is a user's class is not saved as a setting: the network's state describes it."""

    encoder: str | OwnClass = "sparse"
    head: str | OwnClass = "crf"
    pretrained: str | None = None
    freeze: bool = True
    layers: list[int] | None = None
    hidden_size: int = 128
    dropout: float | None = None
    learning_rate: float | None = None
    margin: float = 1.0

    def __post_init__(self) -> None:
        for role in ROLES:
            object.__setattr__(self, role, chosen(role, getattr(self, role)))
        super().__post_init__()
        check_choice("freeze", self.freeze, (False, True))
        check_number("margin", self.margin)
        check_count("hidden_size", self.hidden_size)
        check_number("dropout", self.dropout or 0, below=1)
        check_number("learning_rate", self.learning_rate or 0)
        if self.encoder == "transformer" and self.pretrained is None:
            raise InputError("the transformer encoder needs pretrained, the name or folder of its model")

    def saved(self) -> dict[str, Any]:
        return {name: value for name, value in super().saved().items() if not isinstance(value, OwnClass)}

    def check_effective(self, batch_size: int | None = None) -> None:
        reason = f"with the {self.encoder} encoder"
        if self.encoder != "sparse":
            self.check_unset(["features", "min_count", "table_size", "transforms", "word_vectors"], reason)
        if self.encoder == "bilstm":
            self.check_unset(["pretrained"], reason)
        if isinstance(self.encoder, OwnClass):
            self.check_unset(["pretrained", "freeze", "hidden_size", "dropout"], f"{reason}, which takes init_args")
        if self.encoder == "sparse" and self.pretrained is not None:
            self.check_unset(["freeze"], reason)
        if self.pretrained is None:
            self.check_unset(["layers"], f"{reason} alone")
        if self.head != "perceptron":
            self.check_unset(["margin"], f"with the {self.head} head")
        check_positive("learning_rate", self.learning_rate)
        check_templates(self.features)

    @property
    def pretrained_encoder(self) -> tuple[str | None, list[int] | None]:
        return self.pretrained, self.layers
