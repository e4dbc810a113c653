"""Dense token vectors beside the sparse features: the user's own, or a frozen encoder's."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.nn.frozen import FrozenEncoder

SPREAD = 3.0


@dataclass
class TokenVectors:
    """Vectors are centred and scaled to a length of about `SPREAD`, whatever their units."""

    encoder: FrozenEncoder | None
    mean: Tensor
    factor: Tensor

    @classmethod
    def fit(cls, text: Text, encoder: FrozenEncoder | None) -> tuple[TokenVectors, Tensor]:
        """Also returns the text's scaled vectors."""
        vectors = _raw(text, encoder)
        deviation, mean = torch.std_mean(vectors[:: 1 + len(vectors) // 20_000].double(), 0, correction=0)
        scaling = cls(encoder, mean.float(), (SPREAD / len(mean) ** 0.5 / deviation).float().nan_to_num(posinf=0))
        return scaling, scaling._scaled(vectors)

    def __len__(self) -> int:
        return len(self.mean)

    def __call__(self, text: Text) -> Tensor:
        if not text.tokens:
            return self.mean.new_zeros(0, len(self))
        if (vectors := _raw(text, self.encoder)).shape[1] != len(self):
            raise InputError(f"the model reads vectors of size {len(self)}, got size {vectors.shape[1]}")
        return self._scaled(vectors)

    def _scaled(self, vectors: Tensor) -> Tensor:
        return (vectors.sub_(self.mean) if self.encoder else vectors - self.mean).mul_(self.factor)


def _raw(text: Text, encoder: FrozenEncoder | None) -> Tensor:
    if (encoder is None) == (text.vectors is None):
        raise InputError("give either vectors or an encoder" if encoder else "this model needs the tokens' vectors")
    return encoder(text) if encoder else torch.from_numpy(text.vectors)
