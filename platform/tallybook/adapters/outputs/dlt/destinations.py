"""The destinations that `dlt:` can name, and how they differ. This module imports neither dlt nor a driver."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Limits:
    """What a destination can hold."""

    name: str = ".+"  # a pattern that the name of a column has to match
    name_bytes: int = 1024
    tells_case: bool = False  # whether two columns' names may differ only in letter case
    value_bytes: int = 2**30  # of a text or a binary value
    years: tuple[int, int] | None = (1, 9999)
    has_nul: bool = True
    has_nan: bool = True  # and infinity
    matches_nan: bool = True  # whether NaN equals NaN, which a key needs
    lacks: tuple[str, ...] = ()  # kinds of columns


@dataclass(frozen=True)
class Destination:
    factory: str  # its name in `dlt.destinations`, and that of dlt's extra
    out_of_reach: tuple[str, ...]
    limits: Limits = Limits()
    takes_staging: bool = False
    is_tested: bool = False  # whether Tallybook's tests run on the real thing. If not, each write is read back
    settings: Mapping[str, Any] = field(default_factory=dict)  # of dlt's destination. `options` cannot have them
    types: Mapping[str, Any] = field(default_factory=dict)  # by kind, where dlt's choice would not hold every value
    file_format: str | None = None  # None leaves the choice to dlt
    same_text: str | None = "{0} = {1}"  # tells case, accents and trailing spaces apart. Without it, tables go whole
    has_key: str = "EXISTS (SELECT 1 FROM {keys} WHERE {matches})"
    long_text: str = ""  # goes before the literal of a long text
    compact: str | None = None  # a statement that takes deleted rows out of a table's files
    cannot_add: tuple[str, ...] = ()  # kinds of columns that only a new table can get
    swap: str | None = None  # puts the table {new} in the place of {old} at once. Without it, {old} is dropped first
    comment_query: str | None = None  # gives the comment of a table, by its schema and name
    set_comment: str = "COMMENT ON TABLE {} IS {}"


BACKUPS = "its replicas and backups"
FROM_TABLES = "FROM information_schema.tables WHERE table_schema = %s AND table_name = %s"
REPLACE_TABLE = "CREATE OR REPLACE TABLE {old} AS SELECT * FROM {new}"
POSTGRES_COLUMNS = "tableoid|xmin|xmax|cmin|cmax|ctid"
FOR_SQLALCHEMY = r"(?!.*[%:`])"  # it takes the first two for placeholders, and misreads a column with the third
SQL_SERVER = Destination(
    "mssql",
    ("its transaction log, freed pages and statistics", "its cached plans and queries, which may quote rows", BACKUPS),
    Limits(name=r"[\x01-\uffff]{1,128}", has_nul=False, has_nan=False),
    same_text="{0} = {1} AND CAST({0} AS varbinary(max)) = CAST({1} AS varbinary(max))",
    long_text="CAST(N'' AS nvarchar(max)) + ",  # or a text that dlt joins from pieces is cut at 4,000 characters
)
MYSQL = Destination(
    "sqlalchemy",
    ("the server's binary logs, redo and undo logs, and query logs", BACKUPS),
    Limits(name=FOR_SQLALCHEMY + r"[\x01-\uffff]{1,64}", has_nan=False),
    is_tested=True,
    compact="ALTER TABLE {} FORCE",
    swap="RENAME TABLE {old} TO {spare}, {new} TO {old}, {spare} TO {new}",
    comment_query=f"SELECT table_comment {FROM_TABLES}",
    set_comment="ALTER TABLE {} COMMENT = {}",
)
ANY_DATABASE = Destination(
    "sqlalchemy",
    ("the database's logs and freed pages", BACKUPS),
    Limits(name=FOR_SQLALCHEMY + ".+", has_nul=False, has_nan=False),
    same_text=None,
)
SQLITE = replace(ANY_DATABASE, limits=replace(ANY_DATABASE.limits, lacks=("decimal", "time")), same_text="{0} = {1}")
DESTINATIONS = {
    "snowflake": Destination(
        "snowflake",
        (
            "Snowflake's Time Travel (1 day by default, 90 at most) and then Fail-safe (7 days), for work tables too",
            "its cached results, clones and replicas",
            "files that a killed run has left in a named stage",
        ),
        Limits(value_bytes=8 * 2**20),
        takes_staging=True,
        settings={"keep_staged_files": False, "casefold_identifier": str.upper},  # such names need no quotes
        same_text="TO_BINARY({0}, 'UTF-8') = TO_BINARY({1}, 'UTF-8')",  # an account may have a default collation
        swap=REPLACE_TABLE,
        comment_query=f"SELECT comment {FROM_TABLES}",
    ),
    "databricks": Destination(
        "databricks",
        (
            "the table's Delta history on Databricks, until VACUUM removes its files (not before 7 days, by default)",
            "dropped work tables, for as long as UNDROP can restore them",
            "files that a killed run has left in the staging volume",
        ),
        Limits(name=r"[^ ,()\t=]+", lacks=("time",)),  # dlt makes its tables without column mapping
        takes_staging=True,
        settings={"keep_staged_files": False},
        same_text="CAST({0} AS BINARY) = CAST({1} AS BINARY)",  # a schema may have a default collation
        cannot_add=("timestamp",),  # TIMESTAMP_NTZ needs a table feature, which ADD COLUMN does not turn on
        swap=REPLACE_TABLE,
        comment_query=f"SELECT comment {FROM_TABLES}",
    ),
    "bigquery": Destination(
        "bigquery",
        (
            "BigQuery's time travel (7 days at most) and then fail-safe (7 days), for work tables too",
            "its cached results, snapshots and clones",
        ),
        Limits(name=r"(?!.*%%)[\w &%=+:<>#|-]+", matches_nan=False),
        takes_staging=True,
        settings={"autodetect_schema": False},
        # NUMERIC has at most 29 digits before the point.
        types={f"decimal({p},{s})": f"BIGNUMERIC({p},{s})" for p in range(30, 39) for s in range(p - 29)},
    ),
    "redshift": Destination(
        "redshift",
        (
            "deleted rows in Redshift's blocks, until it vacuums the table",
            "its snapshots",
            "its query history, which quotes the rows unless the output has `staging`",
        ),
        Limits(
            name=rf"(?!(?i:{POSTGRES_COLUMNS}|oid|insertxid|deletexid)$).+",
            value_bytes=64_000,
            has_nul=False,
            lacks=("time",),
        ),
        takes_staging=True,
        same_text="{0} = {1} AND MD5({0}) = MD5({1})",  # = alone ignores trailing spaces
    ),
    "clickhouse": Destination(
        "clickhouse",
        ("deleted rows in ClickHouse's parts, until it merges them", "the files of dropped work tables", BACKUPS),
        Limits(name="[^%]+", tells_case=True, years=(1900, 2299), matches_nan=False, lacks=("time",)),
        takes_staging=True,
        # Date begins in 1970, and a time without a zone would be shown in the server's.
        types={"date": "Date32", "timestamp": "DateTime64(6,'UTC')"},
        has_key="({columns}) IN (SELECT * FROM {keys})",
    ),
    "mssql": SQL_SERVER,
    "synapse": replace(SQL_SERVER, factory="synapse", takes_staging=True),
    "fabric": replace(SQL_SERVER, factory="fabric", takes_staging=True, long_text=""),
    "postgres": Destination(
        "postgres",
        (
            "Postgres's write-ahead log and old planner statistics",
            "deleted rows that an older transaction could still see",
            BACKUPS,
        ),
        Limits(name=rf"(?!({POSTGRES_COLUMNS})$).+", tells_case=True, has_nul=False),
        is_tested=True,
        settings={"csv_format": None},
        file_format="csv",
        compact="VACUUM (FULL, ANALYZE) {}",
        swap="DROP TABLE {old}; ALTER TABLE {new} RENAME TO {name}",  # sent together, they are one transaction
        comment_query="SELECT obj_description(to_regclass(quote_ident(%s) || '.' || quote_ident(%s)), 'pg_class')",
    ),
    "duckdb": Destination(
        "duckdb",
        ("the free blocks of the DuckDB file", "its backups"),
        Limits(years=None),
        is_tested=True,
        compact="CHECKPOINT",
        swap=REPLACE_TABLE,
        comment_query=f"SELECT table_comment {FROM_TABLES}",
    ),
    "motherduck": Destination("motherduck", ("MotherDuck's snapshots, shares and clones",)),
    "mysql": MYSQL,
    "mariadb": MYSQL,
    "sqlalchemy": ANY_DATABASE,
}
# These destinations of dlt's keep files or vectors, or reach files through an engine that cannot replace rows safely.
WITHOUT_TABLES = ("filesystem", "athena", "dremio", "ducklake", "lance", "lancedb", "qdrant", "weaviate")
