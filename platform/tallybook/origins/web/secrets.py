"""Finds the secrets that a server repeats, by their values, and masks them.

A `${NAME}` may also hold a region, a date or an account's id, which real data repeats too. So a value is masked
everywhere only if it is a login, is named like one, or looks random. Any other is masked only around the records.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

from tallybook.config.web import CREDENTIAL, WEB

SHORTEST_SECRET = 6  # a shorter value, such as a port's number, turns up in harmless text
LONG_SECRET = 12  # no other text has a secret of this length inside a word by chance
LONGEST_ESCAPE = 32  # the most bytes in which one character can be spelled
HEAD_BYTES = 1024  # enough of a file to tell text from a binary format
BINARY = re.compile(rb"\A(PAR1|PK\x03\x04|\x1f\x8b|\x28\xb5\x2f\xfd)|\x00")
DATE = re.compile(r"(19|20)\d\d([-/.]?\d\d){1,2}([T ][\d:.]+(Z|[+-][\d:]+)?)?")
IDENTIFIER = re.compile(r"(?<!app)(?<!app[_-])(?<!client)(?<!client[_-])ids?$", re.IGNORECASE)
RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# A word starts after anything but a letter or digit, or after an escape such as %3D, \n or \u003d.
WORD_START = rb"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=%25[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"
WORD_END = rb"(?![A-Za-z0-9])"
AFTER_EQUALS = rb"(?:(?<==)|(?<=%3[Dd])|(?<=\\u003[Dd]))"


class Secrets:
    def __init__(self) -> None:
        self._values: set[str] = set()  # all that might be secret; none gets into a name or goes to another site
        self._certain: set[str] = set()

    def add(self, value: str, *names: str) -> None:
        """Note a value that may be a secret, with the names of its parameter or header and of its variable."""
        if len(value := value.strip()) < SHORTEST_SECRET:
            return
        self._values.add(value)
        if WEB.match(value) or DATE.fullmatch(value):
            return
        is_word = value.isalpha() and len(value) < LONG_SECRET  # as in token=bitcoin
        is_named_so = any(CREDENTIAL.search(name) or name.lower() == "key" for name in names) and not is_word
        if is_named_so or (_looks_random(value) and not any(map(IDENTIFIER.search, names))):
            self._certain.add(value)

    def add_login(self, value: str) -> None:
        """Note a password or a token."""
        if len(value := value.strip()) >= SHORTEST_SECRET:
            self._values.add(value)
            self._certain.add(value)

    def are_in(self, text: str) -> bool:
        return self.removed_from(text) != text

    def removed_from(self, name: str) -> str:
        """Return a name without any value that might be secret."""
        for value in _longest_first(self._values):
            name = re.sub(_spellings(value).decode(), "", name)
        return name

    def without_slashed_secrets(self, path: str) -> str:
        """Return a URL's path without the secrets that contain a slash, which no single segment would reveal."""
        for secret in _longest_first(self._certain):
            path = path.replace(secret, "") if "/" in secret else path
        return path

    def masked_page(self, page: bytes, records: list[Any], only_records_load: bool) -> bytes:
        """Mask a page of JSON. `only_records_load` says that nothing outside of `records` will be loaded."""
        page = self._masked(page)
        for value in _longest_first(self._values - self._certain):
            if WEB.match(value) or DATE.fullmatch(value) or _plain_part(value) not in page:
                continue
            if not re.search(_spellings(value), json.dumps(records).encode()):
                page = re.sub(AFTER_EQUALS + _spellings(value) + WORD_END, b"***", page)
                if only_records_load:  # a whole string that is no member's name
                    page = re.sub(b'"' + _spellings(value) + rb'"(?!\s*:)', b'"***"', page)
        return page

    def masked_stream(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Mask a file as it is downloaded. A binary one, which a changed byte would ruin, is passed on as it is."""
        head = b""
        while self._certain and len(head) < HEAD_BYTES and (chunk := next(chunks, None)) is not None:
            head += chunk
        if not self._certain or BINARY.search(head[:HEAD_BYTES]):
            yield from filter(None, chain([head], chunks))
            return
        # The end of each chunk is kept back, since a secret may go on in the next.
        rest, overlap = head, LONGEST_ESCAPE * max(map(len, self._certain))
        for chunk in chunks:
            rest += chunk
            if (cut := self._safe_cut(rest, len(rest) - overlap)) > 0:
                yield self._masked(rest[:cut])
                rest = rest[cut:]
        yield self._masked(rest)

    def _safe_cut(self, data: bytes, latest: int) -> int:
        """Return a position up to `latest` that is neither within a secret's spelling nor right beside one."""
        spans = [
            match.span()
            for secret in self._certain
            if _plain_part(secret) in data
            for match in re.finditer(_spellings(secret), data)
        ]
        for start, end in sorted(spans, reverse=True):
            if start - LONGEST_ESCAPE < latest <= end:
                latest = start - LONGEST_ESCAPE
        return latest

    def _masked(self, data: bytes) -> bytes:
        for secret in _longest_first(self._certain):
            if _plain_part(secret) in data:
                pattern = _spellings(secret)
                if len(secret) < LONG_SECRET or secret.isdecimal():
                    pattern = WORD_START + pattern + WORD_END
                data = re.sub(pattern, b"0" if secret.isdecimal() else b"***", data)  # a JSON number stays one
        return data


def _looks_random(value: str) -> bool:
    """Return whether a value looks random: `9f86d081` and `s3cr3tValue` do, `eu-west-1` and `US0378331005` do not."""
    pieces = re.findall("[A-Za-z0-9]+", value)
    is_mixed = any(len(RUN.findall(piece)) > 2 and re.search(r"\d", piece) for piece in pieces)
    return (is_mixed and len(value) >= 8) or any(len(piece) >= 20 for piece in pieces)


def _longest_first(values: Iterable[str]) -> list[str]:
    return sorted(values, key=lambda value: (-len(value), value))


@cache
def _plain_part(value: str) -> bytes:
    """Return the longest part of a value that every spelling has. Searching for it first is much faster."""
    part: str = max(re.findall("[A-Za-z0-9]+", value), key=len, default="")
    return part.encode()


@cache
def _spellings(value: str) -> bytes:
    """Return a pattern for a value as it is, URL-encoded once or twice, or escaped for JSON or HTML."""
    return "".join(c if c.isascii() and c.isalnum() else _escapes(c) for c in value).encode()


def _escapes(character: str) -> str:
    encoded, units = character.encode(errors="surrogateescape"), character.encode("utf-16-be", "surrogatepass")
    spellings = [
        "".join(f"%(?:25)?{byte:02x}" for byte in encoded),
        "".join(rf"\\u{units[n : n + 2].hex()}" for n in range(0, len(units), 2)),
        f"&#(?:0*{ord(character)}|x0*{ord(character):x});",
        re.escape(html.escape(character, quote=True).encode(errors="replace").decode()),
        *([r"\+"] if character == " " else []),
    ]
    if character in '/"\\':
        spellings.insert(0, r"\\" + re.escape(character))
    return f"(?i:{'|'.join([*spellings, re.escape(character.encode(errors='replace').decode())])})"
