"""Files behind URLs: what version is there, and its bytes."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import requests

from tallybook.origins.base import PERIOD, Known, ListedFile, ListingRequest, OriginError
from tallybook.origins.web.http import GONE, Client, LeftAloneError, chunks

# A compressed answer has another ETag, and nothing tells if it was cut where no length is stated.
AS_IT_IS = {"Accept-Encoding": "identity"}
CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class Downloads:
    """The base of the origins whose offers are URLs."""

    def __init__(self, client: Client, inquiry: ListingRequest) -> None:
        self._client, self._inquiry, self._takes_head = client, inquiry, True

    def fetch(self, offer: ListedFile) -> Iterator[bytes]:
        """Bytes newer than the listed version do no harm: they are fetched once more, and found equal."""
        try:
            yield from self._client.content(self._client.request("GET", offer.address, AS_IT_IS))
        except LeftAloneError:
            raise
        except OriginError as error:
            raise OriginError(f"{offer.name}: {error}", permanent=error.permanent) from None

    def _offer(self, name: str, url: str) -> ListedFile | None:
        """None if there is no such file. Only if the server states no version are the bytes read to make one."""
        known = self._inquiry.known.get(name)
        headers = AS_IT_IS | _condition(known)
        response = self._head(url, headers)
        if response is None or not _version_against(known, response):
            response = self._client.request("GET", url, headers, accept=(304, *GONE))
        with response:
            if response.status_code in GONE:
                return None
            version = _version_against(known, response) or self._version_of_bytes(known, response)
            return ListedFile(name, url, _modified(response), version, is_settled=True)

    def _version_of_bytes(self, known: Known | None, response: requests.Response) -> str:
        digest = hashlib.sha256()
        for chunk in self._client.content(response):
            digest.update(chunk)
        return known.version if known and known.checksum == digest.hexdigest() else f"SHA-256: {digest.hexdigest()}"

    def _stated_version(self, url: str) -> str | None:
        """Return the version of a period's file without reading its bytes, or None if there is no such file."""
        response = self._head(url, AS_IT_IS)
        if response is None:
            response = self._client.request("GET", url, AS_IT_IS, accept=GONE)
        with response:
            return (_version(response) or PERIOD) if response.ok else None

    def _head(self, url: str, headers: dict[str, str]) -> requests.Response | None:
        """None unless it finds the file. Some servers deny to HEAD what they give to GET."""
        if not self._takes_head:
            return None
        try:
            response = self._client.request("HEAD", url, headers, accept=(304, *GONE))
        except LeftAloneError:
            raise
        except OriginError:  # if it is more than a refusal of HEAD, GET will say so
            self._takes_head = False
            return None
        list(chunks(response))  # frees the connection for the next request
        return response if response.ok else None


def _version(response: requests.Response) -> str:
    if etag := response.headers.get("ETag"):
        return f"ETag: {etag}"
    modified = response.headers.get("Last-Modified")
    # A file can change again within the second that it is asked in, and keep its time.
    if modified and modified != response.headers.get("Date"):
        return f"Last-Modified: {modified}\n{response.headers.get('Content-Length', '')}"
    return ""


def _condition(known: Known | None) -> dict[str, str]:
    """Return the header that asks for a 304 if the file is still the known one. A doubtful file is asked for anew."""
    header, _, value = known.version.partition("\n")[0].partition(": ") if known else ("", "", "")
    return {CONDITIONS[header]: value} if known and not known.is_doubtful and header in CONDITIONS else {}


def _version_against(known: Known | None, response: requests.Response) -> str:
    """Return the version that an answer's headers state, or "" if only the bytes can tell."""
    version = _version(response)
    if known is None:
        return version
    if response.status_code == 304:
        return known.version
    # The lake may have got an error page in place of the file whose version was listed.
    has_known_size = response.headers.get("Content-Length") == str(known.size)
    return "" if known.is_doubtful and version == known.version and not has_known_size else version


def _modified(response: requests.Response) -> datetime:
    now = datetime.now(UTC)
    with suppress(ValueError, OverflowError):
        stated = parsedate_to_datetime(response.headers.get("Last-Modified", ""))
        return min(now, stated.astimezone(UTC) if stated.tzinfo else stated.replace(tzinfo=UTC))
    return now
