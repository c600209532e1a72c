"""What a text turns into when it is written in one encoding and read in another."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product

WESTERN = ("cp1252", "iso8859-1")
PAGES = (*WESTERN, "cp1250", "iso8859-2", "cp1251", "koi8-r", "cp850", "cp437", "cp866", "mac-roman")
UNDEFINED_AS_CONTROLS = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}  # as Windows reads a byte that it lacks
WORD = re.compile(r"[^\W\d_]{2,}")


def misreadings(text: str, configured: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield each garbled form of a text, with the encoding that it was wrongly read in, or None if letters are lost.

    Repairs are left out, and so are forms that could well be an edit. `configured` is tried first.
    """
    own, utf8 = _own(configured), text.encode()
    for page in (*own, *PAGES):  # UTF-8 is read as a code page, once or twice
        once = _read(utf8, page)
        yield from ((form, page) for form in (once, utf8.decode(page, "replace"), _read(once.encode(), page)))
    for page in ("ascii", "utf-8", *own, *PAGES):  # what an encoding lacks, or cannot read, is replaced by a mark
        data = text.encode(page, "replace")
        for form in (data.decode(page), data.decode("utf-8", "replace"), data.decode("ascii", "replace")):
            if form.count("\ufffd") > text.count("\ufffd"):
                yield form, None
            if (marked := form.replace("\ufffd", "?")).count("?") > text.count("?") and _is_loss(text, marked):
                yield marked, None
    for page, other in product((*own, *PAGES), own or WESTERN):  # one code page is read as another
        data = text.encode(page, "replace")
        if data.decode(page) == text and _is_no_edit(text, form := _read(data, other)):
            yield form, other


@cache
def telltale(configured: str | None) -> str:
    """Return a regular expression for lost letters, and for UTF-8 as read in cp1252, latin-1 or `configured`.

    In UTF-8, a character beyond ASCII starts with a byte from C2 to F0, and goes on with one from 80 to BF.
    """

    def any_of(first: int, last: int, page: str) -> str:
        return f"[{re.escape(''.join(_read(bytes([byte]), page) for byte in range(first, last + 1)))}]"

    pairs = [any_of(0xC2, 0xF0, page) + any_of(0x80, 0xBF, page) for page in (*_own(configured), *WESTERN)]
    return "|".join(["[?\ufffd]", "[ÂÃ]$", *pairs])  # a second byte that reads as white space is trimmed


def _own(configured: str | None) -> tuple[str, ...]:
    return (configured,) if configured and not configured.startswith("utf") else ()


def _read(data: bytes, encoding: str) -> str:
    with suppress(UnicodeError):
        return data.decode(encoding, "surrogateescape").translate(UNDEFINED_AS_CONTROLS)
    return data.decode(encoding, "replace")


def _is_loss(text: str, form: str) -> bool:
    """Whether question marks stand for letters, or within a word. Alone or in place of a sign, one may be meant."""
    return form != "?" and (any(c.isalpha() and c not in form for c in text) or bool(re.search(r"\w\?+\w", form)))


def _is_no_edit(text: str, form: str) -> bool:
    """Whether a letter of a word becomes something else altogether, and not just one with another accent.

    A capital that becomes a small letter does not count, since that is how a repair looks.
    """
    return form != text and any(
        _base(was) != _base(now) and not (was.isupper() and now.islower())
        for word in WORD.finditer(text)
        for was, now in zip(word[0], form[word.start() :], strict=False)
    )


def _base(letter: str) -> str:
    return unicodedata.normalize("NFKD", letter)[0].lower()
