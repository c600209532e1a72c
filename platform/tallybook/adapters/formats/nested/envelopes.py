"""Decides whether an outer object is a record or only an envelope around the records, when both have the columns."""

import re

from tallybook.adapters.formats.header import Match

LIST_OF_RECORDS = re.compile(r"items?|records?|rows?|results?|entry|entries|data|values?|content", re.IGNORECASE)


def holds_records(name: str, outer: Match, inner: Match | None, *, is_alone: bool) -> bool:
    """Tell whether a list inside a supposed record may hold the real records.

    `outer` and `inner` match the config to the outer object and to the list's items; `inner` is None for an empty list.
    `is_alone` says that the file has only one outer object. Real records often have a list with the same fields, such
    as `tags` with `id` and `name`. So if there are several outer objects, the list must fit the columns better than
    they do, or have a name such as `items`.
    """
    is_named_so = bool(LIST_OF_RECORDS.fullmatch(name))
    if inner is None:
        return is_alone and is_named_so
    if inner.missing or not inner.found:
        return False
    if inner.found == outer.found:
        return is_alone or is_named_so
    return inner.found > outer.found or (is_alone and is_named_so)
