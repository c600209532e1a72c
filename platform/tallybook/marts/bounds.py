"""Finds the filters that a query applies directly to a table. A row that fails them cannot affect the result.

Only a condition in the `WHERE` or `ON` of the table's own SELECT counts. One further out may come after a window
function, an aggregate or a LIMIT, which have seen every row.
"""

from collections.abc import Collection, Iterator

from sqlglot import exp

from tallybook.marts.determinism import is_volatile


def own_tests(table: exp.Table, columns: Collection[str] | None) -> list[exp.Expr]:
    """Return the conditions that use only this table's columns, with the columns' qualifiers removed.

    `columns` has the table's column names in lower case, or is None if they are not known.
    """
    select = table.parent and table.parent.parent
    if not isinstance(select, exp.Select) or table.alias_column_names or table.args.get("pivots"):
        return []

    def is_own(column: exp.Column) -> bool:
        if column.table and column.table.lower() != table.alias_or_name.lower():
            return False
        if columns is None:
            return bool(column.table) or not select.args.get("joins")
        return column.name.lower() in columns

    tests = [
        test.copy()
        for test in _filters(table, select)
        if test.find(exp.Column) and all(map(is_own, test.find_all(exp.Column)))
        if not test.find(exp.Query, exp.Columns, exp.PositionalColumn) and not any(map(is_volatile, test.walk()))
    ]
    for column in (column for test in tests for column in test.find_all(exp.Column)):
        for qualifier in "table", "db", "catalog":
            column.set(qualifier, None)
    return tests


def may_use(tree: exp.Expr, table: exp.Table, columns: set[str]) -> bool:
    """Return whether a query may use one of these columns of a table: by name, by place, or in a whole row."""
    has_star = any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star))
    is_named = any(name.name.lower() in columns for name in tree.find_all(exp.Identifier))
    has_row = any(column.name.lower() == table.alias_or_name.lower() for column in tree.find_all(exp.Column))
    return has_star or is_named or has_row or bool(tree.find(exp.Columns, exp.PositionalColumn))


def _filters(table: exp.Table, select: exp.Select) -> Iterator[exp.Expr]:
    """Yield the conditions that limit a table's rows. On the nullable side of a join, only ON limits them."""
    joins = select.args.get("joins") or []
    if select.args.get("sample") or table.args.get("sample"):
        return
    if any(join.method or join.side in ("RIGHT", "FULL") or join.args.get("pivots") for join in joins):
        return
    join = table.parent if isinstance(table.parent, exp.Join) else None
    where = None if join and (join.side or join.kind in ("ANTI", "SEMI")) else select.args.get("where")
    for clause in filter(None, [where and where.this, join and join.args.get("on")]):
        yield from clause.unnest().flatten() if isinstance(clause.unnest(), exp.And) else [clause]
