"""How history tables are partitioned and clustered, and the condition with which a look-up of keys skips blocks."""

from tallybook.adapters.warehouse.bigquery.googlesql import quoted
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.model.kinds import kind_of

MAX_CLUSTERING_COLUMNS = 4
MAX_LISTED_VALUES, MAX_LISTED_BYTES = 10_000, 200_000  # a query may be at most a megabyte long


def clustering(source: Source) -> list[str]:
    """Return the columns by which a load looks rows up: a delta by its keys, and any other file by its delivery."""
    key = [] if kind_of(source).is_snapshot else source.key
    return [*key[: MAX_CLUSTERING_COLUMNS - 1], "delivery_sqn"]


def history_layout(source: Source) -> str:
    """Return the clauses for CREATE TABLE. Partitions are months, since one job may write only 4,000."""
    return f"PARTITION BY TIMESTAMP_TRUNC(valid_from, MONTH) CLUSTER BY {', '.join(map(quoted, clustering(source)))}"


def narrowed_to(source: Source, keys: str, engine: Engine) -> str:
    """Return a condition on the first key column of `h`. It has constants, since a join is not sure to skip blocks."""
    first = source.key[0]
    if source.columns[first].sql_type not in ("VARCHAR", "BIGINT", "DATE"):
        return "TRUE"
    column = sql.name(first)
    values = f"(SELECT DISTINCT {column} AS v FROM ({keys}) WHERE {column} IS NOT NULL)"
    [(count, size, least, greatest)] = engine.rows(
        f"SELECT count(*), sum(strlen(CAST(v AS VARCHAR))), min(v), max(v) FROM {values}"
    )
    if count and (count > MAX_LISTED_VALUES or size > MAX_LISTED_BYTES):
        return f"h.{column} BETWEEN {sql.literal(least)} AND {sql.literal(greatest)}"
    return sql.among(f"h.{column}", [value for (value,) in engine.rows(f"FROM {values} ORDER BY v")])
