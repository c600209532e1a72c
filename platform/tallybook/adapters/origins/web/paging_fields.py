"""Finds totals and next-page markers in an API's response, by the field names that APIs commonly use."""

import re
from collections.abc import Iterator
from typing import Any

# Names are matched in lower case, and with nothing but their letters.
WRAPPERS = re.compile(
    "meta(data)?|responsemetadata|pagination|paging|pages?|(page|result)?info|links|cursors?|exhaustive|total"
)
TOTALS = re.compile("total(count|results|records|items|entries|elements|size)?|odatacount|nbhits|numbermatched")
NEXT = re.compile("(odata)?next(page|records)?(link|ur[li]|cursor|token|offset)?|continuationtoken")
MORE = re.compile("has(more|next)(pages?)?|(is)?truncated|incompleteresults|exceededtransferlimit")
EXACT = re.compile("(exhaustive)?nbhits")  # `exhaustiveNbHits`, or `nbHits` within `exhaustive`
RELATION = re.compile("relation")
PAGES = re.compile("totalpages|nbpages|pagecount|lastpage")


class Envelope:
    """The members around the records. Other objects are skipped, since a `total` or `next` there may be data."""

    def __init__(self, document: Any, records: list[Any]) -> None:
        self._members = list(_members(document, records, ""))

    def _named(self, names: re.Pattern[str]) -> Iterator[tuple[str, Any]]:
        return ((path, value) for path, word, value in self._members if names.fullmatch(word))

    @property
    def total(self) -> int | None:
        return max((int(value) for _, value in self._named(TOTALS) if str(value).isdecimal()), default=None)

    @property
    def is_total_estimated(self) -> bool:
        """Whether the response calls its total approximate, as Algolia and Elasticsearch do."""
        return any(value is False for _, value in self._named(EXACT)) or any(
            value == "gte" for _, value in self._named(RELATION)
        )

    def sign_of_more(self, page: int) -> str | None:
        """Return the path of a member which says that this page, counted from 1, is not the last."""
        signs = [path for path, value in self._named(NEXT) if _is_filled(value)]
        signs += [path for path, value in self._named(MORE) if value is True]
        signs += [path for path, value in self._named(PAGES) if str(value).isdecimal() and int(value) > page]
        return next(iter(signs), None)


def _members(value: Any, records: list[Any], above: str) -> Iterator[tuple[str, str, Any]]:
    for name, member in value.items() if isinstance(value, dict) else ():
        word = re.sub("[^a-z]", "", name.lower())
        yield above + name, word, member
        if WRAPPERS.fullmatch(word) or _holds(member, records):
            yield from _members(member, records, f"{above}{name}.")


def _holds(value: Any, records: list[Any]) -> bool:
    return value is records or (isinstance(value, dict) and any(_holds(member, records) for member in value.values()))


def _is_filled(value: Any) -> bool:
    return any(value.values()) if isinstance(value, dict) else bool(value)
