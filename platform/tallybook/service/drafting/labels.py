"""Reads what the samples' names say besides a date: whether a file is full or changes, and which region it holds."""

import glob
import os
import re
from collections.abc import Sequence

from tallybook.config.date_format import format_pattern
from tallybook.model.dating import ENDING, QUARTER_OR_WEEK, YEAR_FIRST

FULL = {"full", "snapshot", "snapshots", "complete", "baseline", "initial"}
CHANGES = {"delta", "deltas", "change", "changes", "incr", "incremental", "cdc", "update", "updates", "diff"}
NUMBER = r"\d+"


def load_patterns(names: Sequence[str]) -> dict[str, str] | None:
    """Return name patterns for snapshots and for deltas, if a word such as "full" or "changes" tells the two apart."""
    words = {name: set(re.findall(r"[^\W\d_]+", name.lower())) for name in names}
    shared = set.intersection(*words.values())
    for marks, kind, other in (FULL, "snapshot", "delta"), (CHANGES, "delta", "snapshot"):
        if marked := [name for name in names if words[name] & marks - shared]:
            groups = {kind: marked, other: [name for name in names if name not in marked]}
            if groups[other]:
                return {
                    kind: _glob(groups[kind], set.intersection(*map(words.__getitem__, groups[kind])) - shared)
                    for kind in ("snapshot", "delta")
                }
    return None


def _glob(names: list[str], words: set[str]) -> str:
    if marks := sorted(words & (FULL | CHANGES)):
        return f"*{marks[0]}*"
    start = os.path.commonprefix([re.split(r"\d", name)[0] for name in names])  # noqa: RUF071 (names, not paths)
    return glob.escape(start) + ("[0-9]*" if all(name[len(start) :][:1].isdigit() for name in names) else "*")


def label_pattern(names: Sequence[str], date_format: str | None, *, numbers: bool) -> str | None:
    """Return a `from_name` pattern for the part in which the names differ. With `numbers`, that may be a number."""
    pieces = [_pieces(name, date_format, numbers) for name in names]
    before = _shared_start(pieces)
    after = _shared_start([own[len(before) :][::-1] for own in pieces])[::-1]
    middles = [own[len(before) : len(own) - len(after)] for own in pieces]
    if not all(middles) or any(NUMBER in piece and piece != NUMBER for middle in middles for piece in middle):
        return None
    date = next((place for place, piece in enumerate(after) if NUMBER in piece), None)
    end = "".join(after) + r"(?:\.\w+)*$" if date is None else "".join(after[: date + 1])
    pattern = f"^{''.join(before)}(.+?){end}"
    return pattern if all(re.search(pattern, name) for name in names) else None


def _pieces(name: str, date_format: str | None, numbers: bool) -> list[str]:
    """Split a name into regular expressions: one for each date, word and separator."""
    stem, pieces, place = ENDING.sub("", name), [], 0
    dates = [format_pattern(date_format)] if date_format else [YEAR_FIRST, QUARTER_OR_WEEK]
    while place < len(stem):
        if date := next(filter(None, (pattern.match(stem, place) for pattern in dates)), None):
            text = date[0]
            shape = re.sub(r"\d+|[A-Za-z]+|.", _any_like, text)
            pieces.append(rf"\d{{{len(text) - 1}}}\d+" if shape == NUMBER else shape)  # not just any number
        else:
            text = re.findall(r"(?s)\d+|[^\W\d_]+|.", stem[place:])[0]
            if text.lower() in FULL | CHANGES:
                pieces.append("[A-Za-z]+")
            else:
                pieces.append(NUMBER if text.isdigit() and not numbers else re.escape(text))
        place += len(text)
    return pieces


def _any_like(match: re.Match[str]) -> str:
    return NUMBER if match[0].isdigit() else "[A-Za-z]+" if match[0].isalpha() else re.escape(match[0])


def _shared_start(lists: list[list[str]]) -> list[str]:
    columns = list(zip(*lists, strict=False))
    return lists[0][: next((place for place, column in enumerate(columns) if len(set(column)) > 1), len(columns))]
