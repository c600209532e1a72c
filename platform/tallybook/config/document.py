"""Reads a YAML or JSON file into a model, and reports its mistakes by file, line and entry."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tallybook.config import places
from tallybook.config.base import EntryError
from tallybook.errors import ConfigError, suggest

M = TypeVar("M", bound=BaseModel)
Entry = tuple[str, ...]
Place = Callable[[Entry, int | None, str], ConfigError]  # takes an entry, an offset in its text if any, and a problem

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # aliases can make a small file huge
MAX_DEPTH = 20
YAML_ADVICE = "Indent with plain spaces, and put quotes around a value that starts with * % @ [ or holds ': '."
JSON_ADVICE = "Look for a missing comma, quote or bracket. JSON has no comments."
EXPECTED = {
    "missing": "is missing.",
    "string_type": "should be one value. Put it in quotes if it starts with { or [.",
    "dict_type": "should be a mapping of names to values.",
    "model_type": "should be a mapping of names to values.",
    "float_parsing": "should be a number.",
    "int_parsing": "should be a whole number.",
    "too_short": "is empty.",
    "string_too_short": "is empty.",
    "bool_parsing": "should be true or false.",
}


def read(path: Path, shown_as: str, model: type[M], check: Callable[[M], None] | None = None, /, **given: str) -> M:
    """Read a file into a model, or raise ConfigError.

    `given` holds entries that do not come from the file. `check` validates the result and may raise EntryError.
    """
    document = _Document(shown_as)
    result = document.validate(document.content(path, given), model)
    if check:
        with document.naming_mistakes():
            check(result)
    return result


def read_with_optional(
    path: Path, shown_as: str, model: type[M], optional: str, /, **given: str
) -> tuple[M, list[ConfigError], Place]:
    """Read a file like `read`, but leave out the faulty items of the list `optional`, and return their mistakes.

    Also return a function that places mistakes which are found later. All quote their line, so the file must be of a
    kind that holds no secrets.
    """
    document = _Document(shown_as, quotes=True)
    content, mistakes, faulty = document.content(path, given), [], set()
    try:
        return model.model_validate(content), [], document.mistake_at
    except ValidationError as error:
        for details in error.errors():
            if details["loc"][:1] == (optional,):
                mistakes.append(document.explain(details))
                faulty.add(details["loc"][1:2])
    items = content.get(optional)
    kept = [index for index in range(len(items)) if (index,) not in faulty] if isinstance(items, list) else []

    def place(entry: Entry, offset: int | None, problem: str) -> ConfigError:
        written = (optional, str(kept[int(entry[1])]), *entry[2:]) if entry[0] == optional else entry
        return document.mistake_at(written, offset, problem)

    return document.validate(content | {optional: [content[optional][n] for n in kept]}, model), mistakes, place


def mistake(path: Path, shown_as: str, entry: Entry, problem: str) -> ConfigError:
    """Return an error that names an entry's line, for a mistake that was found after the file was read."""
    document = _Document(shown_as)
    document.parse(path)
    return document.mistake(entry, problem)


def parse(text: str, shown_as: str) -> dict[str, Any]:
    """Read entries that come from no file, as those of a config are read."""
    return _Document(shown_as).entries(text.encode(errors="surrogateescape"))


def validate(content: dict[str, Any], shown_as: str, model: type[M]) -> M:
    return _Document(shown_as).validate(content, model)


def naming_mistakes(shown_as: str) -> AbstractContextManager[None]:
    """Turn the mistakes in entries that come from no file into a ConfigError."""
    return _Document(shown_as).naming_mistakes()


@contextmanager
def naming_mistakes_below(path: Path, shown_as: str, entry: Entry) -> Iterator[None]:
    """Turn the mistakes in a part of a file, which is validated later than the rest, into a ConfigError."""
    try:
        yield
    except (EntryError, ValidationError):
        document = _Document(shown_as, below=entry)
        document.parse(path)  # for the mistakes' lines
        with document.naming_mistakes():
            raise


@lru_cache(maxsize=4)  # a run reads a config several times, and that of a wide table is long
def _composed(data: bytes) -> yaml.Node | None:
    node: yaml.Node | None = yaml.compose(data, yaml.SafeLoader)
    return node


@dataclass
class _Document:
    shown_as: str
    lines: dict[Entry, int] = field(default_factory=dict)
    values: int = 0
    below: Entry = ()  # the entry from which the paths of mistakes start
    quotes: bool = False  # whether a mistake shows its line's text
    nodes: dict[Entry, tuple[yaml.Node, yaml.Node]] = field(default_factory=dict)  # each key and value, if it quotes

    def content(self, path: Path, given: dict[str, str]) -> dict[str, Any]:
        content = self.parse(path)
        for entry in given.keys() & content.keys():
            raise self.mistake((entry,), "unknown entry. It follows from the project's files.")
        return content | given

    def parse(self, path: Path) -> dict[str, Any]:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ConfigError(f"{self.shown_as}: is larger than {MAX_BYTES >> 20} MB.")
            data = path.read_bytes()
        except OSError as error:
            raise ConfigError(f"{self.shown_as}: {error.strerror}.") from None
        return self.entries(data, is_json=path.suffix.lower() == ".json")

    def entries(self, data: bytes, *, is_json: bool = False) -> dict[str, Any]:
        try:
            # JSON is valid YAML once its tabs, which can only be white space, are replaced.
            node = _composed(data.replace(b"\t", b" ") if is_json else data)
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            advice = JSON_ADVICE if is_json else YAML_ADVICE
            if self.quotes and (mark := error.problem_mark) and mark.buffer:
                quoted = places.quoting(self.shown_as, mark.buffer, mark.index, f"{error.problem}. {advice}")
                raise ConfigError(quoted) from None
            raise ConfigError(f"{self.shown_as}{line}: {error.problem}. {advice}") from None
        except yaml.YAMLError:
            raise ConfigError(f"{self.shown_as}: is not UTF-8 text, or holds a control character.") from None
        except RecursionError:
            raise ConfigError(f"{self.shown_as}: is nested more than {MAX_DEPTH} deep.") from None
        content = self._value(node, ()) if node else None
        if not isinstance(content, dict | None):
            raise ConfigError(f"{self.shown_as}: {EXPECTED['dict_type']}")
        return content or {}

    def _value(self, node: yaml.Node, entry: Entry) -> Any:
        """Convert a YAML node. Scalars stay text for the model to type: YAML would read NO as false, and 007 as 7."""
        self.values += 1
        if self.values > MAX_VALUES or len(entry) > MAX_DEPTH:
            raise self.mistake(entry[:1], f"has over {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        if isinstance(node, yaml.SequenceNode):
            if self.quotes:
                self.nodes |= {(*entry, str(index)): (item, item) for index, item in enumerate(node.value)}
            return [self._value(item, (*entry, str(index))) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, entry)
        if "\0" in node.value:
            raise self.mistake(entry, "holds a NUL character.")
        return None if node.tag.endswith(":null") else _text(node)

    def _mapping(self, node: yaml.MappingNode, entry: Entry) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        mapping: dict[str, Any] = {}
        last = ""
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self.mistake(entry, EXPECTED["string_type"])
            key = _text(key_node).strip()
            self.lines[*entry, key] = key_node.start_mark.line + 1
            if self.quotes:
                self.nodes[*entry, key] = key_node, value_node
            value = self._value(value_node, (*entry, key))
            if key_node.tag.endswith(":merge"):
                for parent in value if isinstance(value, list) else [value]:
                    inherited = {**parent, **inherited} if isinstance(parent, dict) else inherited
            elif re.fullmatch(r"\d+\s*\)", key) and re.fullmatch(r"\w+\s*\(\s*\d+", str(mapping.get(last))):
                mapping[last] += f",{key}"  # {type: decimal(12,2)}, which YAML splits at the comma
            elif key in mapping:
                raise self.mistake((*entry, key), "is there twice.")
            else:
                mapping[last := key] = value
        return {**inherited, **mapping}

    def validate(self, content: dict[str, Any], model: type[M]) -> M:
        with self.naming_mistakes():
            return model.model_validate(content)

    @contextmanager
    def naming_mistakes(self) -> Iterator[None]:
        try:
            yield
        except EntryError as error:
            raise self.mistake(error.path, str(error)) from None
        except ValidationError as error:
            raise ConfigError("\n".join(str(self.explain(e)) for e in error.errors()[:10])) from None

    def explain(self, details: ErrorDetails) -> ConfigError:
        entry, context = tuple(map(str, details["loc"])), details.get("ctx", {})
        if cause := context.get("error"):
            return self.mistake(entry + (cause.path if isinstance(cause, EntryError) else ()), str(cause))
        if details["type"] == "literal_error":
            choices = re.findall("'(.+?)'", context["expected"])
            return self.mistake(entry, f"'{details['input']}' is not valid. {suggest(str(details['input']), choices)}")
        return self.mistake(entry, EXPECTED.get(details["type"]) or details["msg"].removeprefix("Input ") + ".")

    def mistake(self, entry: Entry, problem: str) -> ConfigError:
        return self.mistake_at(entry, None, problem)

    def mistake_at(self, entry: Entry, offset: int | None, problem: str) -> ConfigError:
        entry = (*self.below, *entry)
        if nodes := [self.nodes[entry[:n]] for n in range(len(entry), 0, -1) if entry[:n] in self.nodes]:
            key, value = nodes[0]
            at = key.start_mark.index
            if offset is not None and isinstance(value, yaml.ScalarNode):
                at = places.written_at(value, offset)
            text = key.start_mark.buffer or ""
            return ConfigError(places.quoting(self.shown_as, text, at, f"{'.'.join(entry)}: {problem}"))
        known = [self.lines[entry[:n]] for n in range(len(entry), 0, -1) if entry[:n] in self.lines]
        place = f"{self.shown_as}, line {known[0]}" if known else self.shown_as
        return ConfigError(f"{place}: {'.'.join(entry)}: {problem}" if entry else f"{place}: {problem}")


def _text(node: yaml.Node) -> str:
    """Return a scalar's text, joining the surrogate pairs that JSON uses for characters beyond U+FFFF."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
