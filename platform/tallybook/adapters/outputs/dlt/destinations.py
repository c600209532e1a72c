"""The destinations that `dlt:` can name, and what is known of each without importing dlt."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Destination:
    database: str  # its class, as module:name below `databases`
    install: str  # what pip needs for its driver
    out_of_reach: tuple[str, ...]
    takes_staging: bool = False


MYSQL = Destination(
    "mysql:MySql",
    "'dlt[sqlalchemy]' pymysql",
    ("the server's binary logs, redo and undo logs, and query logs", "its replicas and backups"),
)
DESTINATIONS = {
    "snowflake": Destination(
        "cloud:Snowflake",
        "'dlt[snowflake]'",
        (
            "Snowflake's Time Travel (1 day by default, 90 at most) and then Fail-safe (7 days), for work tables too",
            "its cached results, clones and replicas",
            "files that a killed run has left in a named stage",
        ),
        takes_staging=True,
    ),
    "databricks": Destination(
        "cloud:Databricks",
        "'dlt[databricks]'",
        (
            "the table's Delta history on Databricks, until VACUUM removes its files (not before 7 days, by default)",
            "dropped work tables, for as long as UNDROP can restore them",
            "files that a killed run has left in the staging volume",
        ),
        takes_staging=True,
    ),
    "bigquery": Destination(
        "cloud:BigQuery",
        "'dlt[bigquery]'",
        (
            "BigQuery's time travel (7 days at most) and then fail-safe (7 days), for work tables too",
            "its cached results, snapshots and clones",
        ),
        takes_staging=True,
    ),
    "redshift": Destination(
        "postgres:Redshift",
        "'dlt[redshift]'",
        (
            "deleted rows in Redshift's blocks, until it vacuums the table",
            "its snapshots",
            "its query history, which quotes the rows unless the output has `staging`",
        ),
        takes_staging=True,
    ),
    "clickhouse": Destination(
        "clickhouse:ClickHouse",
        "'dlt[clickhouse]'",
        ("the files of replaced tables, which ClickHouse removes after a delay", "its detached parts and backups"),
        takes_staging=True,
    ),
    "mssql": Destination(
        "sql_server:SqlServer",
        "'dlt[mssql]'",
        (
            "SQL Server's transaction log, freed pages and statistics",
            "its plan cache and Query Store, which may quote the rows",
            "its replicas and backups",
        ),
    ),
    "postgres": Destination(
        "postgres:Postgres",
        "'dlt[postgres]'",
        (
            "Postgres's write-ahead log and old planner statistics",
            "deleted rows that an older transaction could still see",
            "its replicas and backups",
        ),
    ),
    "duckdb": Destination("duckdb:DuckDb", "'dlt[duckdb]'", ("the free blocks of the DuckDB file", "its backups")),
    "mysql": MYSQL,
    "mariadb": MYSQL,
    "sqlalchemy": MYSQL,
}
# These destinations of dlt's keep files or vectors, or reach files through an engine that cannot replace rows safely.
WITHOUT_TABLES = ("filesystem", "athena", "dremio", "ducklake", "lance", "lancedb", "qdrant", "weaviate")
