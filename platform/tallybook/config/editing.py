"""Works out which lines of a config change when entries are set. Its layout and its comments stay as they are."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import yaml

from tallybook.config import document

Setting = tuple[document.Entry, Any]  # an entry's path and its new value; None removes the entry
SHORT_FORMS = {"columns": "type", "rules": "sql", "change_column": "from"}  # the entry that a lone text stands for


@dataclass(frozen=True)
class Hunk:
    """Lines to put in place of others."""

    start: int  # the number of lines before them
    removed: list[str]
    added: list[str]

    @property
    def place(self) -> str:
        first, last = self.start + 1, self.start + len(self.removed)
        if not self.removed:
            return f"add after line {self.start}"
        return f"{'replace' if self.added else 'remove'} line{f's {first} to' * (last > first)} {last}"


def hunks(before: str, after: str) -> Iterator[Hunk]:
    """Yield the last lines first, so that writing one hunk does not move the lines of those that follow."""
    old, new = before.split("\n"), after.split("\n")
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes()[::-1]:
        if kind != "equal":
            yield Hunk(start, old[start:end], new[new_start:new_end])


def edited(text: str, settings: Iterable[Setting], as_yaml: Callable[[Any], str]) -> str:
    """Return a config's text with these settings, written as JSON if the config is. Raise ValueError if that fails."""
    try:
        json.loads(text)
        write: Callable[[Any], str] = lambda value: json.dumps(value, ensure_ascii=False)  # noqa: E731
    except ValueError:
        write = as_yaml
    for path, value in settings:
        if root := yaml.compose(text.replace("\t", " "), yaml.SafeLoader):
            text = _set(text, root, path, 0, value, write)
    return text


def _set(text: str, node: yaml.Node, path: document.Entry, depth: int, value: Any, write: Callable[[Any], str]) -> str:
    """Set an entry below `node`, which is the value at `path[:depth]`."""
    start, end, nested = node.start_mark.index, _end(text, node), value
    for name in reversed(path[depth + 1 :]):
        nested = {name: nested}
    if text.startswith("&", start):
        raise ValueError("Other entries may share a value that has an anchor.")
    if not (isinstance(node, yaml.MappingNode) and node.value):
        short = {SHORT_FORMS[path[0]]: node.value} if node.value and path[0] in SHORT_FORMS else {}
        gap = " " if start == end else ""  # an empty value starts right after its key's colon
        return text[:start] + gap + write(short | {path[depth]: nested}) + text[end:]
    keys = [key for key, _ in node.value]
    for place, (key, old) in enumerate(node.value):
        if key.value.strip() != path[depth]:
            continue
        if depth + 1 < len(path):
            return _set(text, old, path, depth + 1, value, write)
        if value is not None:
            return f"{text[: key.end_mark.index]}: {write(value)}{text[_end(text, old) :]}"
        if not node.flow_style:
            return text[: key.start_mark.index - key.start_mark.column] + text[_end(text, old) :].partition("\n")[2]
        if key is not keys[-1]:
            return text[: key.start_mark.index] + text[keys[place + 1].start_mark.index :]
        return text[: _end(text, node.value[place - 1][1]) if place else key.start_mark.index] + text[_end(text, old) :]
    if value is None:
        return text
    entry, line_break = f"{write(path[depth])}: {write(nested)}", "\n" + _indent(text, keys[0])
    if not node.flow_style:
        end += len(text[end:].partition("\n")[0])  # a comment stays on its line
        return text[:end] + line_break + entry + text[end:]
    end, is_one_line = _end(text, node.value[-1][1]), keys[0].start_mark.line == node.start_mark.line
    return f"{text[:end]},{' ' if is_one_line else line_break}{entry}{text[end:]}"


def _indent(text: str, key: yaml.Node) -> str:
    return text[key.start_mark.index - key.start_mark.column : key.start_mark.index]


def _end(text: str, node: yaml.Node) -> int:
    """Return where a value's text ends. The parser's mark for a block lies after the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(text, node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
    return len(text[: node.end_mark.index].rstrip())
