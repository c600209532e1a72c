"""Makes Postgres order text by its bytes, as DuckDB does, whatever the database's locale.

Columns' types are not known here, and `x COLLATE "C"` fails unless x is text. So values are wrapped as `coalesce(x,
NULL COLLATE "C")`, which suits every type: Postgres ignores the collation if the type has none.
"""

import re

from sqlglot import exp

NEVER_TEXT = (exp.Interval, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Count, exp.Sum, exp.Avg, exp.RowNumber)
TIME_COLUMNS = {"date", "valid_from", "valid_to", "as_of"}  # Tallybook's own


def order_text_by_bytes(root: exp.Expr) -> None:
    """Change the tree below `root` in place."""
    has_collated_values = False
    for node in reversed(list(root.walk())):
        if isinstance(node, exp.LT | exp.LTE | exp.GT | exp.GTE | exp.Between):
            _collate_operands(list(node.iter_expressions()))
        elif isinstance(node, exp.Min | exp.Max | exp.Greatest | exp.Least):
            operands = node.this.expressions if isinstance(node.this, exp.Distinct) else [node.this, *node.expressions]
            has_collated_values |= _collate_operands(operands)
        elif isinstance(node, exp.Order) and isinstance(node.parent, exp.Query):
            _collate_query(node.parent)
        elif isinstance(node, exp.Order):
            keys = [ordered.this for ordered in node.expressions]
            # An aggregate with DISTINCT may be ordered only by its own arguments.
            arguments = [argument for distinct in node.find_all(exp.Distinct) for argument in distinct.expressions]
            for key in [*keys, *(argument for argument in arguments if argument in keys)]:
                has_collated_values |= _collate_operands([key]) and node.this is not None
    if has_collated_values:
        _keep_letter_case_rules(root)


def _collate_operands(operands: list[exp.Expr]) -> bool:
    """Give the last of some compared values the "C" collation, unless they cannot be text. Return whether it did."""
    operands = [operand for operand in operands if not isinstance(operand, exp.Null)]
    if not operands or not all(map(_may_be_text, operands)):
        return False
    last = operands[-1]
    null = exp.Null()
    collated = _collate(last.copy()) if last.is_string else exp.Coalesce(this=last.copy(), expressions=[_collate(null)])
    last.replace(collated)
    return True


def _may_be_text(value: exp.Expr) -> bool:
    value = value.unnest()
    if isinstance(value, exp.Cast):
        return value.to.is_type(*exp.DataType.TEXT_TYPES)
    if isinstance(value, exp.Literal):  # dates sort alike in every locale, even as text
        return value.is_string and not re.match(r"\d{4}-?\d\d-?\d\d", value.name)
    if isinstance(value, exp.Column):
        return value.name.lower() not in TIME_COLUMNS
    return not isinstance(value, (*NEVER_TEXT, exp.Any, exp.All, exp.Tuple, exp.Var))


def _collate_query(query: exp.Query) -> None:
    """Collate a query's ORDER BY if it decides which rows are returned: with LIMIT, OFFSET or DISTINCT ON."""
    distinct = query.args.get("distinct") if isinstance(query, exp.Select) else None
    on = distinct.args.get("on") if distinct else None
    if not (on or query.args.get("limit") or query.args.get("offset")):
        return
    selects, order = query.selects, query.args["order"]
    chosen = [_selected(ordered.this, selects) for ordered in order.expressions]
    if isinstance(query, exp.Select) and (on or not distinct):
        groups = [_selected(key, selects).unalias() for key in (on.expressions or [on.unnest()] if on else [])]
        for ordered, key in zip(order.expressions, (select.unalias() for select in chosen), strict=True):
            if key not in groups and not isinstance(key, exp.Literal) and _may_be_text(key):
                _collate_operands([ordered.this.replace(key.copy())])
    elif all(select.output_name and not isinstance(select, exp.Literal) for select in chosen):
        # DISTINCT and UNION can be ordered only by their own columns, so an outer query does the ordering.
        clauses = {name: query.args.pop(name, None) for name in ("order", "limit", "offset")}
        for ordered, select in zip(order.expressions, chosen, strict=True):
            name = select.args["alias"] if isinstance(select, exp.Alias) else select.find(exp.Identifier)
            _collate_operands([ordered.this.replace(exp.Column(this=name and name.copy()))])
        query.replace(exp.Select(**clauses).select("*").from_(query.subquery("_tb_unordered")))


def _selected(key: exp.Expr, selects: list[exp.Expr]) -> exp.Expr:
    """Return the item of a select list that a sort key stands for, or else the key."""
    if key.is_int and not any(select.is_star for select in selects) and 0 < int(key.name) <= len(selects):
        return selects[int(key.name) - 1]
    name = key.name.lower() if isinstance(key, exp.Column) and not key.table else None
    return next((select for select in selects if select.output_name.lower() == name or select.unalias() == key), key)


def _keep_letter_case_rules(root: exp.Expr) -> None:
    """Restore the default collation for upper, lower and ILIKE, because under "C" only ASCII letters have a case."""
    for node in reversed(list(root.find_all(exp.Upper, exp.Lower, exp.ILike, bfs=False))):
        node.set("this", _collate(exp.paren(node.this), "default"))
        if not isinstance(node, exp.ILike):
            node.replace(exp.paren(_collate(node.copy())))


def _collate(value: exp.Expr, collation: str = "C") -> exp.Expr:
    return exp.Collate(this=value, expression=exp.to_identifier(collation, quoted=True))
