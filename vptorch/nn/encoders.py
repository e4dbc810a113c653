"""Encoders for gradient-trained taggers. Each turns text into inputs, and a batch of those into tag scores."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from vptorch.data.text import Column, Text
from vptorch.errors import InputError
from vptorch.features.featurizer import Featurizer
from vptorch.features.presets import templates_for
from vptorch.features.transforms import TRANSFORMS
from vptorch.nn.frozen import FrozenEncoder
from vptorch.nn.transformer import Transformer, quiet_transformers
from vptorch.ops.matrices import Bags, Dense, Matrix
from vptorch.storage.arrays import array_of_json, array_of_text, json_of_array, text_of_array

Resources = dict[str, Tensor]


@dataclass(frozen=True)
class EncoderSettings:
    """`GradientModule` documents the fields."""

    features: str | list[str] = "auto"
    pretrained: str | None = None
    layers: list[int] | None = None
    hidden_size: int = 128
    dropout: float | None = None
    device: Any = field(default="cpu", compare=False)


class Encoder(nn.Module, ABC):
    """Built from the `resources` that `prepare` finds in the training text, such as a vocabulary."""

    #: Defaults, chosen on CoNLL-2003's development set; those for fine-tuning are the customary ones.
    learning_rate: float
    dropout: float
    batch_size = 32

    def __init__(self, settings: EncoderSettings, resources: Resources, tags: int) -> None:
        super().__init__()
        self.resources = resources
        self.drop = nn.Dropout(self.dropout if settings.dropout is None else settings.dropout)

    @classmethod
    @abstractmethod
    def prepare(cls, settings: EncoderSettings, text: Text) -> Resources: ...

    def prepare_again(self, settings: EncoderSettings, text: Text) -> Resources:
        """`prepare`, as it was done for this encoder."""
        return self.prepare(settings, text)

    @abstractmethod
    def inputs(self, text: Text) -> Matrix: ...

    def training_inputs(self, text: Text) -> Matrix:
        """`inputs` for the text that `prepare` had."""
        return self.inputs(text)

    @abstractmethod
    def forward(self, inputs: Any, offsets: Tensor) -> Tensor:
        """Scores (tokens, tags)."""

    def initialise(self, settings: EncoderSettings) -> None:
        """Set weights that do not start at random."""


class SparseEncoder(Encoder):
    """The perceptron's own features; under a CRF head, the classic linear CRF."""

    learning_rate, dropout, batch_size = 0.1, 0.4, 64

    def __init__(self, settings: EncoderSettings, resources: Resources, tags: int) -> None:
        super().__init__(settings, resources, tags)
        self.templates, width = json_of_array(resources["templates"].numpy(force=True))
        self.featurizer = Featurizer(templates_for(self.templates, width), {})
        self.featurizer.restore({name: part.numpy(force=True) for name, part in resources.items()})
        self.table = nn.EmbeddingBag(len(self.featurizer), tags, mode="sum", sparse=True, padding_idx=0)
        nn.init.zeros_(self.table.weight)

    @classmethod
    def prepare(cls, settings: EncoderSettings, text: Text) -> Resources:
        featurizer = Featurizer(templates_for(settings.features, len(text.columns)), {})
        if any(template.paired for template in featurizer.templates):
            raise InputError("templates with the previous tag need the perceptron")
        featurizer.count_usual_tags([text])
        featurizer(text, grow=True)
        return {name: torch.from_numpy(part) for name, part in featurizer.state().items()} | {
            "templates": torch.from_numpy(array_of_json([list(map(str, featurizer.templates)), len(text.columns)]))
        }

    def prepare_again(self, settings: EncoderSettings, text: Text) -> Resources:
        """With this encoder's own templates, since a preset or a file may hold others by now."""
        return self.prepare(replace(settings, features=self.templates), text)

    def inputs(self, text: Text) -> Matrix:
        return Bags(torch.from_numpy(self.featurizer(text).ids))

    def training_inputs(self, text: Text) -> Matrix:
        return Bags(torch.from_numpy(self.featurizer(text, held_out=True).ids))

    def forward(self, inputs: Bags, offsets: Tensor) -> Tensor:
        return self.table(
            inputs.ids, per_sample_weights=self.drop(torch.ones_like(inputs.ids, dtype=self.table.weight.dtype))
        )


class BiLSTM(Encoder):
    """A BiLSTM over embeddings of words and of further columns, and a BiLSTM over each word's characters."""

    learning_rate, dropout = 0.006, 0.4
    LETTERS, LETTER_SIZE, COLUMN_SIZE, WORD_DROPOUT = 16, 32, 16, 0.1

    def __init__(self, settings: EncoderSettings, resources: Resources, tags: int) -> None:
        super().__init__(settings, resources, tags)
        *self.values, letters = json_of_array(resources["vocabularies"].numpy(force=True))
        self.letter_numbers = {letter: number for number, letter in enumerate(letters, 2)}
        sizes = [settings.hidden_size] + [self.COLUMN_SIZE] * (len(self.values) - 1)
        self.columns = nn.ModuleList(
            nn.Embedding(len(known) + 1, size) for known, size in zip(self.values, sizes, strict=True)
        )
        nn.init.normal_(self.columns[0].weight, std=0.1)  # type: ignore[arg-type]
        self.letters = nn.Embedding(len(letters) + 2, self.LETTER_SIZE)  # 0 pads and 1 is unknown
        self.spelling = nn.ModuleList(
            nn.LSTM(self.LETTER_SIZE, 2 * self.LETTER_SIZE, batch_first=True) for _ in range(2)
        )
        self.context = nn.LSTM(
            sum(sizes) + 4 * self.LETTER_SIZE, settings.hidden_size, batch_first=True, bidirectional=True
        )
        self.output = nn.Linear(2 * settings.hidden_size, tags)

    @staticmethod
    def _columns(text: Text) -> list[Column]:
        words = text.columns[0]
        return [words.renamed(TRANSFORMS["zeros"](word.lower()) for word in words.values), *text.columns[1:]]

    @classmethod
    def prepare(cls, settings: EncoderSettings, text: Text) -> Resources:
        common = [[value for value, count in column.counts().items() if count > 1] for column in cls._columns(text)]
        return {
            "vocabularies": torch.from_numpy(array_of_json([*common, sorted(set("".join(text.columns[0].values)))]))
        }

    def inputs(self, text: Text) -> Matrix:
        """A token's row has its columns' numbers, then its letters; of a long word, those at both ends."""
        half, words = self.LETTERS // 2, text.columns[0]
        spelled = [word if len(word) <= self.LETTERS else word[:half] + word[-half:] for word in words.values]
        letters = [
            [self.letter_numbers.get(x, 1) for x in word or " "] + [0] * (self.LETTERS - len(word or " "))
            for word in spelled
        ]
        numbers = [
            torch.from_numpy(column.numbered(known))[:, None] + 1
            for column, known in zip(self._columns(text), self.values, strict=True)
        ]
        return Bags(
            torch.cat(
                [
                    *numbers,
                    torch.tensor(letters, dtype=torch.int64).view(-1, self.LETTERS)[torch.from_numpy(words.codes)],
                ],
                1,
            ).int()
        )

    @torch.autocast("cpu", enabled=False)  # on many CPUs, oneDNN has no LSTM in bfloat16
    def forward(self, inputs: Bags, offsets: Tensor) -> Tensor:
        numbers, letters = inputs.ids[:, : len(self.columns)], inputs.ids[:, len(self.columns) :]
        if self.training:
            numbers = numbers * (torch.rand(numbers.shape, device=numbers.device) > self.WORD_DROPOUT)
        embedded = [embedding(column) for embedding, column in zip(self.columns, numbers.T, strict=True)]
        tokens = self.drop(torch.cat([*embedded, self._spelled(letters)], 1))
        lengths = offsets.diff()[offsets.diff() > 0]
        live = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
        padded = tokens.new_zeros(*live.shape, tokens.shape[1]).masked_scatter(live[..., None], tokens)
        states = self.context(pack_padded_sequence(padded, lengths.cpu(), True, enforce_sorted=False))[0]
        return self.output(self.drop(pad_packed_sequence(states, True)[0][live]))

    def _spelled(self, letters: Tensor) -> Tensor:
        """Each distinct word is read once in each direction. Padding comes last, so it affects nothing."""
        letters, word_of = letters.unique(dim=0, return_inverse=True)
        last = (letters > 0).sum(1, keepdim=True) - 1
        steps = torch.arange(int(last.max()) + 1, device=letters.device)
        ways = letters[:, : len(steps)], letters.gather(1, (last - steps).clamp(min=0))
        states = [lstm(self.letters(way))[0] for lstm, way in zip(self.spelling, ways, strict=True)]
        return torch.cat(states, 2)[torch.arange(len(last)), last[:, 0]][word_of]


class _Pretrained(Encoder):
    def prepare_again(self, settings: EncoderSettings, text: Text) -> Resources:
        """The resources do not depend on the text."""
        return self.resources


class FrozenTransformer(_Pretrained):
    """A linear layer over a frozen encoder's cached word vectors."""

    learning_rate, dropout, batch_size = 0.006, 0.15, 64

    def __init__(self, settings: EncoderSettings, resources: Resources, tags: int) -> None:
        super().__init__(settings, resources, tags)
        fingerprint, size = json_of_array(resources["encoder"].numpy(force=True))
        self.frozen = FrozenEncoder(str(settings.pretrained), settings.layers, settings.device, fingerprint)
        self.output = nn.Linear(size, tags)

    @classmethod
    def prepare(cls, settings: EncoderSettings, text: Text) -> Resources:
        transformer = Transformer.pretrained(str(settings.pretrained), settings.layers)
        return {"encoder": torch.from_numpy(array_of_json([transformer.fingerprint(), transformer.size]))}

    def inputs(self, text: Text) -> Matrix:
        self.frozen.device = self.output.weight.device
        return Dense(self.frozen(text))

    def forward(self, inputs: Dense, offsets: Tensor) -> Tensor:
        return self.output(self.drop(inputs.values.to(self.output.weight.dtype)))


class TunedTransformer(_Pretrained):
    """A transformer that is trained too. Its tokenizer and weights are saved with the model."""

    learning_rate, dropout = 5e-5, 0.1

    def __init__(self, settings: EncoderSettings, resources: Resources, tags: int) -> None:
        super().__init__(settings, resources, tags)
        config, window, *space = json_of_array(resources["config"].numpy(force=True))  # formats 1 and 2 have no space
        with quiet_transformers() as transformers:
            from tokenizers import Tokenizer

            model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**config), dtype=torch.float32)
        tokenizer = Tokenizer.from_str(text_of_array(resources["tokenizer"].numpy(force=True)))
        self.transformer = Transformer(model, tokenizer, window, settings.layers or [-1], *space)
        self.output = nn.Linear(self.transformer.size, tags)
        for name, parameter in model.named_parameters():
            parameter.requires_grad_("pooler" not in name)  # it is not used

    @classmethod
    def prepare(cls, settings: EncoderSettings, text: Text) -> Resources:
        transformer = Transformer.pretrained(str(settings.pretrained), settings.layers)
        config = json.loads(transformer.model.config.to_json_string(use_diff=False))
        return {
            "config": torch.from_numpy(array_of_json([config, transformer.window, transformer.space])),
            "tokenizer": torch.from_numpy(array_of_text(transformer.tokenizer.to_str())),
        }

    def initialise(self, settings: EncoderSettings) -> None:
        self.transformer.load_state_dict(Transformer.pretrained(str(settings.pretrained), settings.layers).state_dict())

    def inputs(self, text: Text) -> Matrix:
        return self.transformer.pieces(text)

    def forward(self, inputs: Any, offsets: Tensor) -> Tensor:
        return self.output(self.drop(self.transformer(inputs, offsets).to(self.output.weight.dtype)))
