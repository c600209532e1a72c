"""Cuts text into every piece that may be a key. An erasure keeps only a key's hash, so each piece must be hashed."""

import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tallybook.staging.values import JSON_STRING

MAX_WORDS = 8  # in a key that no separator sets apart, such as an e-mail address in a sentence
SEPARATORS = ',;|\t^~"<>{}[]='
SEPARATOR = re.compile(r'[;|^~"<>{}\[\]=\x00-\x1f]|,(?! )|  +')
# A date, a time or a decimal number is one word, so 7 is no word of 2024-01-07.
WORD = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?!\d)|T?\d\d?(:\d\d)+(\.\d+)?(?!\d)|\d+\.\d+(?![^\W_])|[^\W_]+")
GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}(?:[,.'’\s]\d{3})+")


def words_in(text: str, separators: str = "") -> set[str]:
    """Return the text itself, what lies between its separators, and its words and short runs of words.

    `separators` are characters that may separate this file's cells, besides the usual ones.
    """
    found = {text}
    for separator in set(text).intersection(SEPARATORS + separators):
        found.update(text.split(separator))
    for piece in SEPARATOR.split(text):
        found.add(piece)
        if piece and not piece.isalnum():
            found.update(piece.split(), _runs_of_words(piece))
    return {word.strip().strip('"') for word in found}


def words_in_cells(cells: Iterable[str | None]) -> set[str]:
    """Return the cells, and the plain digits of those that a spreadsheet has written in groups, such as 70,707."""
    found = {cell.strip() for cell in cells if cell}
    return found | {re.sub(r"\D", "", cell) for cell in found if GROUPED_NUMBER.fullmatch(cell)}


def words_in_markup(text: str) -> set[str]:
    """Return the words in JSON or XML, which may be broken. They are taken both as written and unescaped."""
    found = words_in(text)
    if "&" in text:
        found.update(*(words_in(html.unescape(piece)) for piece in re.split('[<>"]', text) if "&" in piece))
    for string in re.findall(JSON_STRING, text) if "\\" in text else ():
        with suppress(ValueError):
            found |= words_in(json.loads(string))
    return found


def _runs_of_words(text: str) -> Iterator[str]:
    words = [word.span() for word in WORD.finditer(text)]
    for number, (start, _) in enumerate(words):
        for _, end in words[number : number + MAX_WORDS]:
            yield text[start:end]
            if text.endswith(("+", "-", "#", "@"), 0, start):
                yield text[start - 1 : end]
