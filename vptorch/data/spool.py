"""A list on disk, for corpora larger than memory."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Generic, TypeVar

from vptorch.errors import InputError

Item = TypeVar("Item", bound=Sized)
Result = TypeVar("Result", bound=Sized)


class Spool(Generic[Item]):
    """Pieces of a corpus in an unnamed file under `folder`, which vanishes with the process however that ends."""

    def __init__(self, pieces: Iterable[Item], folder: str) -> None:
        self.folder = folder
        self.sizes: list[int] = []
        self._starts: list[int] = []
        try:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - closed with this object
            for piece in pieces:
                self._starts.append(self._file.tell())
                self.sizes.append(len(piece))
                pickle.dump(piece, self._file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise InputError(f"cannot keep the streamed corpus in {folder}: {error.strerror}") from None

    def __getitem__(self, number: int) -> Item:
        self._file.seek(self._starts[number])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Item]:
        return (self[number] for number in range(len(self.sizes)))

    def __len__(self) -> int:
        """Return the number of examples in all pieces."""
        return sum(self.sizes)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


def pieces_of(corpus: Item | Spool[Item]) -> Iterable[Item]:
    """Return the pieces of a spooled corpus, or one in memory as its only piece."""
    return corpus if isinstance(corpus, Spool) else [corpus]


def mapped(corpus: Item | Spool[Item], function: Callable[[Item], Result]) -> Result | Spool[Result]:
    """Return the corpus with a function applied to each piece, on disk if it was there."""
    return Spool(map(function, corpus), corpus.folder) if isinstance(corpus, Spool) else function(corpus)
