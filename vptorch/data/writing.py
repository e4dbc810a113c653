"""Sharing a folder between writers and readers, in any number of processes and threads."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from vptorch.data.files import Source, write_atomically

Result = TypeVar("Result")
LOCK = ".vptorch.lock"
PAUSES = [0.001 * 2**attempt for attempt in range(9)]  # seconds; half a second in all


def obstacle(folder: Source) -> Path | None:
    """Return the existing path that keeps files from being written in `folder`, if there is one.

    This tries, since permissions do not tell on every system, or for every user.
    """
    nearest = next(path for path in (Path(folder), *Path(folder).absolute().parents) if path.exists())
    probe = nearest / f".{uuid.uuid4().hex}.partial"
    try:
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError:
        return nearest
    return None


def patiently(action: Callable[[], Result]) -> Result:
    """Return an action's result, retrying while another process has just removed a file or, on Windows, holds it."""
    for pause in PAUSES:
        with suppress(FileNotFoundError, PermissionError):
            return action()
        time.sleep(pause)
    return action()


def replace_file(path: Path, content: bytes | memoryview) -> None:
    """Replace a file in one step, even if a reader has it open for a moment."""
    patiently(lambda: write_atomically(path, content))


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make a folder, wait for its other writers, and clear up after any that was killed. Readers need no lock."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK):  # the system releases it when its process ends
        try:
            for unfinished in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
                with suppress(OSError):
                    unfinished.unlink()
            yield
        finally:
            with suppress(OSError):  # on Windows, the library removes it
                (folder / LOCK).unlink()
