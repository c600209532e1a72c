"""The files that a download page links to."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from email.message import Message
from fnmatch import fnmatchcase
from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from tallybook.adapters.origins.base import ListedFile, OriginContext, OriginError
from tallybook.adapters.origins.web.credentials import query_of, with_params
from tallybook.adapters.origins.web.downloads import Downloads
from tallybook.adapters.origins.web.http import Client, read_body
from tallybook.adapters.origins.web.link_names import ENDING, identity_of, name_of
from tallybook.config.base import from_environment
from tallybook.config.web import Page

MAX_PAGE_MB = 20


class PageOrigin(Downloads):
    def __init__(self, page: Page, context: OriginContext) -> None:
        super().__init__(Client(page.url, page), context)
        params = {name: from_environment(value) for name, value in page.params.items()}
        self._url, self._patterns = with_params(from_environment(page.url), params), page.links

    def listing(self) -> list[ListedFile]:
        files = []
        for name, url in self._named(self._links()).items():
            if self._request.wants(name):
                try:
                    files.append(self._describe(name, url))
                except OriginError as error:  # fetching it says what is wrong, and does not stop the other files
                    if error.pause:
                        raise
                    files.append(ListedFile(name, url, datetime.now(UTC), f"unknown at {datetime.now(UTC)}", True))
        return list(filter(None, files))

    def _links(self) -> list[str]:
        response, anchors, header = self._client.request("GET", self._url), _Anchors(), Message()
        header["Content-Type"], body = response.headers.get("Content-Type", ""), read_body(response, MAX_PAGE_MB)
        try:
            anchors.feed(body.decode(header.get_content_charset("utf-8"), "replace"))
        except LookupError:
            raise OriginError("The page states an encoding that does not exist.", permanent=True) from None
        links = []
        for href in anchors.hrefs:
            with suppress(ValueError, OriginError):  # mailto:, or no URL at all
                url = urldefrag(urljoin(urljoin(response.url, anchors.base or ""), href)).url
                if any(_matches(url, pattern) for pattern in self._patterns):
                    links.append(self._client.credentials.for_following(url))
        return links

    def _named(self, links: list[str]) -> dict[str, str]:
        """Return the links by delivery name. Different files with one name each get a suffix."""
        folder = unquote(urlsplit(self._url).path).rpartition("/")[0] + "/"
        urls_by_name: dict[str, dict[str, str]] = defaultdict(dict)
        for url in links:
            urls_by_name[name_of(url, self._client.credentials, folder)].setdefault(identity_of(url), url)
        named = {}
        for name, urls in urls_by_name.items():
            stem = ENDING.sub("", name)
            for identity, url in urls.items():
                distinct = f"{stem}_{identity}{name.removeprefix(stem)}"
                named[distinct if len(urls) > 1 or distinct in self._request.known else name] = url
        return named


def _matches(url: str, pattern: str) -> bool:
    """Return whether a pattern matches the end of a URL's path, with or without the query, or a query value."""
    parts = urlsplit(url)
    path = f"{parts.scheme}://{parts.netloc}{parts.path}"
    texts = [path, f"{path}?{parts.query}", *(value for _, value, _ in query_of(url))]
    ending = re.sub(r"^\.?/", "", unquote(pattern).lower())
    return any(fnmatchcase(f"/{unquote(text).lower()}", f"*/{ending}") for text in texts)


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.base: str | None = None
        self.hrefs: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        href = (dict(attrs).get("href") or "").strip()
        if href and tag in ("a", "area"):
            self.hrefs.append(href)
        elif href and tag == "base" and self.base is None:
            self.base = href
