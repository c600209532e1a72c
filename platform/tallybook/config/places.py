"""Finds the line of a file on which a part of a value is written, and quotes that line in a mistake."""

import re

import yaml

LONGEST_QUOTE = 160
ESCAPE = re.compile(r"\\(?:x..|u....|U.{8}|[^\r\n])")
KEPT = re.compile(r"""(?!["'\\/])[!-~]""")  # a character that no style of YAML or JSON adds, folds or escapes


def written_at(node: yaml.ScalarNode, offset: int) -> int:
    """Return where in its file a character of a scalar's value is written.

    Characters are counted from the scalar's end, since an anchor, a header or a comment may come before its text.
    """
    start, end = node.start_mark.index, node.end_mark.index
    written = (node.end_mark.buffer or "")[start:end]
    if node.style == '"':
        written = ESCAPE.sub(lambda escape: " " * len(escape[0]), written)
    from_there = [kept.start() for kept in KEPT.finditer(written)][-max(len(KEPT.findall(node.value, offset)), 1) :]
    return int(start + (from_there[0] if from_there else 0))


def quoting(shown_as: str, text: str, offset: int, problem: str) -> str:
    """Return a problem with its file, its line and that line's text. Of a long line, it has the part at `offset`."""
    number, start = text.count("\n", 0, offset) + 1, text.rfind("\n", 0, offset) + 1
    line = text[start:].partition("\n")[0].rstrip("\0")
    first = max(min(offset - start - LONGEST_QUOTE // 2, len(line) - LONGEST_QUOTE), 0)
    quote = "…" * (first > 0) + line[first : first + LONGEST_QUOTE].strip() + "…" * (len(line) > first + LONGEST_QUOTE)
    return f"{shown_as}, line {number}: {problem}" + (f" The line reads: `{quote}`" if quote else "")
