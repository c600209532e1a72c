"""Masks erased keys in the names of sheets, zip members and lists of records, before a manifest records those names."""

from collections.abc import Sequence
from dataclasses import replace

from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.erasure.redaction import Redacted, Selector
from tallybook.erasure.redaction.words import words_in

HIDDEN = "***"
MAX_COMBINATIONS = 100_000  # of a name's words, for a compound key; a name that has more is hidden whole


def with_keys_hidden(engine: Engine, found: Redacted, selectors: Sequence[Selector]) -> Redacted:
    def hidden(name: str) -> str:
        for word in sorted(_key_words(engine, name, selectors), key=len, reverse=True):
            name = name.replace(word, HIDDEN)
        return name

    doubtful = [d.model_copy(update={"part": hidden(d.part)}) if d.part else d for d in found.doubtful]
    place, _, problem = (found.unreadable or "").partition(": ")
    unreadable = f"{hidden(place)}: {problem}" if place.startswith("In ") else found.unreadable
    return replace(found, doubtful=doubtful, unreadable=unreadable)


def _key_words(engine: Engine, name: str, selectors: Sequence[Selector]) -> set[str]:
    """Return the words of a name that are an erased key or, together, the parts of one."""
    spellings = {(w, text) for w in words_in(name, "/") if w for text in (w, w.lower(), w.upper(), w.lstrip("0"))}
    table, found = f"(VALUES {', '.join(f'({sql.literals(pair)})' for pair in spellings)})", set[str]()
    for selector in selectors if spellings else ():
        if len(spellings) ** len(selector.columns) > MAX_COMBINATIONS:
            return {name}
        parts = [f"part{number}" for number in range(len(selector.columns))]
        words, joined = (f"{part}.word" for part in parts), (f"{table} AS {part}(word, text)" for part in parts)
        matches = selector.matches([f"{part}.text" for part in parts])
        found.update(*engine.rows(f"SELECT {', '.join(words)} FROM {', '.join(joined)} WHERE {matches}"))
    return found
