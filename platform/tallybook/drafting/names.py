"""Plain column names for headers, and what a header's words suggest."""

from collections.abc import Collection, Iterable

from tallybook.config.headers import snake_case
from tallybook.config.table_spec import MAX_NAME_BYTES, RESERVED
from tallybook.drafting.samples import Field


def has_word(field: Field, words: Collection[str]) -> bool:
    """Return whether any of a field's headers has one of these words."""
    return any(word in words for header in field.headers for word in snake_case(header).split("_"))


def column_names(fields: Iterable[Field], keywords: Collection[str]) -> dict[Field, str]:
    """Return a unique name for each field that needs no quotes in SQL. A renamed column keeps its first name."""
    names: dict[Field, str] = {}
    taken: set[str] = set()
    for field in fields:
        stem = snake_case(field.title or field.headers[0]) or "column"
        if stem[0].isdigit() or stem in RESERVED or stem in keywords:
            stem = f"source_{stem}"
        name = stem = stem.encode()[: MAX_NAME_BYTES - 5].decode(errors="ignore")
        number = 1
        while name in taken:
            name = f"{stem}_{(number := number + 1)}"
        names[field] = name
        taken.add(name)
    return names
