"""Streams the record elements of an XML file. No entity is expanded, and nothing outside the file is read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

from tallybook.adapters.formats.base import MAX_FILE_COLUMNS, MAX_RECORD_BYTES
from tallybook.adapters.formats.expansion import past_the_limit
from tallybook.adapters.formats.json.lexer import MAX_DEPTH, too_deep
from tallybook.adapters.formats.json.records import too_large
from tallybook.adapters.formats.text import ENCODING_ADVICE, TextFile
from tallybook.config.headers import plain
from tallybook.errors import UnreadableError

Steps = tuple[str, ...]  # the names from the root down to an element or attribute
TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*+>""")
OWN_ENTITY = re.compile(rb"&(?!#|(?:amp|lt|gt|quot|apos);)")
NOT_DATA = re.compile(r"xmlns(:|$)|xsi:|\w+:(nil|schemaLocation)$")
MAX_STATED = 1_000  # characters
MAX_DEFAULTS = 2_000


@dataclass(slots=True)
class Element:
    name: str
    attributes: dict[str, str]
    children: list["Element"] = field(default_factory=list)
    text: str = ""


class WrittenRecord(NamedTuple):
    """A record, with its line, its offset in the file's text as UTF-8, and its own text."""

    line: int
    start: int
    text: bytes
    element: Element


def local(name: str) -> str:
    return name.rpartition(":")[2]


def plain_steps(path: str) -> list[str]:
    return [plain(local(step)) for step in re.split("[./]", path.strip("./"))]


class Elements:
    """Streams a file's records, and notes the paths and values that lie outside them."""

    def __init__(self, file: TextFile, records: str | None) -> None:
        """`records` is the record element's name, or the end of its path.

        With None, only the file's paths are noted.
        """
        self._file, self._wanted = file, plain_steps(records) if records else None
        self.count = 0
        # What lies outside the records, with the first value of each.
        self.outside: dict[Steps, str] = {}
        self.attributes: dict[Steps, str] = {}
        self.repeated: set[Steps] = set()
        self.empty: set[Steps] = set()
        self.commented_out: dict[int, list[str]] = {}  # by line, the comments that hold markup
        self._is_record: dict[Steps, bool] = {}
        self._steps: Steps = ()
        self._siblings: list[set[str]] = [set()]
        self._open: list[Element] = []
        self._texts: list[list[str]] = [[]]
        self._found: list[WrittenRecord] = []
        self._window, self._window_start, self._needed_from, self._line = b"", 0, 0, 1
        self._has_outside_dtd = False
        self._defaults_length = 0
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.CommentHandler = self._text, self._comment
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        parser.AttlistDeclHandler = self._count_default
        parser.NotStandaloneHandler = self._note_outside_dtd

    def read(self) -> Iterator[list[WrittenRecord]]:
        """Yield lists of records."""
        for chunk in self._file.chunks():
            if not self._window:  # a declaration must come first, but often follows a blank line
                chunk = re.sub(rb"^(\s+)(<\?xml\s[^>]*>)", rb"\2\1", chunk, count=1)
            self._window = self._window[self._needed_from - self._window_start :] + chunk
            self._window_start = self._needed_from
            self._feed(chunk)
            if self._window_start + len(self._window) - self._needed_from > MAX_RECORD_BYTES:
                raise too_large(self._line)
            yield self._found
            self._found = []
        self._feed(b"")
        yield self._found

    @property
    def record_paths(self) -> list[Steps]:
        return [steps for steps, is_record in self._is_record.items() if is_record]

    def stated(self) -> dict[str, str | None]:
        """Return the values outside the records, by their paths both with and without the root element."""
        values = [(steps, text.strip()) for steps, text in (self.outside | self.attributes).items() if text.strip()]
        return {".".join(steps[start:]): text for start in (0, 1) for steps, text in values}

    def _feed(self, chunk: bytes) -> None:
        try:
            self._parser.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            if not chunk:
                raise UnreadableError("The file is empty, or ends before its XML does. Ask for it again.") from None
            place = self._parser.ErrorByteIndex - self._window_start
            advice = "Mend it, or ask for it again." if self._window[place : place + 1].isascii() else ENCODING_ADVICE
            problem = expat.ErrorString(error.code)
            raise UnreadableError(f"Line {error.lineno} is not valid XML: {problem}. {advice}") from None

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._texts) > MAX_DEPTH:
            raise too_deep()
        if attributes:
            attributes = {key: value for key, value in attributes.items() if not NOT_DATA.match(key)}
            # Where a DTD might define it, expat drops an unknown entity from an attribute without a word.
            if self._has_outside_dtd and OWN_ENTITY.search(self._tag_at(self._parser.CurrentByteIndex)):
                self._refuse_entity()
        self._texts.append([])
        element = Element(name, attributes)
        if self._open:
            self._open[-1].children.append(element)
        if self._open or self._enter(element):
            self._open.append(element)

    def _enter(self, element: Element) -> bool:
        """Record an element that lies outside all records, and tell whether it starts a record."""
        self._needed_from, self._line = self._parser.CurrentByteIndex, self._parser.CurrentLineNumber
        name = local(element.name)
        steps = (*self._steps, name)
        if steps not in self._is_record:
            path = plain_steps(".".join(steps))
            self._is_record[steps] = self._wanted is not None and path[-len(self._wanted) :] == self._wanted
        if name in self._siblings[-1]:
            self.repeated.add(steps)
        self._siblings[-1].add(name)
        if self._is_record[steps]:
            return True
        self._steps = steps
        self._siblings.append(set())
        self.outside.setdefault(steps, "")
        for key, value in element.attributes.items():
            self.attributes.setdefault((*steps, f"@{local(key)}"), value[:MAX_STATED])
        if len(self._is_record) + len(self.attributes) > MAX_FILE_COLUMNS:
            raise UnreadableError(f"The file has more than the limit of {MAX_FILE_COLUMNS:,} different paths.")
        return False

    def _text(self, text: str) -> None:
        if self._open or not self._texts[-1]:
            self._texts[-1].append(text)

    def _comment(self, text: str) -> None:
        if not self._open and "<" in text:
            self.commented_out.setdefault(self._parser.CurrentLineNumber, []).append(text)

    def _end(self, name: str) -> None:
        text = "".join(self._texts.pop())
        if self._open:
            element = self._open.pop()
            element.text = text
            if not self._open:
                self._found.append(WrittenRecord(self._line, self._needed_from, self._record_text(), element))
                self.count += 1
            return
        if not self._siblings.pop() and not text.strip():
            self.empty.add(self._steps)
        self.outside[self._steps] = self.outside[self._steps] or text[:MAX_STATED]
        self._steps = self._steps[:-1]

    def _record_text(self) -> bytes:
        opening, end = self._tag_at(self._needed_from), self._parser.CurrentByteIndex
        if opening.endswith(b"/>"):
            return opening
        return self._window[self._needed_from - self._window_start : end - self._window_start] + self._tag_at(end)

    def _tag_at(self, place: int) -> bytes:
        tag = TAG.match(self._window, place - self._window_start)
        return tag[0] if tag else b""

    def _count_default(self, element: str, name: str, kind: str, default: str | None, is_required: int) -> None:
        self._defaults_length += 0 if default is None else len(name) + len(default)
        if self._defaults_length > MAX_DEFAULTS:
            raise past_the_limit(f"{MAX_DEFAULTS:,} characters for the default attributes that its DTD repeats")

    def _note_outside_dtd(self) -> int:
        self._has_outside_dtd = True
        return 1

    def _refuse_entity(self, *_: object) -> None:
        raise UnreadableError(
            f"Line {self._parser.CurrentLineNumber} declares or uses an entity of its own. Entities are never "
            "expanded, since they can read other files or fill the memory. Ask for the file without them."
        )
