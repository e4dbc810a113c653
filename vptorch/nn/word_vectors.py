"""`WordVectors` from a file of static vectors, or from the input embeddings of a Hugging Face encoder."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from vptorch.data.formats.vector_files import read_vectors
from vptorch.data.unicode import nfc
from vptorch.errors import InputError
from vptorch.features.clustering import clustered
from vptorch.features.word_vectors import WordVectors
from vptorch.nn.transformer import Transformer

FILE_SUFFIXES = (".txt", ".vec", ".tsv", ".gz", ".bin")


def word_vectors_from(source: str) -> WordVectors:
    """A process remembers the last result while its files stay as they are, since searches fit many times."""
    path = Path(source)
    files = [file for file in [path, *path.glob("*")] if file.is_file()]
    return _remembered(source, tuple((file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files))


@lru_cache(maxsize=1)
def _remembered(source: str, _stamps: object) -> WordVectors:
    path = Path(source)
    if path.is_dir() or not (path.exists() or path.suffix.lower() in FILE_SUFFIXES):
        return _of_encoder(source)
    words, vectors = read_vectors(source)
    if not (vectors != vectors[0]).any():
        raise InputError(f"{source}: all its words have the same vector, which tells a tagger nothing")
    return clustered(words, [], vectors, np.arange(len(words)))


def _of_encoder(name: str) -> WordVectors:
    """Whatever its marks are, a piece begins a word if the tokenizer writes a space between it and the one before."""
    with torch.random.fork_rng([]):
        transformer = Transformer.pretrained(name, None)
    tokenizer, table = transformer.tokenizer, transformer.model.get_input_embeddings().weight.numpy(force=True)
    lead = tokenizer.encode("a", add_special_tokens=False).ids
    written = tokenizer.decode_batch([[*lead, row] for row in range(min(len(table), tokenizer.get_vocab_size()))])
    before = tokenizer.decode(lead)
    openers: dict[str, int] = {}
    continuers: dict[str, int] = {}
    for row, text in enumerate(text.removeprefix(before) for text in written):
        if text.strip() and "\ufffd" not in text:  # neither a special piece, nor part of a character
            (openers if text[0] == " " else continuers).setdefault(nfc(text.strip()), row)
    rows = np.array([*openers.values(), *continuers.values()])
    return clustered(list(openers), list(continuers), table[rows], rows.argsort())
