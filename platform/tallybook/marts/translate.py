"""Translates a mart's SQL for a warehouse, correcting what sqlglot would turn into an error or another result."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ErrorLevel, SqlglotError, UnsupportedError

from tallybook.marts import bigquery_rewrites
from tallybook.marts.collation import order_text_by_bytes

Rewrites = Mapping[type[exp.Expr], Callable[[Any], exp.Expr | None]]  # None leaves a node as it is
PATTERN_PIECE = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^]])*\]|\.")  # an escape, a class or a dot
SPACES = " \u00a0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000"  # what DuckDB trims


def translate(tree: exp.Expr, dialect: str, *, written_in: str = "duckdb", pretty: bool = False) -> str:
    """Return the query in a warehouse's dialect. Raise SqlglotError if that dialect has no equivalent."""
    root = exp.Paren(this=tree.copy())
    for step in STEPS.get(dialect, ()) if dialect != written_in else ():
        step(root)
    return str(root.this.sql(dialect, unsupported_level=ErrorLevel.RAISE, pretty=pretty))


def untranslatable_part(tree: exp.Expr, dialect: str, written_in: str, problem: str) -> exp.Expr:
    """Return the smallest part of a query whose translation fails with the same problem as the whole's."""
    for part in tree.iter_expressions():
        try:
            translate(part, dialect, written_in=written_in)
        except SqlglotError as error:
            if str(error) == problem:
                return untranslatable_part(part, dialect, written_in, problem)
    return tree


def _rewrite(rewrites: Rewrites, root: exp.Expr) -> None:
    for node in reversed(list(root.this.walk())):  # from the leaves, so that operands are rewritten first
        if (rewrite := rewrites.get(type(node))) and (rewritten := rewrite(node)):
            node.replace(rewritten)


def _postgres(template: str, **operands: exp.Expr) -> exp.Expr:
    """Parse Postgres SQL, and put in an operand for each `:name`."""
    wrapped = {name: exp.paren(o) if isinstance(o, exp.Binary | exp.Not) else o for name, o in operands.items()}
    filled = exp.replace_placeholders(sqlglot.parse_one(template, "postgres"), **wrapped)
    return filled.copy()  # so that an operand which is used twice is two nodes


def _select(select: exp.Select) -> None:
    if select.args.get("qualify") and (select.is_star or any(map(select.args.get, ("limit", "offset", "distinct")))):
        raise UnsupportedError("QUALIFY cannot go with *, DISTINCT or LIMIT. Name the columns, and use an outer query.")
    for number, clause in enumerate(filter(None, [select.args.get("from_"), *(select.args.get("joins") or [])])):
        if isinstance(clause.this, exp.Subquery) and isinstance(clause.this.this, exp.Query) and not clause.this.alias:
            clause.this.set("alias", exp.TableAlias(this=exp.to_identifier(f"_tb_{number}")))
    if (group := select.args.get("group")) and group.args.get("all"):
        if select.is_star:
            raise UnsupportedError("GROUP BY ALL cannot go with *. Name the columns.")
        keys = [
            exp.Literal.number(position)
            for position, column in enumerate(select.selects, 1)
            if column.find(exp.Column) and not column.find(exp.AggFunc, exp.Window)
        ]
        select.set("group", exp.Group(expressions=keys) if keys else None)


def _pattern(node: exp.RegexpLike | exp.RegexpReplace | exp.RegexpExtract) -> None:
    """Rewrite a regex. To Postgres, \\b is a backspace, \\w any alphabet's letter, and a dot also a line break."""
    if node.expression.is_string:
        pattern, flags = node.expression.name, "".join(map(node.text, ("flag", "modifiers", "parameters")))
        spans_lines = "s" in flags or re.match(r"\(\?[a-z]*s", pattern)
        same = {r"\b": r"\y", r"\B": r"\Y", r"\z": r"\Z", r"\w": "[0-9A-Za-z_]", r"\W": "[^0-9A-Za-z_]"}
        same |= {} if spans_lines else {".": r"[^\n]"}
        node.expression.set("this", PATTERN_PIECE.sub(lambda m: same.get(m[0], m[0]), pattern))


def _refuse_other_matches(node: exp.RegexpReplace | exp.RegexpExtract) -> None:
    """Refuse a regex that may match differently: DuckDB takes the first match, and Postgres the longest or shortest."""
    if not node.expression.is_string:
        return
    pattern = node.expression.name
    outline = PATTERN_PIECE.sub(lambda piece: "_" * len(piece[0]), pattern).replace("(?", "(_")
    repeats = re.findall(r"(?:[*+?]|\{\d*,\d*\})(\??)", outline)
    if len(set(repeats)) > 1 and not (outline.startswith("^") and outline.endswith("$")):
        raise UnsupportedError("a pattern cannot mix lazy and greedy repeats. In place of .*?, write a class: [^,]*")
    for choice in re.finditer(r"(?:^|\((?:_:)?)([^()]*\|[^()]*)(?=$|\)(?![\w$ /,;:-]))", outline):
        for first, later in combinations(pattern[choice.start(1) : choice.end(1)].split("|"), 2):
            if later != first and later.startswith(first):
                raise UnsupportedError(f"in a pattern, put the longer alternative first: {later}|{first}")


def _regexp_replace(node: exp.RegexpReplace) -> None:
    _refuse_other_matches(node)
    _pattern(node)
    if (replacement := node.args["replacement"]).is_string:
        replacement.set("this", re.sub(r"\\.", lambda m: r"\&" if m[0] == r"\0" else m[0], replacement.name))


def _count_if(node: exp.CountIf) -> exp.Expr:
    """Rewrite count_if as a sum, which like DuckDB gives NULL if every value is NULL."""
    return _postgres("sum(CASE WHEN :test THEN 1 WHEN NOT :test THEN 0 END)", test=node.this)


def _regexp_extract(node: exp.RegexpExtract) -> exp.Expr:
    """Rewrite regexp_extract so that no match gives empty text, and only NULL gives NULL."""
    _refuse_other_matches(node)
    _pattern(node)
    return _postgres(
        "coalesce(regexp_substr(:text, :pattern, 1, 1, :flags, :part), left(:text, 0))",
        text=node.this,
        pattern=node.expression,
        flags=node.args.get("parameters") or exp.Literal.string(""),
        part=node.args.get("group") or exp.Literal.number(0),
    )


def _like(node: exp.Like | exp.ILike) -> exp.Expr | None:
    """Turn off the backslash as LIKE's escape character, which only Postgres has by default."""
    is_plain = node.expression.is_string and "\\" not in node.expression.name
    if is_plain or isinstance(node.parent, exp.Escape) or isinstance(node.expression, exp.Any | exp.All):
        return None
    return exp.Escape(this=node.copy(), expression=exp.Literal.string(""))


def _trim(node: exp.Trim) -> None:
    if not node.expression:
        node.set("expression", exp.Literal.string(SPACES))


def _letter_case(replaced: str, by: str) -> Callable[[exp.Expr], None]:
    """Return a rewrite that maps special letters, such as the German ß, to one letter each, as DuckDB does."""
    letters = {"replaced": exp.Literal.string(replaced), "by": exp.Literal.string(by)}
    return lambda node: node.set("this", _postgres("translate(:x, :replaced, :by)", x=node.this, **letters))


def _as_text(value: exp.Expr) -> exp.Expr:
    """Cast a value to text as DuckDB does. Postgres would drop a float's .0, and write a boolean as t or f."""
    if value.is_string or value.meta.get("is_text"):
        return value.copy()
    is_whole_float = "pg_typeof(:x)::TEXT IN ('double precision', 'real') AND :x::TEXT ~ '^-?[0-9]+$'"
    text = _postgres(f"(:x::TEXT || CASE WHEN {is_whole_float} THEN '.0' ELSE '' END)", x=value)
    text.meta["is_text"] = True
    return text


def _cast(node: exp.Cast) -> exp.Expr | None:
    if not node.to.is_type("text", "varchar") or node.this.is_string or isinstance(node.this, exp.Null):
        return None
    is_named_by_column = isinstance(node.parent, exp.Select) and isinstance(node.this, exp.Column)
    return exp.alias_(_as_text(node.this), node.this.this) if is_named_by_column else _as_text(node.this)


def _concat(node: exp.Concat | exp.ConcatWs) -> None:
    node.set("expressions", [_as_text(value) for value in node.expressions])


def _joined(node: exp.DPipe) -> None:
    """Cast the operands of `||` to text if one is a string literal. Otherwise they may be lists."""
    sides = {"this": node.this, "expression": node.expression}
    if any(side.is_string or (isinstance(side, exp.DPipe) and side.expression.is_string) for side in sides.values()):
        for place, side in sides.items():
            node.set(place, side if isinstance(side, exp.DPipe) else _as_text(side))


def _substring(node: exp.Substring) -> None:
    if isinstance(node.args.get("start"), exp.Neg) or isinstance(node.args.get("length"), exp.Neg):
        raise UnsupportedError("substr cannot count from the end. Use right() or left().")


def _round(node: exp.Round) -> exp.Expr:
    """Round as a NUMERIC, because Postgres rounds a float's halves to even and takes no number of decimals for it."""
    digits = node.args.get("decimals") or exp.Literal.number(0)
    template = "round(round((:x * :scale)::TEXT::NUMERIC) / :scale, :digits)"
    return _postgres(template, x=node.this, digits=digits, scale=_postgres("power(10.0, :digits)", digits=digits))


def _arg_extreme(node: exp.ArgMax | exp.ArgMin) -> exp.Expr:
    if node.args.get("count") or isinstance(node.parent, exp.Window | exp.Filter):
        raise UnsupportedError("arg_max and arg_min cannot go with a count, OVER or FILTER.")
    order = "DESC" if isinstance(node, exp.ArgMax) else "ASC"
    values = f"array_agg(:x ORDER BY :rank {order}) FILTER (WHERE :x IS NOT NULL AND :rank IS NOT NULL)"
    return _postgres(f"({values})[1]", x=node.this, rank=node.expression)


def _interval(node: exp.Interval) -> exp.Expr | None:
    if isinstance(node.this, exp.Paren | exp.Column) and node.unit:
        return _postgres(f"(:count * INTERVAL '1 {node.unit.name}')", count=node.this)
    return None


def _date_diff(node: exp.DateDiff) -> exp.Expr | None:
    if node.text("unit").upper() != "WEEK":
        return None
    return _postgres("((:last::DATE - :first::DATE) / 7)", last=node.this, first=node.expression)


def _part(part: str) -> Callable[[exp.Expr], exp.Expr]:
    return lambda node: _postgres(f"floor(extract({part} FROM :x))::BIGINT", x=node.this)


def _extract(node: exp.Extract) -> exp.Expr | None:
    return exp.Floor(this=node.copy()) if node.name.upper() == "SECOND" else None


def _date_part(node: exp.Anonymous) -> exp.Expr | None:
    is_second = node.name.upper() == "DATE_PART" and [unit.name.upper() for unit in node.expressions[:1]] == ["SECOND"]
    return exp.Floor(this=node.copy()) if is_second else None


def _strftime(node: exp.TimeToStr | exp.StrToTime) -> None:
    """Quote a format's literal letters, such as T, which Postgres would read as parts of the date."""
    if (format := node.args["format"]).is_string:
        known = Postgres.INVERSE_TIME_MAPPING.keys() - {"%U", "%W", "%u"}  # it counts weeks and weekdays otherwise
        if unknown := [part for part in re.findall("%-?.", format.name) if part not in known]:
            raise UnsupportedError(f"strftime's {unknown[0]} has no equal.")
        format.set("this", re.sub(r"(%-?.)|([^\W\d]+)", lambda m: m[1] or f'"{m[2]}"', format.name))


POSTGRES: Rewrites = {
    exp.Select: _select,
    exp.RegexpLike: _pattern,
    exp.RegexpReplace: _regexp_replace,
    exp.CountIf: _count_if,
    exp.RegexpExtract: _regexp_extract,
    exp.Like: _like,
    exp.ILike: _like,
    exp.Contains: lambda node: _postgres("(strpos(:text, :part) > 0)", text=node.this, part=node.expression),
    exp.EndsWith: lambda node: _postgres("(right(:a, length(:b)) = :b)", a=node.this, b=node.expression),
    exp.Substring: _substring,
    exp.Trim: _trim,
    exp.Upper: _letter_case("ß", "ẞ"),
    exp.Lower: _letter_case("İΣ", "i\N{GREEK SMALL LETTER SIGMA}"),
    exp.Cast: _cast,
    exp.Concat: _concat,
    exp.ConcatWs: _concat,
    exp.DPipe: _joined,
    exp.Round: _round,
    exp.ArgMax: _arg_extreme,
    exp.ArgMin: _arg_extreme,
    exp.Interval: _interval,
    exp.DateDiff: _date_diff,
    exp.Extract: _extract,
    exp.TimeToStr: _strftime,
    exp.StrToTime: _strftime,
    exp.Anonymous: _date_part,
    exp.Quarter: _part("quarter"),
    exp.Week: _part("week"),
    exp.Hour: _part("hour"),
    exp.Minute: _part("minute"),
    exp.Second: _part("second"),
}
STEPS: dict[str, list[Callable[[exp.Expr], None]]] = {
    "postgres": [partial(_rewrite, POSTGRES), order_text_by_bytes],
    "bigquery": [partial(_rewrite, bigquery_rewrites.REWRITES)],
}
