"""Tells an envelope from a record, where both the outer object and something within it have the columns."""

import re

from tallybook.adapters.formats.header import Match

LIST_OF_RECORDS = re.compile(r"items?|records?|rows?|results?|entry|entries|data|values?|content", re.IGNORECASE)


def holds_records(name: str, outer: Match, inner: Match | None, *, is_alone: bool) -> bool:
    """Tell whether a list within a supposed record may hold the real records. `inner` is None if it is empty.

    Good records often have a list with the same fields, such as `tags` with `id` and `name`. So where the file has
    several records, the list must fit the columns better than they do, or have a name that envelopes use.
    """
    is_named_so = bool(LIST_OF_RECORDS.fullmatch(name))
    if inner is None:
        return is_alone and is_named_so
    if inner.missing or not inner.found:
        return False
    if inner.found == outer.found:
        return is_alone or is_named_so
    return inner.found > outer.found or (is_alone and is_named_so)
