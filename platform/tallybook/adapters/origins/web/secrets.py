"""Knows which of a request's values are secrets, and what shows that a server has repeated one.

A `${NAME}` may also hold a region, a date or an account's id, which real data repeats too. So a value is surely a
secret only if it is a login, is named like one, or looks random.

An *echo* is an occurrence that is no chance. Any occurrence of `Zq7x9` is one. An occurrence of `1` or `test` is one
only with the text that it was sent with, as in `api_key=test`.
"""

import math
import re
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from mmap import mmap
from typing import NamedTuple

from tallybook.adapters.origins.web import spellings
from tallybook.adapters.origins.web.spellings import NAME_START, VALUE_END, WORD_END, WORD_START, plain_part, spelled
from tallybook.config.web import CREDENTIAL, WEB

SHORT = 6  # a shorter value, such as a port's number, turns up inside harmless words
LONG = 12  # no other text has a value of this length by chance, even inside a word
UNLIKELY_BITS = 28  # nor does it have, as a whole word, a mixed value that is one of 2^28
ALPHABETS = {"[a-z]": 26, "[A-Z]": 26, r"\d": 10, "[^a-zA-Z0-9]": 10}
DATE = re.compile(r"(19|20)\d\d([-/.]?\d\d){1,2}([T ][\d:.]+(Z|[+-][\d:]+)?)?")
# Under these names, a value says what the data is about, however random it looks.
IDENTIFIER = re.compile(
    r"""( (?<!app)(?<!app[_-])(?<!client)(?<!client[_-])id
        | (?<![a-z])(isin|cusip|sedol|figi|lei|iban|vin|sku|symbol|ticker|series|station|dataset
                    |account|tenant|org|organi[sz]ation|project|workspace)([_-]?(number|no|code|name))?
        )s?$""",
    re.IGNORECASE | re.VERBOSE,
)
HEXADECIMAL = re.compile(r"[0-9A-Fa-f-]{12,}")
# These names mean a login even if the value is a plain word, unlike the name in token=bitcoin.
PLAINLY_A_LOGIN = re.compile(r"secret|passw|credential|(api|access|auth|subscription).?(key|token)", re.IGNORECASE)
IS_NO_NAME = rb'(?!"\s*:)'  # after a value, this rules out the name of a JSON member
RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")

Text = bytes | mmap


class Slot(NamedTuple):
    """Where a request has a value: under a parameter's or a header's name, and between these texts."""

    name: str = ""
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class Spelling:
    """One way of writing a value."""

    needle: bytes  # every match has this, and searching for it first is much faster
    value: bytes
    before: bytes = b""
    after: bytes = b""
    mask: bytes = b"***"

    def spans(self, text: Text) -> Iterator[tuple[int, int]]:
        if text.find(self.needle, 0) >= 0:
            for match in re.finditer(b"%b(%b)%b" % (self.before, self.value, self.after), text):
                yield match.span(1)

    def is_in(self, text: Text) -> bool:
        return any(self.spans(text))


@dataclass
class Value:
    """A value of the request that may be a secret."""

    text: str
    is_secret: bool = False
    places: list[Slot] = field(default_factory=list)

    @property
    def is_distinctive(self) -> bool:
        """Whether data is unlikely to have this value by chance. It may well have a word or a number."""
        text = self.text
        alphabet = sum(size for pattern, size in ALPHABETS.items() if re.search(pattern, text))
        is_plain = re.fullmatch(r"[\d.,-]+|[A-Z]+|[A-Za-z][a-z]*", text)
        return len(text) >= LONG or (not is_plain and len(text) * math.log2(alphabet) >= UNLIKELY_BITS)

    @property
    def names(self) -> list[str]:
        return [place.name for place in self.places if place.name]

    def echoes(self) -> list[Spelling]:
        """Return the patterns whose matches are no chance."""
        sent = [f"{p.name}{'=' * bool(p.name)}{p.before}{self.text}{p.after}" for p in self.places if any(p)]
        sent += [f'"{name}":{space}"{self.text}"' for name in self.names for space in ("", " ")]
        if not self.is_distinctive:
            return [*self.as_sent(), *_in_base64(sent)]
        alone = b64encode(self.text.encode(errors="surrogateescape")).decode().rstrip("=")
        is_inside_words = len(self.text) >= LONG and not self.text.isdecimal()
        recased = {self.text.lower(), self.text.upper()} - {self.text} if HEXADECIMAL.fullmatch(self.text) else ()
        return [
            self._pattern() if is_inside_words else self._pattern(WORD_START, WORD_END),
            *(Spelling(plain_part(text), spelled(text)) for text in recased),
            Spelling(plain_part(alone), spelled(alone), WORD_START, WORD_END),
            *_in_base64([self.text, *sent]),
        ]

    def may_be_a_field_in(self, text: Text) -> bool:
        """Return whether a text has both the value and a name that it was sent with."""
        return self._pattern().is_in(text) and any(re.search(spellings.any_case(name), text) for name in self.names)

    def as_sent(self) -> list[Spelling]:
        """Return patterns for the value with the text that it was sent with, as in a link."""
        patterns = []
        for name, before, after in filter(any, self.places):
            lead = f"{name}={before}" if name else before
            start = NAME_START if lead[:1].isalnum() else b""
            pattern = self._pattern(start + spelled(lead), spelled(after) + VALUE_END)
            patterns.append(replace(pattern, needle=plain_part(lead + self.text + after)))
        return patterns

    def as_field(self) -> list[Spelling]:
        """Return patterns for the value under the name that it was sent with, as in `"api_key": "test"`."""
        return [
            self._pattern(NAME_START + spellings.any_case(name) + spellings.NAME_TO_VALUE + spelled(before), VALUE_END)
            for name, before, _ in self.places
            if name
        ]

    def likely_echoes(self) -> list[list[Spelling]]:
        """Return sets of patterns whose matches may be chance or data, from the widest set to the narrowest."""
        if WEB.match(self.text) or DATE.fullmatch(self.text) or (self.is_secret and self.is_distinctive):
            return []
        as_value = [self._pattern(spellings.AFTER_EQUALS, WORD_END), self._pattern(b'"', IS_NO_NAME + b'"')]
        if not self.is_secret:
            return [as_value, self.as_sent()] if len(self.text) >= SHORT else [self.as_sent()]
        return [as_word, as_value, self.as_field()] if (as_word := self.as_word()) else [self.as_field()]

    def as_word(self) -> list[Spelling]:
        """Return a pattern for the value by itself, unless it is so short that any text has it."""
        is_too_common = len(self.text) < (4 if self.text.isdecimal() else 3)
        return [] if is_too_common else [self._pattern(WORD_START, WORD_END + IS_NO_NAME)]

    def in_utf16(self) -> list[Spelling]:
        """Return patterns for an echo in UTF-16, in which Windows and Excel write text."""
        texts = [self.text] if self.is_distinctive else [f"{name}={self.text}" for name in self.names]
        # Without its last byte, the text is found in either byte order.
        needles = (text.encode("utf-16-le", "surrogatepass")[:-1] for text in texts)
        return [Spelling(needle, re.escape(needle)) for needle in needles]

    def _pattern(self, before: bytes = b"", after: bytes = b"") -> Spelling:
        mask = b"0" if self.text.isdecimal() else b"***"  # a JSON number stays one
        return Spelling(plain_part(self.text), spelled(self.text), before, after, mask)


class Secrets:
    def __init__(self) -> None:
        self._values: dict[str, Value] = {}

    def __iter__(self) -> Iterator[Value]:
        """Yield every value that may be a secret, the longest first."""
        return iter(sorted(self._values.values(), key=lambda value: (-len(value.text), value.text)))

    def add(self, text: str, place: Slot, variable: str = "") -> None:
        """Note a value from the environment. `variable` is the name that it has there."""
        text, names = text.strip(), (place.name, variable)
        is_word = text.isalpha() and len(text) < LONG and not any(map(PLAINLY_A_LOGIN.search, names))
        is_named_so = any(CREDENTIAL.search(name) or name.lower() == "key" for name in names) and not is_word
        is_secret = is_named_so or (_looks_random(text) and not any(map(IDENTIFIER.search, names)))
        self._note(text, place, is_secret=is_secret and not (WEB.match(text) or DATE.fullmatch(text)))

    def add_stated(self, text: str, place: Slot) -> None:
        """Note a value that the config states openly. A short one, as in auth=true, is a setting."""
        if len(text := text.strip()) >= SHORT:
            self._note(text, place, is_secret=_looks_random(text) or bool(PLAINLY_A_LOGIN.search(place.name)))

    def add_login(self, text: str, *places: Slot) -> None:
        """Note a password or a token."""
        for place in places:
            self._note(text.strip(), place, is_secret=True)

    def are_in(self, text: str) -> bool:
        """Return whether a part of a URL has a value that may be secret."""
        return self.removed_from(text) != text

    def are_echoed_in(self, text: str) -> bool:
        data = text.encode(errors="replace")
        return bool(text) and any(echo.is_in(data) for value in self if value.is_secret for echo in value.echoes())

    def removed_from(self, name: str) -> str:
        """Return a name without the values that may be secret. A short one goes only where it is an echo."""
        for value in self:
            if len(value.text) >= SHORT:
                name = re.sub(spelled(value.text).decode(), "", name)
            elif value.is_secret:
                for echo in value.echoes():
                    pattern = b"(%b)%b(?=%b)" % (echo.before, echo.value, echo.after)
                    name = re.sub(pattern.decode(), r"\1", name)
        return name

    def path_without_secrets(self, path: str) -> str:
        """Return a URL's path without the secrets that no single segment would reveal: slashed ones and short ones."""
        for value in (value for value in self if value.is_secret):
            path = path.replace(value.text, "") if "/" in value.text and len(value.text) >= SHORT else path
            for place in (place for place in value.places if place.before.startswith("/") and not place.name):
                if len(value.text) < SHORT:
                    path = path.replace(place.before + value.text + place.after, place.before + place.after, 1)
        return path

    def _note(self, text: str, place: Slot, *, is_secret: bool) -> None:
        if text:
            value = self._values.setdefault(text, Value(text))
            value.is_secret |= is_secret
            value.places += [] if place in value.places else [place]


def _in_base64(texts: list[str]) -> list[Spelling]:
    return [Spelling(plain_part(part), spelled(part)) for text in texts for part in spellings.base64_parts(text)]


def _looks_random(value: str) -> bool:
    """Return whether a value looks random: `9f86d081` and `s3cr3tValue` do, `eu-west-1` and `US0378331005` do not."""
    pieces = re.findall("[A-Za-z0-9]+", value)
    is_mixed = any(len(RUN.findall(piece)) > 2 and re.search(r"\d", piece) for piece in pieces)
    return (is_mixed and len(value) >= 8) or any(len(piece) >= 20 for piece in pieces)
