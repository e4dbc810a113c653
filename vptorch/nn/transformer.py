"""A vector per word from a Hugging Face encoder: that of the word's first piece."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from xxhash import xxh3_64

from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.ops.matrices import Sparse
from vptorch.ops.packing import offsets_of, padded_groups

BATCH_PIECES = 4096


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Yield the library, without its reports on loading."""
    try:
        import transformers
    except ImportError:
        raise InputError(
            "a Hugging Face encoder needs the transformers package: install vptorch[transformers]"
        ) from None
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


class Transformer(nn.Module):
    """Word vectors are the mean of the chosen `layers`; 0 is the embeddings and −1 the last."""

    auto_class, kind = "AutoModel", "encoder"  # what loads it, and what errors call it

    def __init__(self, model: Any, tokenizer: Any, window: int, layers: Sequence[int], space: str = "") -> None:
        """`tokenizer` is a `tokenizers.Tokenizer`, and `window` the most pieces that the model takes at once.

        `space` is put before each word.
        """
        super().__init__()
        depth = model.config.num_hidden_layers
        if not layers or not all(-depth - 1 <= layer <= depth for layer in layers):
            raise InputError(f"the encoder's layers run from 0 to {depth}, got {list(layers)}")
        self.model, self.tokenizer, self.window, self.layers = model, tokenizer, window, list(layers)
        self.space = space
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a corpus is text
        probe = tokenizer.encode(["a"], is_pretokenized=True)
        inner = [place for place, word in enumerate(probe.word_ids) if word is not None]
        self._opening, self._closing = probe.ids[: inner[0]], probe.ids[inner[-1] + 1 :]

    @property
    def size(self) -> int:
        return self.model.config.hidden_size

    @classmethod
    def pretrained(cls, name: str, layers: Sequence[int] | None) -> Self:
        """Load an encoder. By default, the layers are the upper half."""
        with quiet_transformers() as transformers:
            try:
                tokenizer = transformers.AutoTokenizer.from_pretrained(
                    name, add_prefix_space=True, trust_remote_code=False
                )
                loader = getattr(transformers, cls.auto_class)
                model = loader.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
            except (OSError, ValueError, ImportError) as error:
                cause = str(error).strip().partition("\n")[0][:200]
                raise InputError(
                    f"cannot load the {cls.kind} {name!r} ({cause}); name a Hub model or a folder"
                ) from None
        if not tokenizer.is_fast:
            raise InputError(
                f"the {cls.kind} {name!r} has no fast tokenizer, only {type(tokenizer).__name__}: choose one with a "
                "tokenizer.json, or compute its word vectors yourself and pass them as vectors"
            )
        depth = model.config.num_hidden_layers
        window = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 514) - 2)
        layers = layers or list(range(depth // 2 + 1, depth + 1))
        transformer = cls(model.eval(), tokenizer.backend_tokenizer, window, layers)
        transformer.space = " " if transformer._needs_space() else ""
        return transformer

    def _needs_space(self) -> bool:
        """Whether the tokenizer marks the start of a word only if it is given the space before it."""
        bare, spaced, pair = self._ids(["a", " a", "a a"])
        return bare != spaced and pair == bare + spaced

    def _ids(self, words: list[str]) -> list[list[int]]:
        encoded = self.tokenizer.encode_batch([[word] for word in words], True, add_special_tokens=False)
        return [encoding.ids for encoding in encoded]

    def pieces(self, text: Text) -> Sparse:
        """Return each token's piece ids. Every token has at least one."""
        words = text.columns[0]
        blank, *pieces = self._ids([self.space + word for word in ["_", *words.values]])
        pieces = [word or blank for word in pieces]
        ids = torch.tensor([piece for word in pieces for piece in word], dtype=torch.int64)
        of_words = Sparse(ids, ids.float(), offsets_of(ids.new_tensor(list(map(len, pieces)))))
        return of_words[torch.from_numpy(words.codes)]

    def forward(self, pieces: Sparse, offsets: Tensor) -> Tensor:
        """Return (tokens, size). A long sentence is read in overlapping windows, each word where it is central."""
        room = self.window - len(self._opening) - len(self._closing)
        bounds, firsts = pieces.offsets[offsets].tolist(), pieces.offsets[:-1]
        windows = []  # first piece, last + 1, and the first piece that it answers for
        for first, stop in pairwise(bounds):
            if stop > first:
                _, *later = *range(first, stop - room, max(1, room // 2)), max(first, stop - room)
                windows.append((first, min(first + room, stop), first))
                windows += [(start, start + room, start + room // 4) for start in later]
        starts, stops, answers = offsets.new_tensor(windows).view(-1, 3).T.contiguous()
        window_of = torch.searchsorted(answers, firsts, right=True) - 1
        lengths, lead = stops - starts, len(self._opening)
        vectors = pieces.values.new_zeros(len(firsts), self.size)
        row_of = torch.empty_like(starts)
        for members, mask in self._batches(lengths):
            ids = pieces.ids[(starts[members, None] + torch.arange(mask.shape[1], device=mask.device)) * mask]
            ids = nn.functional.pad(ids, (lead, len(self._closing)))
            ids[:, :lead] = ids.new_tensor(self._opening)
            for place, piece in enumerate(self._closing):
                ids.scatter_(1, lengths[members, None] + lead + place, piece)
            attended = (
                torch.arange(ids.shape[1], device=ids.device) < lengths[members, None] + ids.shape[1] - mask.shape[1]
            )
            states = self._layers(ids, attended.long())
            row_of.fill_(-1)[members] = torch.arange(len(members), device=ids.device)
            words = (row_of[window_of] >= 0).nonzero()[:, 0]
            where = row_of[window_of[words]], firsts[words] - starts[window_of[words]] + lead
            vectors[words] = torch.stack([layer[where] for layer in states]).mean(0).to(vectors.dtype)
        return vectors

    def _layers(self, ids: Tensor, attended: Tensor) -> list[Tensor]:
        """Return the outputs (windows, pieces, size) whose mean is read."""
        states = self.model(input_ids=ids, attention_mask=attended, output_hidden_states=True).hidden_states
        return [states[layer] for layer in self.layers]

    def _batches(self, lengths: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield windows of similar length, and their masks."""
        order = lengths.argsort(stable=True)  # the groups then follow the lengths closely, and need little padding
        for members, _, mask in padded_groups(offsets_of(lengths[order]), BATCH_PIECES):
            yield order[members], mask

    def fingerprint(self) -> str:
        """Return a checksum that tells this encoder's weights and settings from another's."""
        digest = xxh3_64(
            repr((self.window, self.layers, self.tokenizer.get_vocab_size())).encode() + self.space.encode()
        )
        for name, parameter in self.model.named_parameters():
            if "pooler" not in name:  # unused, and random where the checkpoint has none
                digest.update(
                    parameter.detach().flatten()[:: 1 + parameter.numel() // 4096].cpu().contiguous().numpy().data
                )
        return digest.hexdigest()
