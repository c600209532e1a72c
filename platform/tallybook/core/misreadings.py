"""What a text turns into when it is written in one encoding and read in another."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

PAGES = ("cp1252", "iso8859-1", "cp1250", "iso8859-2", "cp1251", "koi8-r", "cp850", "cp437", "cp866", "mac-roman")
UNDEFINED_AS_CONTROLS = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}  # as Windows reads a byte that it lacks
WORD = re.compile(r"[^\W\d_]{2,}")


def misreadings(text: str, configured: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield each garbled form of a text, with the encoding that it was wrongly read in, or None if letters are lost.

    Repairs are left out, and so are forms that could well be an edit. `configured` is tried first.
    """
    own = [configured] if configured and not configured.startswith("utf") else []
    for page in dict.fromkeys([*own, *PAGES]):
        once = _read(text.encode(), page)
        yield from ((form, page) for form in (once, text.encode().decode(page, "replace"), _read(once.encode(), page)))
    for page in ("ascii", "utf-8", *own, *PAGES):
        data = text.encode(page, "replace")
        for form in (data.decode(page), data.decode("utf-8", "replace"), data.decode("ascii", "replace")):
            if form.count("\ufffd") > text.count("\ufffd"):
                yield form, None
            if (marked := form.replace("\ufffd", "?")).count("?") > text.count("?") and _is_loss(text, marked):
                yield marked, None
        for other in own or PAGES[:2]:
            if page != "utf-8" and data.decode(page) == text and _is_no_edit(text, form := _read(data, other)):
                yield form, other


@cache
def telltale(configured: str | None) -> str:
    """Return a regular expression that finds lost letters, and the first two bytes of a misread UTF-8 character."""

    def any_of(first: int, last: int, page: str) -> str:
        return f"[{re.escape(''.join(_read(bytes([byte]), page) for byte in range(first, last + 1)))}]"

    pages = dict.fromkeys([configured or PAGES[0], *PAGES])
    pairs = [any_of(0xC2, 0xF0, page) + any_of(0x80, 0xBF, page) for page in pages if not page.startswith("utf")]
    return "|".join(["[?\ufffd]", "[ÂÃ]$", *pairs])  # a second byte that reads as white space is trimmed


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
