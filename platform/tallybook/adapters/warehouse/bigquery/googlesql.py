"""Turns the portable SQL of shared code into GoogleSQL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from tallybook.adapters.warehouse import relations
from tallybook.adapters.warehouse.parameters import PLACEHOLDER, Syntax
from tallybook.core import sql
from tallybook.errors import QueryError

STAGING = "tallybook_staging"
# A source's private tables hold its rows without the policy tags and row access policies of its history table.
# BigQuery cannot hide a table from its dataset's readers, so they are kept in another dataset.
PRIVATE = "history_private"
NEXT = "-next"  # ends the name of a table's replacement. No source or mart has a dash in its name.
SCHEMAS = ("history", "marts", "metadata", STAGING)
# JSON is kept as its text: BigQuery's own type would round its numbers and reorder its keys.
# A geometry is kept as WKT: GEOGRAPHY holds only WGS 84, and does not give back the coordinates that it was given.
TYPES = {
    "VARCHAR": "string",
    "JSON": "string",
    "GEOMETRY": "string",
    "BIGINT": "int64",
    "DOUBLE": "float64",
    "BOOLEAN": "bool",
    "TIMESTAMPTZ": "timestamp",
    "DATE": "date",
}

Table = tuple[str, str]  # the schema, as shared code calls it, and the name
Redirects = Mapping[Table, Table]


@dataclass(frozen=True)
class Translator:
    project: str
    prefix: str  # of every dataset's name

    def dataset(self, schema: str) -> str:
        return f"{self.project}.{self.prefix}{schema}"

    def table(self, table: Table) -> str:
        return ".".join(map(quoted, (self.project, self.prefix + schema_of(table), table[1])))

    def portable(self, statement: str, redirects: Redirects) -> str:
        tree = sqlglot.parse_one(statement, "duckdb")
        for table in self._ours(tree):
            # In BigQuery a table's name hides a column of the same name.
            if not table.alias and isinstance(table.parent, exp.From):
                table.set("alias", exp.TableAlias(this=exp.to_identifier("_tb_table")))
            self._place(table, redirects)
        for literal in list(tree.find_all(exp.Literal)):
            if literal.is_number and not (literal.is_int and int(literal.name) < 2**63):  # it would be a float
                literal.replace(exp.cast(exp.Literal.string(literal.name), "BIGNUMERIC", dialect="bigquery"))
        return tree.sql("bigquery", unsupported_level=ErrorLevel.RAISE)

    def native(self, query: str, redirects: Redirects) -> str:
        """Return a user's GoogleSQL as written, except that prefixed or redirected tables get their real names."""
        if not (self.prefix or redirects):
            return query
        try:
            tree = sqlglot.parse_one(query, "bigquery")
        except SqlglotError as error:
            raise QueryError(f"Syntax error: {str(error).splitlines()[0]}", is_about_data=False) from None
        for table in self._ours(tree):
            if not table.alias and (table.db, table.name) in redirects:
                table.set("alias", exp.TableAlias(this=table.this.copy()))
            self._place(table, redirects)
        return tree.sql("bigquery")

    def _ours(self, tree: exp.Expr) -> list[exp.Table]:
        return [table for table in tree.find_all(exp.Table) if table.db in SCHEMAS and not table.catalog]

    def _place(self, table: exp.Table, redirects: Redirects) -> None:
        found = redirects.get((table.db, table.name), (table.db, table.name))
        for part, text in {"catalog": self.project, "db": self.prefix + schema_of(found), "this": found[1]}.items():
            table.set(part, exp.to_identifier(text, quoted=True))


def schema_of(table: Table) -> str:
    """Return the dataset that holds a table, without the prefix."""
    schema, name = table
    is_private = any(t.is_private and t.source_of(name.removesuffix(NEXT)) for t in relations.TABLES)
    return PRIVATE if schema == "history" and is_private else schema


def quoted(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("bigquery")


def table_of(name: str) -> Table:
    table = exp.to_table(name, dialect="duckdb")
    return table.db, table.name


def stored_type(kind: str) -> str:
    """Return BigQuery's name for an engine type. BigQuery's own names are in lower case, and pass unchanged."""
    if decimal := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", kind):
        precision, scale = map(int, decimal.groups())
        fits = scale <= 9 and precision - scale <= 29  # past which NUMERIC rounds or overflows
        return f"{'numeric' if fits else 'bignumeric'}({precision}, {scale})"
    return TYPES.get(kind, kind)


def _literal(value: sql.Value) -> str:
    text = sql.literal(value)
    if isinstance(value, Decimal):  # BigQuery would read bare digits as a float
        return f"BIGNUMERIC '{text}'"
    return sqlglot.transpile(text, "duckdb", "bigquery")[0]


QUOTE_OR_COMMENT = r"""(?P<quote>'{3}|"{3}|['"`])(?:\\.|[^\\])*?(?P=quote)|(?:--|#)[^\r\n]*|/\*.*?\*/"""
SYNTAX = Syntax(re.compile(f"{QUOTE_OR_COMMENT}|{PLACEHOLDER}", re.DOTALL), _literal)
