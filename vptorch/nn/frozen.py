"""A pretrained encoder that training leaves as it is, and the cache of its vectors."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from xxhash import xxh3_64

from vptorch.data.files import write_atomically
from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.nn.transformer import Transformer

CACHE_FROM = 1000  # tokens; fewer are quicker to compute again than to keep


class FrozenEncoder:
    """A pretrained encoder by name, loaded when it is first needed. A saved model holds its name and fingerprint."""

    def __init__(self, name: str, layers: Sequence[int] | None, fingerprint: str | None = None) -> None:
        self.name, self.layers, self.fingerprint = name, layers, fingerprint
        self.device = torch.device("cpu")
        self._transformer: Transformer | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_transformer": None}

    def transformer(self) -> Transformer:
        if self._transformer is None:
            with torch.random.fork_rng([]):
                transformer = Transformer.pretrained(self.name, self.layers)
            if self.fingerprint not in (None, transformer.fingerprint()):
                transformer.space = ""  # models of formats 1 and 2 put none before a word
            if self.fingerprint not in (None, fingerprint := transformer.fingerprint()):
                raise InputError(f"the encoder {self.name!r} has changed since this model was trained with it")
            self._transformer, self.fingerprint = transformer, fingerprint
        return self._transformer.to(self.device)

    def __call__(self, text: Text) -> Tensor:
        """Return vectors (tokens, size), rounded to float16. Those of a labelled corpus are cached on disk."""
        if not text.columns:
            raise InputError("an encoder reads words, but these tokens are feature dicts; pass vectors instead")
        if text.tags is None or text.tokens < CACHE_FROM:
            return self._compute(text).float()
        if self.fingerprint is None:
            self.transformer()
        digest = xxh3_64(repr((self.fingerprint, text.columns[0].values)).encode())
        for part in (text.columns[0].codes, text.offsets):
            digest.update(part.tobytes())
        path = cache_folder() / f"{digest.hexdigest()}.safetensors"
        with suppress(OSError, safetensors.SafetensorError):
            return safetensors.torch.load_file(path)["vectors"].float()
        vectors = self._compute(text)
        with suppress(OSError):  # a cache that cannot be written costs only time
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, safetensors.torch.save({"vectors": vectors}))
        return vectors.float()

    @torch.no_grad()
    def _compute(self, text: Text) -> Tensor:
        transformer = self.transformer()
        pieces, offsets = transformer.pieces(text).to(self.device), torch.from_numpy(text.offsets).to(self.device)
        return transformer(pieces, offsets).half().cpu()


def cache_folder() -> Path:
    return Path(os.environ.get("VPTORCH_CACHE") or Path.home() / ".cache" / "vptorch")
