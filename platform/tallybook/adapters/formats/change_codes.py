"""Defines what the cells of a change column mean."""

from collections.abc import Iterable

from tallybook.config.table_spec import TableSpec

DELETE_WORDS = ("D", "DELETE")
CHANGE_WORDS = ("I", "INSERT", "U", "UPDATE", "C", "R", *DELETE_WORDS)  # Debezium writes c (create) and r (read)


def has_codes(source: TableSpec) -> bool:
    """Return whether the change column holds the standard codes, as opposed to values that the config lists."""
    return source.change is not None and not source.change.delete


def delete_words(source: TableSpec) -> tuple[str, ...]:
    """Return the values that mark a delete, in upper case."""
    stated = source.change.delete if source.change else ()
    return tuple(word.strip().upper() for word in stated) or DELETE_WORDS


def all_among(cells: Iterable[str], words: tuple[str, ...]) -> bool:
    return all(cell.strip().upper() in words for cell in cells)
