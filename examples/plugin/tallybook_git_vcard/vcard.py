"""vCard 3 and 4, in which address books are exported. Each card is a row."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from tallybook.plugins import FormatContext, FormatPlugin, Model, RowTable, UnreadableError

COLUMNS = {"UID": "uid", "FN": "name", "TITLE": "title", "EMAIL": "email", "TEL": "phone", "BDAY": "birthday"}
FOLD = re.compile(rb"\r?\n[ \t]")
PROPERTY = re.compile(r'^(?:[\w-]+\.)?([\w-]+)(?:;(?:[^":\n]|"[^"\n]*")*)?:([^\r\n]*)', re.MULTILINE)


class Options(Model):
    separator: str = ", "
    """What joins the values of a property that a card has several of, such as its phone numbers."""


def read(path: Path, context: FormatContext) -> RowTable:
    return RowTable(list(COLUMNS.values()), lambda: (_row(card, context.options) for card in _cards(path)))


def rewrite(path: Path, rows: Collection[int], target: Path, context: FormatContext) -> None:
    """Copy the other cards byte for byte, with the properties that are no columns."""
    with target.open("wb") as file:
        file.writelines(card for number, card in enumerate(_cards(path), 1) if number not in rows)


def _cards(path: Path) -> Iterator[bytes]:
    """Yield each card. Text outside a card fails the file, since an erasure would never search it."""
    card: list[bytes] = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            word = line.removeprefix(b"\xef\xbb\xbf").rstrip().upper()
            if word and (word == b"BEGIN:VCARD") == bool(card):
                raise UnreadableError(f"Line {number} is not where a vCard file may have it. Ask for the file again.")
            if word or card:
                card.append(line)
            if word == b"END:VCARD":
                yield b"".join(card)
                card = []
    if card:
        raise UnreadableError("The file ends within a card. Ask for it again.")


def _row(card: bytes, options: Options) -> list[str | None]:
    try:
        text = FOLD.sub(b"", card).decode()
    except UnicodeDecodeError:
        raise UnreadableError("A card is not UTF-8. Export the file as vCard 3 or 4.") from None
    values = defaultdict(list)
    for name, value in PROPERTY.findall(text):
        values[name.upper()].append(re.sub(r"\\(.)", lambda escape: "\n" if escape[1] in "nN" else escape[1], value))
    if values["VERSION"] not in (["3.0"], ["4.0"]):  # 2.1 encodes its values in other ways
        raise UnreadableError("A card is not of version 3.0 or 4.0. Export the file as vCard 3 or 4.")
    return [options.separator.join(values[name]) or None for name in COLUMNS]


VCARD = FormatPlugin(open=read, options=Options, rewrite=rewrite)
