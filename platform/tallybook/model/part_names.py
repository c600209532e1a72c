"""Matches the parts of one delivery to those of another, ignoring the numbers and random ids in their names."""

import re
from collections.abc import Iterable

EXTENSIONS = re.compile(r"(\.[a-z][a-z\d]*)+$")
STAMP = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?<![a-z\d])(?=[a-f]*\d)[\da-f]{6,}(?![a-z\d])|\d+")


def by_stem(names: Iterable[str]) -> dict[str, str]:
    """Return one name for each stem. A stem is a name without its numbers, random ids, punctuation and extensions."""
    return {_stem(name): name for name in sorted(names, reverse=True)}


def _stem(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", STAMP.sub(" ", EXTENSIONS.sub("", name.lower()))))
