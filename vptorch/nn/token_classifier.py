"""A Hugging Face token classifier's tags for words: those of each word's first piece."""

from __future__ import annotations

from contextlib import nullcontext

import torch
from torch import Tensor

from vptorch.data.text import Text
from vptorch.nn.frozen import BFLOAT16_FROM, has_bfloat16
from vptorch.nn.transformer import Transformer


class TokenClassifier(Transformer):
    """Its vectors are the scores of its `labels`."""

    auto_class, kind = "AutoModelForTokenClassification", "token classifier"

    @property
    def labels(self) -> list[str]:
        return [name for _, name in sorted(self.model.config.id2label.items())]

    @property
    def size(self) -> int:
        return self.model.config.num_labels

    def _layers(self, ids: Tensor, attended: Tensor) -> list[Tensor]:
        return [self.model(input_ids=ids, attention_mask=attended).logits]

    @torch.no_grad()
    def probabilities(self, text: Text, device: torch.device) -> Tensor:
        """Return each label's probability (tokens, labels), on the CPU."""
        rounds = device.type == "cpu" and self.model.config.hidden_size >= BFLOAT16_FROM and has_bfloat16()
        pieces, offsets = self.to(device).pieces(text).to(device), torch.from_numpy(text.offsets).to(device)
        with torch.autocast("cpu", torch.bfloat16) if rounds else nullcontext():
            return self(pieces, offsets).float().softmax(1).cpu()
