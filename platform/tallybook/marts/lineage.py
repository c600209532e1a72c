"""Traces a mart's columns to their types and to the columns that they are made from, as far as its SQL tells."""

from contextlib import suppress
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.lineage import lineage
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from tallybook.adapters.warehouse import relations
from tallybook.marts.catalog import BuildPlan

UNKNOWN = "unknown"
DIALECT = "duckdb"  # in which no name's case matters
ColumnOrigin = tuple[str, str, str]  # schema, table and column; a source's views count as its table


@dataclass(frozen=True)
class MartColumn:
    type: str = UNKNOWN
    origins: tuple[ColumnOrigin, ...] = ()


def columns_by_mart(plans: list[BuildPlan]) -> dict[str, dict[str, MartColumn]]:
    """Return the columns of each mart. `plans` must be in dependency order."""
    found: dict[str, dict[str, MartColumn]] = {}
    for plan in plans:
        columns = {select.output_name: MartColumn() for select in plan.query.tree.selects if not select.is_star}
        with suppress(SqlglotError):  # the warehouse judges the SQL, and may understand more of it
            columns = _traced(plan, found)
        own = plan.mart.grain.columns
        columns = {(name.lower() if name.lower() in own else name): column for name, column in columns.items() if name}
        found[plan.name] = columns | {
            name: MartColumn(kind.lower(), columns.get(name, MartColumn()).origins) for name, kind in own.items()
        }
    return found


def _traced(plan: BuildPlan, marts: dict[str, dict[str, MartColumn]]) -> dict[str, MartColumn]:
    schema, origins = MappingSchema(dialect=DIALECT), dict[tuple[str, ...], ColumnOrigin]()

    def add(db: str, table: str, types: dict[str, str], read_as: str = "") -> None:
        schema.add_table(exp.table_(read_as or table, db), types)
        origins.update({(db, (read_as or table).lower(), name.lower()): (db, table, name) for name in types})

    for read in plan.query.sources:
        name, stored = read.source.name, relations.history.types(read.source)
        for relation in relations.history, *relations.VIEWS:
            types = {column: kind for column, kind in relation.types(read.source).items() if column in stored}
            add("history", name, types, relation.name(name))
    for name in plan.upstream:
        add("marts", name, {column: known.type for column, known in marts[name].items()})
    if plan.mart.columns:
        add("marts", plan.name, {name: column.sql_type for name, column in plan.mart.columns.items()})

    tree = qualify(plan.query.tree.copy(), schema=schema, dialect=DIALECT, validate_qualify_columns=False)
    tree, columns = annotate_types(tree, schema=schema, dialect=DIALECT), {}
    for select in (select for select in tree.selects if not select.is_star):
        leaves = {
            (node.source.db, node.source.name, exp.to_column(node.name, dialect=DIALECT).name)
            for node in lineage(select.output_name, tree, schema, dialect=DIALECT).walk()
            if isinstance(node.source, exp.Table)
        }
        kind = select.type.sql(DIALECT).lower() if select.type else UNKNOWN
        columns[select.output_name] = MartColumn(kind, tuple(origins[leaf] for leaf in sorted(leaves & origins.keys())))
    return columns
