"""Makes column names from headers, and tests headers for telling words such as "id"."""

from collections.abc import Collection, Iterable

from tallybook.config.headers import snake_case
from tallybook.config.table_spec import MAX_NAME_BYTES, RESERVED
from tallybook.core.engine import Engine
from tallybook.service.drafting.samples import Field


def has_word(field: Field, words: Collection[str], *, last_part: bool = False) -> bool:
    """Return whether any of a field's headers has one of these words. `last_part` looks only after a path's dots."""
    headers = (header.rpartition(".")[2] if last_part else header for header in field.headers)
    return any(word in words for header in headers for word in snake_case(header).split("_"))


def column_names(fields: Iterable[Field], keywords: Collection[str], used: Iterable[str] = ()) -> dict[Field, str]:
    """Return a unique name for each field that needs no quotes in SQL. A renamed column keeps its first name."""
    names: dict[Field, str] = {}
    taken = set(used)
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


def sql_keywords(engine: Engine) -> set[str]:
    reserved = engine.rows("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'reserved'")
    return {word for (word,) in reserved}
