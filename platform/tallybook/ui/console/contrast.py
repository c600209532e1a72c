"""Picks out the part in which two texts differ, so that a page never shows them as equal."""

import re
import unicodedata
from bisect import bisect_left
from dataclasses import dataclass

SHORT = 40  # the difference between texts of up to this length is plain to see
AROUND, MOST_MARKED = 20, 80  # the characters that are shown on each side of the differing part, and of that part


@dataclass(frozen=True)
class Excerpt:
    before: str
    differing: str
    after: str
    is_cut: bool  # whether it leaves some of the text out


def contrast(old: str, new: str) -> tuple[Excerpt, Excerpt] | None:
    """Return an excerpt of each text, or None if the texts themselves show their difference."""
    start = _shared_start(old, new)
    end = _shared_start(old[start:][::-1], new[start:][::-1])
    parts = [text[start : len(text) - end] for text in (old, new)]
    marked = [_revealed(_without_middle(part)) for part in parts]
    if max(len(old), len(new)) <= SHORT and marked == parts and "".join(parts).isascii():
        return None
    before = "…" * (start > AROUND) + old[max(start - AROUND, 0) : start]
    after = old[len(old) - end :][:AROUND] + "…" * (end > AROUND)
    is_cut = max(start, end) > AROUND or max(map(len, parts)) > MOST_MARKED
    return Excerpt(before, marked[0], after, is_cut), Excerpt(before, marked[1], after, is_cut)


def _shared_start(one: str, other: str) -> int:
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: one[:length] != other[:length])


def _without_middle(text: str) -> str:
    return text if len(text) <= MOST_MARKED else f"{text[: MOST_MARKED // 2]}…{text[-MOST_MARKED // 2 :]}"


def _revealed(text: str) -> str:
    """Spell out what a screen hides: invisible characters, accents that stand apart from their letter, and spaces.

    A single space between words is left, and so are the vowel signs of scripts that are written with them.
    """
    spelled = "".join(
        character
        if character.isprintable() and not (unicodedata.category(character) == "Mn" and previous.isascii())
        else f"<U+{ord(character):04X}>"
        for previous, character in zip(f" {text}", text, strict=False)
    )
    return re.sub(r"^ +| +$| {2,}", lambda spaces: "␣" * len(spaces[0]), spelled)
