"""Walks the XML of a workbook. No entity is expanded, and nothing outside the file is read."""

from collections.abc import Iterable
from xml.parsers import expat

from tallybook.adapters.formats.excel.workbook import DAMAGED
from tallybook.adapters.formats.json.lexer import MAX_DEPTH, too_deep
from tallybook.adapters.formats.xml.elements import local
from tallybook.errors import UnreadableError

Attributes = dict[str, str]


class XmlWalker:
    """A subclass gets each element's start and end, by names that have no namespace prefix."""

    def walk(self, chunks: Iterable[bytes], encoding: str | None = None) -> None:
        self.texts: list[str] = []  # the text that was met since the subclass last cleared this list
        self._depth = 0
        parser = expat.ParserCreate(encoding)
        parser.buffer_text = True
        parser.specified_attributes = True  # a DTD's default value would be repeated in every element
        parser.StartElementHandler, parser.EndElementHandler = self._enter, self._leave
        parser.CharacterDataHandler = self.texts.append
        parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entities
        try:
            for chunk in chunks:
                parser.Parse(chunk)
            parser.Parse(b"", True)
        except (expat.ExpatError, ValueError, LookupError):
            raise UnreadableError(f"{DAMAGED} The fault is on line {parser.CurrentLineNumber} of its XML.") from None

    def start(self, name: str, attributes: Attributes) -> None:
        raise NotImplementedError

    def end(self, name: str) -> None:
        raise NotImplementedError

    def _enter(self, name: str, attributes: Attributes) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise too_deep()
        self.start(local(name), {local(key): value for key, value in attributes.items()})

    def _leave(self, name: str) -> None:
        self._depth -= 1
        self.end(local(name))


def refuse_entities(*_: object) -> None:
    raise UnreadableError(
        "The file declares or uses an entity of its own. Entities are never expanded, since they can read other "
        "files or fill the memory. Ask for the file without them."
    )


def count(attributes: Attributes, name: str, default: int) -> int:
    """Return an attribute that is a count or a position. Raise ValueError if it is below its default."""
    if (number := int(attributes.get(name, default))) < default:
        raise ValueError(name)
    return number
