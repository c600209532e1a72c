"""Traces a database's error about translated SQL back to the text that the user wrote."""

import re
from difflib import SequenceMatcher
from itertools import accumulate
from unicodedata import east_asian_width

import sqlglot

EXCERPT = re.compile(r"^(LINE \d+: )(.*)\n( *)\^", re.MULTILINE)  # how DuckDB and Postgres point at a statement's part
NAME = re.compile(r'"([^"]+)"|(?:name:|found:|Name|column) (\w+)')  # how they and BigQuery name a column or function


def worded(message: str) -> str:
    """Return a database's message on one line, without its excerpt of the SQL and its list of a function's forms.

    DuckDB's advice on GROUP BY goes too, since it is to call ANY_VALUE, which Postgres lacks.
    """
    kept = re.split(r"\n+(?:LINE \d+:|\tCandidate (?:functions|macros)|Either add it)", message)[0].replace(
        ": : ", ": "
    )
    lines = [line.strip() for line in re.sub(r"^(Binder|Catalog|Parser) Error: ", "", kept).splitlines() if line]
    return " ".join(line if line.endswith((".", "?", "!", ":")) else f"{line}." for line in lines)


def pointed_at(message: str, statement: str, dialect: str, written: str, written_in: str) -> int | None:
    """Return the offset in `written` of what an error's excerpt points at. `statement` is the translation that ran."""
    if not (excerpt := EXCERPT.search(message)):
        return None
    shared = SequenceMatcher(None, statement, excerpt[2], autojunk=False).find_longest_match()
    widths = accumulate(1 + (east_asian_width(character) in "WF") for character in excerpt[1] + excerpt[2])
    position = shared.a - shared.b + sum(width <= len(excerpt[3]) for width in widths) - len(excerpt[1])
    ran, wrote = sqlglot.tokenize(statement, dialect), sqlglot.tokenize(written, written_in)
    index = max(sum(token.start <= position for token in ran) - 1, 0)
    # A translation keeps most tokens, in their order. One that it has changed or added is placed after the last kept.
    changes = SequenceMatcher(
        None,
        [statement[token.start : token.end + 1].lower() for token in ran],
        [written[token.start : token.end + 1].lower() for token in wrote],
        autojunk=False,
    ).get_opcodes()
    _, first, _, start, end = next(change for change in changes if change[1] <= index < change[2])
    return int(wrote[min(start + index - first, max(start, end - 1), len(wrote) - 1)].start)


def named_at(message: str, written: str, written_in: str) -> int | None:
    """Return the offset in `written` of the first name that an error mentions."""
    named = NAME.search(message)
    name = (named[1] or named[2]).rpartition(".")[2].lower() if named else None
    return next((token.start for token in sqlglot.tokenize(written, written_in) if token.text.lower() == name), None)
