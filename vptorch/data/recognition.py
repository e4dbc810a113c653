"""Finding the scheme of a corpus's span tags, and refusing tags that would come back as others."""

from collections.abc import Callable, Iterable

from numpy.typing import NDArray

from vptorch.data.spans import POSITIONS, Position, closest_scheme, letters_of, spell_tag, split_tag
from vptorch.data.text import Column
from vptorch.errors import InputError

Locate = Callable[[str], str]  # from a tag to its first place in the corpus
REWRITE = "Correct the tags, or set scheme to the one that they should be rewritten in, or to 'plain'"


def check_spelling(tags: list[str], spelling: str, locate: Locate) -> None:
    """Refuse any of these tags that is no span tag in the spelling."""
    examples = ", ".join(dict.fromkeys(spell_tag(letter, "X", spelling) for letter in "BI"))
    for tag in tags:
        # Among types without a letter, E-MAIL is one, but B-PER is in another spelling, and ORG|LOC is a stack.
        foreign = spelling == "X" and (tag[:2] in ("B-", "I-") or "|" in tag)
        if foreign or split_tag(tag, spelling) is None:
            raise InputError(
                f"{locate(tag)}: {tag!r} is not a span tag such as {examples} or O. Correct it, or set scheme to "
                "'plain' if tags are plain classes, or to 'IO' if all of them are types without a letter"
            )


def recognised_scheme(
    corpus: Iterable[tuple[Column, NDArray]], tags: list[str], spelling: str, known: str | None, locate: Locate
) -> str:
    """Return the scheme of a corpus of tags and sentence offsets.

    A model that is trained further has a `known` scheme, and `tags` are then only those that it lacks.
    """
    letters = {tag: part[0] for tag in tags if (part := split_tag(tag, spelling)) and part[0] != "O"}
    if known and (known != "IO" or set(letters.values()) <= {"I"}):  # IO may be a sample of another scheme
        scheme, faults = known, 0
    else:
        scheme, faults = closest_scheme(corpus)
    for tag, letter in letters.items():
        if letter not in letters_of(scheme):
            cause = f"the model's scheme is {scheme}" if known else f"the other tags are {scheme}. {REWRITE}"
            raise InputError(f"{locate(tag)}: {tag!r} has a letter that does not belong here: {cause}")
    edges = {letter for letter in letters_of(scheme) if POSITIONS[letter] != Position.INSIDE}
    if faults and not known and (missing := edges - set(letters.values())):
        raise InputError(
            f"the tags follow no known scheme: they are closest to {scheme}, which would write the letter "
            f"{min(missing)}, and they never do. {REWRITE}"
        )
    return scheme
