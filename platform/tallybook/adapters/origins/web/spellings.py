"""Patterns for the ways in which a server may write a value that it repeats."""

import html
import re
from base64 import b64encode
from functools import cache

SHORTEST_BASE64 = 8  # characters; fewer turn up by chance in other base64
# A word starts after anything but a letter or digit, or after an escape such as %3D, \n or \u003d.
WORD_START = rb"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=%25[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"
WORD_END = rb"(?![A-Za-z0-9])"
NAME_START = WORD_START + rb"(?<![_-])"  # sort_key is not the name key
VALUE_END = rb"(?![._-]?[A-Za-z0-9])"  # 1.5 is not the value 1
AFTER_EQUALS = rb"(?:(?<==)|(?<=%3[Dd])|(?<=\\u003[Dd]))"
QUOTE = rb"""(?:\\{0,3}["']|&quot;|&#34;|&#39;|%22)?"""
# What joins a name to its value in JSON, in XML or in a header's line.
NAME_TO_VALUE = QUOTE + rb"\s{0,9}(?:[:=>]|%3[Aa])\s{0,9}(?:\[\s{0,99})?" + QUOTE


def base64_parts(text: str) -> list[str]:
    """Return what base64 always has where it holds this text. That depends on where the text starts, in three ways."""
    data, parts = text.encode(errors="surrogateescape"), []
    for shift in range(3):
        part = b64encode(bytes(shift) + data).decode()[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6]
        parts += [part, part.replace("+", "-").replace("/", "_")]
    return [part for part in dict.fromkeys(parts) if len(part) >= SHORTEST_BASE64]


def any_case(name: str) -> bytes:
    """Return a pattern for a parameter's or a header's name, which a server may respell as x_api_key or xApiKey."""
    return b"(?i:%b)" % b"[_-]?".join(map(spelled, re.split("[_-]", name)))


@cache
def plain_part(value: str) -> bytes:
    """Return the longest part of a value that every spelling has. Searching for it first is much faster."""
    part: str = max(re.findall("[A-Za-z0-9]+", value), key=len, default="")
    return part.encode()


@cache
def spelled(value: str) -> bytes:
    """Return a pattern for a value in UTF-8 or Latin-1, URL-encoded once or twice, or escaped for JSON or HTML."""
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
    if 0x7F < ord(character) <= 0xFF:  # in Latin-1 and cp1252, it is one byte
        spellings += [rf"\x{ord(character):02x}", f"%{ord(character):02x}"]
    if character in '/"\\':
        spellings.insert(0, r"\\" + re.escape(character))
    return f"(?i:{'|'.join([*spellings, re.escape(character.encode(errors='replace').decode())])})"
