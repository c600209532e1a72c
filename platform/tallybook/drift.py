"""The columns that files have and a source's config neither reads nor ignores."""

import glob
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tallybook.ledger.entry import Entry


def not_ignored(headers: Iterable[str], ignore: tuple[str, ...]) -> list[str]:
    """Return, once each, the headers that match no pattern of a config's `ignore`."""
    return [header for header in dict.fromkeys(headers) if not (ignore and _is_ignored(header, ignore))]


def unread_columns(entry: "Entry", fingerprint: str) -> list[str]:
    """Return the columns that a loaded delivery left unread under the config with this fingerprint."""
    staged = entry.read_manifest().staged.get(fingerprint) if entry.status == "loaded" else None
    return staged.unknown_columns if staged else []


@lru_cache(maxsize=4096)
def _is_ignored(header: str, patterns: tuple[str, ...]) -> bool:
    """Try each pattern as written too: `_*` has no letters to be matched loosely by."""
    from tallybook.formats.header import plain  # it brings in Arrow, which most commands start without

    return any(
        fnmatchcase(fold(header), "*".join(glob.escape(fold(part)) for part in pattern.split("*")))
        for pattern in patterns
        for fold in (plain, str.casefold)
    )
