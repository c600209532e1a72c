"""Rewrites functions that BigQuery has under the same name as DuckDB, but with different behaviour."""

import re
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from sqlglot import exp
from sqlglot.errors import UnsupportedError

# An escape, a class, or the opening of a capturing group.
PATTERN_PIECE = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]])*\]|(?P<group>\((?:\?P?<\w+>|(?!\?)))")


def _pattern(node: exp.RegexpExtract | exp.RegexpReplace, flags: str) -> str:
    """Return the pattern with its flags inside it, which is the only place where BigQuery takes them."""
    if not node.expression.is_string or set(flags) - set("gis"):
        raise UnsupportedError("A regular expression has to be text in quotes, with no options but g, i and s.")
    inline = flags.replace("g", "")
    return f"(?{inline}:{node.expression.name})" if inline else str(node.expression.name)


def _regexp_extract(node: exp.RegexpExtract) -> exp.Expr:
    """Keep only the wanted group, as BigQuery allows one, and return empty text for no match, as DuckDB does."""
    wanted, numbers = node.args.get("group") or exp.Literal.number(0), count(1)
    if not wanted.is_int:
        raise UnsupportedError("regexp_extract's group has to be a number.")
    pattern = PATTERN_PIECE.sub(
        lambda piece: "(?:" if piece["group"] and next(numbers) != int(wanted.name) else piece[0],
        _pattern(node, node.text("parameters")),
    )
    found = exp.Anonymous(this="REGEXP_EXTRACT", expressions=[node.this.copy(), exp.Literal.string(pattern)])
    return exp.Coalesce(this=found, expressions=[exp.Left(this=node.this.copy(), expression=exp.Literal.number(0))])


def _regexp_replace(node: exp.RegexpReplace) -> exp.Expr:
    """Without the option g, extend the first match to the end of the text, because BigQuery replaces every match."""
    flags, replacement = node.text("modifiers"), node.args["replacement"].copy()
    pattern = _pattern(node, flags)
    if "g" not in flags:
        rest = 1 + sum(bool(piece["group"]) for piece in PATTERN_PIECE.finditer(pattern))
        if not replacement.is_string or r"\0" in replacement.name or rest > 9:
            raise UnsupportedError(r"Without the option g, regexp_replace needs a replacement in quotes, with no \0.")
        pattern, replacement = f"(?:{pattern})((?s:.*))", exp.Literal.string(rf"{replacement.name}\{rest}")
    arguments = [node.this.copy(), exp.Literal.string(pattern), replacement]
    return exp.Anonymous(this="REGEXP_REPLACE", expressions=arguments)


def _extreme(node: exp.Greatest | exp.Least) -> exp.Expr:
    """Make greatest and least skip NULLs, as DuckDB does. BigQuery returns NULL if any value is NULL."""
    values = [node.this, *node.expressions]
    filled = [exp.Coalesce(this=v.copy(), expressions=[o.copy() for o in values if o is not v]) for v in values]
    return exp.Anonymous(this=node.sql_name(), expressions=filled)


def _substring(node: exp.Substring) -> None:
    if node.text("start") == "0":
        raise UnsupportedError("substr cannot start at 0, which BigQuery reads as 1.")


REWRITES: Mapping[type[exp.Expr], Callable[[Any], exp.Expr | None]] = {
    exp.RegexpExtract: _regexp_extract,
    exp.RegexpReplace: _regexp_replace,
    exp.Greatest: _extreme,
    exp.Least: _extreme,
    exp.Substring: _substring,
}
