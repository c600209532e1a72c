"""Compares a file's headers with the names in a config."""

import glob
import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name without its letter case, spacing and punctuation."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in folded if unicodedata.category(c)[0] in "LNM") or folded.strip()


@lru_cache(maxsize=4096)
def snake_case(header: str) -> str:
    """Return a header in snake_case. Latin letters lose their accents, and other scripts are unchanged."""
    text = unicodedata.normalize(
        "NFKC", re.sub("(?<=[a-zA-Z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", header))
    )
    text = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text)
    spaced = "".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in text.replace("%", " pct "))
    return "_".join(spaced.casefold().split())


def unit_of(header: str) -> str:
    """Return the currency signs and % in a header."""
    return "".join(sorted({sign for sign in header if sign == "%" or unicodedata.category(sign) == "Sc"}))


def not_ignored(headers: Iterable[str], ignore: tuple[str, ...]) -> list[str]:
    """Return, once each, the headers that match no pattern of a config's `ignore`."""
    return [header for header in dict.fromkeys(headers) if not (ignore and _is_ignored(header, ignore))]


@lru_cache(maxsize=4096)
def _is_ignored(header: str, patterns: tuple[str, ...]) -> bool:
    """Match a header against the patterns, both loosely and as written, since `_*` has no letters to match."""
    return any(
        fnmatchcase(fold(header), "*".join(glob.escape(fold(part)) for part in pattern.split("*")))
        for pattern in patterns
        for fold in (plain, str.casefold)
    )
