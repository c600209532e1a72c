"""Finds the parts of a query that may give different results from the same rows, such as now() or a bare LIMIT."""

from sqlglot import exp

VOLATILE = (
    exp.CurrentDate,
    exp.CurrentDatetime,
    exp.CurrentTime,
    exp.CurrentTimestamp,
    exp.CurrentUser,
    exp.Localtime,
    exp.Localtimestamp,
    exp.Rand,
    exp.TableSample,
    exp.Uuid,
)
VOLATILE_NAMES = {
    *("now", "today", "get_current_timestamp", "current_localtimestamp", "current_localtime", "clock_timestamp"),
    *("statement_timestamp", "transaction_timestamp", "gen_random_uuid", "uuidv4", "uuidv7", "nextval"),
}
BY_ORDER = (exp.AnyValue, exp.First, exp.Last, exp.ArrayAgg, exp.GroupConcat, exp.Mode, exp.ApproxQuantile)
BY_PLACE = (exp.RowNumber, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue, exp.Ntile)


def is_volatile(node: exp.Expr) -> bool:
    """Return whether a node depends on the clock or on chance."""
    return isinstance(node, VOLATILE) or (isinstance(node, exp.Anonymous) and node.name.lower() in VOLATILE_NAMES)


def nondeterministic_columns(tree: exp.Query) -> set[str] | None:
    """Return the result's columns, in lower case, whose values may vary. None means that any row may vary."""
    columns: set[str] = set()
    for node in tree.walk():
        if is_volatile(node) or _depends_on_row_order(node):
            if (found := _columns_made_from(node, tree)) is None:
                return None
            columns |= found
    return columns


def _depends_on_row_order(node: exp.Expr) -> bool:
    if isinstance(node, exp.Window):
        return bool(node.this.find(*BY_PLACE, *BY_ORDER)) and not (node.args.get("order") or node.args.get("alias"))
    if isinstance(node, BY_ORDER):
        return not node.find(exp.Order) and not isinstance(node.parent, exp.Window | exp.WithinGroup)
    if isinstance(node, exp.Limit) or (isinstance(node, exp.Distinct) and node.args.get("on")):
        return node.parent is not None and not node.parent.args.get("order")
    return False


def _columns_made_from(node: exp.Expr, tree: exp.Query) -> set[str] | None:
    """Return the columns that a node's value flows into, or None if it may also decide which rows appear."""
    names: set[str] = set()
    uses = [node]
    while uses:
        use = uses.pop()
        while use.parent and not isinstance(use.parent, exp.Select):
            use = use.parent
        if use.arg_key != "expressions" or not use.output_name or use.find_ancestor(exp.SetOperation):
            return None
        if (name := use.output_name.lower()) not in names:
            names.add(name)
            uses += [column for column in tree.find_all(exp.Column) if column.name.lower() == name]
    return names
