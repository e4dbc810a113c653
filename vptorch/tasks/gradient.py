"""Gradient-trained taggers: an encoder under a head, on the perceptron's data, decoder and metric."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor, nn

from vptorch.data.text import Text
from vptorch.data.unicode import text_in_nfc
from vptorch.errors import InputError, check_choice, check_count, check_number
from vptorch.features.presets import check_templates
from vptorch.learner.batch import Batch
from vptorch.nn import CRF, PerceptronHead, SoftmaxHead, encoders
from vptorch.ops.packing import padded_groups
from vptorch.tasks.base import State, Tensors
from vptorch.tasks.folder import FORMAT, VERSION, check_version
from vptorch.tasks.model import BaseModel, Decoder
from vptorch.tasks.schema import Schema, TextCodec
from vptorch.tasks.settings import check_encoder, check_schemes, check_unset, plain

CHUNK_TOKENS = 4096


@dataclass(frozen=True)
class GradientSettings(encoders.EncoderSettings):
    """`GradientModule` documents the fields."""

    encoder: str = "sparse"
    head: str = "crf"
    freeze: bool = True
    margin: float = 1.0
    learning_rate: float | None = None
    scheme: str = "auto"
    inner_scheme: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("encoder", self.encoder, ("sparse", "bilstm", "transformer"))
        check_choice("head", self.head, ("softmax", "crf", "perceptron"))
        check_choice("freeze", self.freeze, (False, True))
        check_schemes(self.scheme, self.inner_scheme)
        check_encoder(self.pretrained, self.layers)
        check_count("seed", self.seed, 0)
        check_number("margin", self.margin)
        check_count("hidden_size", self.hidden_size)
        check_number("dropout", self.dropout or 0, below=1)
        check_number("learning_rate", self.learning_rate or 0)
        if (self.encoder == "transformer") != (self.pretrained is not None):
            raise InputError("pretrained names the model of the transformer encoder: set both, or neither")

    def check_effective(self) -> None:
        """Refuse a setting that asks for what training would not do. It is for new models alone."""
        if self.encoder != "sparse":
            check_unset(self, ["features"], f"with the {self.encoder} encoder")
        if self.encoder != "transformer":
            check_unset(self, ["layers"], f"with the {self.encoder} encoder")
        if self.head != "perceptron":
            check_unset(self, ["margin"], f"with the {self.head} head")
        if self.learning_rate == 0:
            raise InputError("learning_rate must be above 0")
        check_templates(self.features)

    def saved(self) -> dict[str, Any]:
        return {field.name: plain(getattr(self, field.name)) for field in fields(self) if field.name != "device"}

    @property
    def encoder_class(self) -> type[encoders.Encoder]:
        transformer = encoders.FrozenTransformer if self.freeze else encoders.TunedTransformer
        return {"sparse": encoders.SparseEncoder, "bilstm": encoders.BiLSTM}.get(self.encoder, transformer)


class Network(nn.Module, TextCodec):
    """Text is read in NFC if `normalized`, which models of formats 1 and 2 are not."""

    name = "gradient"
    backend: Any = "auto"

    def __init__(
        self, settings: GradientSettings, schema: Schema, resources: encoders.Resources, normalized: bool
    ) -> None:
        super().__init__()
        check_choice("normalized", normalized, (False, True))
        self.normalized = normalized
        self.settings, self.schema, tagset = settings, schema, schema.tagset
        self.encoder = settings.encoder_class(settings, resources, len(tagset.states))
        kind = {"softmax": SoftmaxHead, "crf": CRF, "perceptron": PerceptronHead}[settings.head]
        options = {"margin": settings.margin} if kind is PerceptronHead else {}
        self.head = kind(len(tagset.states), tagset.states, tagset.inner, **options)

    @classmethod
    def fit(cls, text: Text, settings: GradientSettings) -> Network:
        if not isinstance(text, Text) or (text.tokens and not text.columns):
            raise InputError("gradient training takes tagged columns of text, held in memory")
        schema = Schema.fit([text], settings.scheme, settings.inner_scheme)
        resources = settings.encoder_class.prepare(settings, text_in_nfc(schema.checked(text)))
        network = cls(settings, schema, resources, normalized=True)
        network.encoder.initialise(settings)
        return network

    def refit(self, text: Text) -> Network:
        """A network built as this one was. From the same text, it has the same schema and resources."""
        settings = self.settings
        schema = Schema.fit([text], settings.scheme, settings.inner_scheme, self.schema)
        with torch.random.fork_rng([]):
            return Network(settings, schema, self.encoder.prepare_again(settings, self._read(text)), self.normalized)

    def _read(self, text: Text) -> Text:
        text = self.schema.checked(text)
        return text_in_nfc(text) if self.normalized else text

    @property
    def reads_mentions(self) -> bool:
        return isinstance(self.encoder, encoders.SparseEncoder) and self.encoder.featurizer.reads_mentions

    def encode(self, examples: Text) -> Batch:
        inputs = self.encoder.inputs(self._read(examples))
        return Batch(inputs, torch.from_numpy(examples.offsets), torch.empty(len(inputs), 0), self.given(examples))

    def corpus(self, text: Text) -> Batch:
        targets = (
            self.schema.allowed(text) if self.schema.partial else torch.from_numpy(self.schema.tagset.encode(text))
        )
        return Batch(self.encoder.training_inputs(self._read(text)), torch.from_numpy(text.offsets), targets)

    def _padded(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Emissions, token indices and mask, for groups of sentences."""
        if len(batch.inputs):
            scores = self.encoder(batch.inputs, batch.offsets)
            for _, tokens, live in padded_groups(batch.offsets, 1 << 16):
                yield scores[tokens], tokens, live

    def forward(self, batch: Batch) -> Tensor:
        """The loss, summed over sentences."""
        losses = [
            self.head.loss(scores, batch.targets[tokens], live, "sum") for scores, tokens, live in self._padded(batch)
        ]
        return torch.stack(losses).sum()

    def decode(self, batch: Batch) -> Tensor:
        states, allowed = batch.offsets.new_zeros(len(batch.inputs)), batch.extras.get("allowed")
        for scores, tokens, live in self._padded(batch):
            states[tokens[live]] = self.head.decode(
                scores, live, None if allowed is None else allowed[tokens], self.backend
            )[live]
        return states

    def description(self) -> State:
        manifest = {"format": FORMAT, "version": VERSION, "task": self.name, "settings": self.settings.saved()}
        return manifest | {"facts": self.schema.facts(), "normalized": self.normalized}, {
            "resources": self.encoder.resources
        }

    @classmethod
    def described(cls, manifest: dict[str, Any], tensors: Tensors) -> Network:
        check_version(manifest)
        with torch.random.fork_rng([]):
            resources = {name: part.cpu() for name, part in tensors["resources"].items()}
            settings, schema = GradientSettings(**manifest["settings"]), Schema.restore(manifest["facts"])
            return cls(settings, schema, resources, manifest.get("normalized", False))


@dataclass
class GradientModel(BaseModel):
    task: Network

    @property
    def device(self) -> torch.device:
        return self.task.head.start.device

    @property
    def chunk_items(self) -> int:
        return CHUNK_TOKENS

    def to(self, device: torch.device) -> Self:
        self.task.to(device)
        return self

    def using(self, backend: str) -> Self:
        self.task.backend = backend
        return self

    def decoder(self, mode: str = "averaged", max_voters: int | None = None) -> Decoder:
        if mode != "averaged":
            raise InputError(f"mode {mode!r} is for perceptrons, and this model was trained by gradient")

        @torch.no_grad()
        def decode(batch: Batch) -> Tensor:
            training = self.task.training
            states = self.task.eval().decode(batch)
            self.task.train(training)
            return states

        return decode

    def state(self) -> State:
        manifest, tensors = self.task.description()
        return manifest, tensors | {"weights": {name: part.clone() for name, part in self.task.state_dict().items()}}

    @classmethod
    def restore(cls, manifest: dict[str, Any], tensors: Tensors) -> GradientModel:
        network = Network.described(manifest, tensors)
        network.load_state_dict(tensors["weights"])
        return cls(network.eval())
