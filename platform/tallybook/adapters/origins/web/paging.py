"""Reads the pages of one API query. It either gets all of them, or raises."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any
from urllib.parse import urljoin

import requests

from tallybook.adapters.origins.base import OriginError
from tallybook.adapters.origins.web.credentials import with_params
from tallybook.adapters.origins.web.http import NO_CONTENT, Client, read_body
from tallybook.adapters.origins.web.paging_fields import Envelope
from tallybook.config.web import Api, Paging

TOTAL_HEADERS = ("X-Total-Count", "X-Total", "X-WP-Total")
USUAL_LINKS = ("next", "links.next", "@odata.nextLink")


class OverCapError(OriginError):
    """The query has more records than the API returns. The pages that were yielded so far must be discarded."""


def at(value: Any, path: str) -> Any:
    """Return the value at a dotted path, or None. A member's name may contain dots, and -1 is a list's last item."""
    if isinstance(value, dict) and path in value:
        return value[path]
    step, _, rest = path.partition(".")
    try:
        value = value[int(step) if isinstance(value, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return at(value, rest) if rest else value


def _lists(document: dict[str, Any]) -> Iterator[list[Any]]:
    for member in document.values():
        if isinstance(member, list):
            yield member
        elif isinstance(member, dict):
            yield from _lists(member)


def _page_without_records(records_path: str | None) -> bytes:
    """Return the JSON that stands for a 204, so that the stored file reads as a period with no records."""
    document: Any = []
    for name in reversed(records_path.split(".") if records_path else []):
        document = {name: document}
    return json.dumps(document).encode()


@dataclass
class Answer:
    response: requests.Response
    body: bytes
    records_path: str | None
    is_alone: bool  # it is the whole file

    @cached_property
    def document(self) -> Any:
        try:
            document = json.loads(self.body)
        except (ValueError, RecursionError):
            raise OriginError("The answer is not whole JSON. For another format, set `format.type`.") from None
        member = document.get if isinstance(document, dict) else {}.get
        if member("error") or member("errors") or member("ok") is False or member("success") is False:
            raise OriginError("The answer reports an error, though its status is 200.")
        return document

    @cached_property
    def records(self) -> list[Any]:
        found = at(self.document, self.records_path) if self.records_path else self.document
        if isinstance(found, dict) and self.records_path:
            return [found]
        if isinstance(found, dict) and self.is_alone:  # the reader will find its list, or take it as one record
            return max(_lists(found), key=len, default=[found])
        if not isinstance(found, list):
            raise OriginError(
                "The answer has no list of records. If it is no error, name the list in `format.records`."
            )
        return found

    @cached_property
    def envelope(self) -> Envelope:
        return Envelope(self.document, self.records)

    def sign_of_more(self, number: int) -> str | None:
        return "the Link header" if "next" in self.response.links else self.envelope.sign_of_more(number)

    def total(self, place: str | None) -> int | None:
        for name in () if place == "none" else [place] if place else TOTAL_HEADERS:
            stated = at(self.document, name)
            if (text := str(self.response.headers.get(name) if stated is None else stated)).isdecimal():
                return int(text)
        return None if place else self.envelope.total

    def link(self, path: str | None) -> str | None:
        if path:
            return str(at(self.document, path) or "") or None
        fields = (at(self.document, usual) for usual in USUAL_LINKS)
        return self.response.links.get("next", {}).get("url") or next((f for f in fields if isinstance(f, str)), None)


class Pager:
    def __init__(self, client: Client, api: Api, records_path: str | None, url: str) -> None:
        self._client, self._api, self._records_path, self._url = client, api, records_path, url
        self._records, self._total = 0, 0
        self._is_estimate = False  # whether any page has called its total approximate
        self._seen: set[str] = set()  # digests of the URLs and the pages so far

    def pages(self) -> Iterator[bytes]:
        paging = self._api.paging
        url = self._numbered(paging, 0) if paging and paging.by in ("page", "offset") else self._url
        for number in count(1):
            self._refuse_repeat(url, f"The paging goes in a circle after page {number - 1}.")
            answer = self._get(url)
            self._count(answer, number)
            yield answer.body
            if not (url := self._next_url(answer, number) or ""):
                break
            if paging and number >= paging.max_pages:
                raise OriginError(f"There are more than {number:,} pages. Raise `paging.max_pages`.", permanent=True)
        # An estimate proves nothing, but only `cap` can show that the API did not cut the records off.
        if self._records < self._total and not (self._is_estimate and self._api.cap):
            verb = "estimates" if self._is_estimate else "states"
            raise OriginError(
                f"Only {self._records:,} records came, of {self._total:,} that the API {verb}. "
                "If that lasts, check `paging`, `total` and `cap`."
            )

    def _get(self, url: str) -> Answer:
        response = self._client.request("GET", url, {"Accept": "application/json"}, accept=[NO_CONTENT])
        body = read_body(response, self._api.max_page_mb)
        if response.status_code == NO_CONTENT:
            body = _page_without_records(self._records_path)
        return Answer(response, body, self._records_path, is_alone=not (self._api.paging or self._api.cap))

    def _count(self, answer: Answer, number: int) -> None:
        if answer.records:
            self._refuse_repeat(json.dumps(answer.records), f"Page {number} repeats an earlier one. Check `paging`.")
        total, api = answer.total(self._api.total), self._api
        has_content = answer.response.status_code != NO_CONTENT
        if number == 1 and has_content and total is None and api.total not in (None, "none"):
            raise OriginError(f"The answer states no number at {api.total}, which `total` names.")
        # The highest total counts: if it shrinks, records have moved onto pages that were already read.
        self._records, self._total = self._records + len(answer.records), max(self._total, total or 0)
        self._is_estimate |= answer.envelope.is_total_estimated
        if self._is_over_cap:
            raise OverCapError(f"The shortest time range exceeds the {api.cap:,} records of `cap`.", permanent=True)

    @property
    def _is_over_cap(self) -> bool:
        """Whether the API may withhold records. Without an exact total, reaching the cap is the only sign of that."""
        if not (cap := self._api.cap):
            return False
        return self._records >= cap if self._is_estimate or not self._total else self._total > cap

    def _refuse_repeat(self, text: str, problem: str) -> None:
        if (digest := hashlib.sha256(text.encode(errors="replace")).hexdigest()) in self._seen:
            raise OriginError(problem)
        self._seen.add(digest)

    def _next_url(self, answer: Answer, number: int) -> str | None:
        if not (paging := self._api.paging):
            if sign := answer.sign_of_more(number):
                raise OriginError(f"The answer says, in {sign}, that there is more. Set `paging`.", permanent=True)
            return None
        more = at(answer.document, paging.more or "has_more")
        if more is False:
            return None
        url = None
        if paging.by == "link" and (link := answer.link(paging.next)):
            try:
                url = self._client.credentials.for_following(urljoin(answer.response.url, link))
            except ValueError:
                raise OriginError(f"The link after page {number} is no URL.") from None
        elif paging.by == "cursor" and (cursor := at(answer.document, paging.next or "")) not in (None, "", False):
            url = with_params(self._url, {paging.param or paging.by: str(cursor)})
        elif paging.by in ("page", "offset") and answer.records and not self._has_all:
            url = self._numbered(paging, number if paging.by == "page" else self._records)
        if more is True and not url:
            raise OriginError(f"Page {number} says that there is more, but leads nowhere.")
        # A path that is misspelt, or not the usual one, finds nothing, just as on a last page.
        is_unsure = not url and paging.by in ("link", "cursor") and answer.records and not self._has_all
        if is_unsure and (sign := answer.sign_of_more(number)):
            raise OriginError(f"Page {number} leads nowhere, but {sign} says that there is more. Check `paging.next`.")
        return url

    @property
    def _has_all(self) -> bool:
        """Whether the configured total is exact and has been read. A guessed total may count only one page."""
        return self._api.total not in (None, "none") and not self._is_estimate and self._records >= self._total

    def _numbered(self, paging: Paging, passed: int) -> str:
        first = int(paging.by == "page") if paging.first is None else paging.first
        return with_params(self._url, {paging.param or paging.by: str(first + passed)})
