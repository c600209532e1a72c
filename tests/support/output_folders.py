"""An output of each kind in a folder of its own, and how a test reads and damages it without Tallybook's code."""

import io
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

SCHEMA = "copies"


class OutputFolder:
    """All of an output is in the folder, also its catalog, so that the whole can be lost and restored."""

    def __init__(self, path):
        self.path = Path(path).absolute()
        self._aside, self._backup = (self.path.with_name(f"{self.path.name}.{end}") for end in ("aside", "backup"))

    def entries(self):
        """Return the output's entries for tallybook.yaml."""
        raise NotImplementedError

    def rows(self, table):
        """Return a table's rows as dicts, or None if there is no such table."""
        raise NotImplementedError

    def drop_table(self, table):
        raise NotImplementedError

    def delete_rows(self, table, condition):
        raise NotImplementedError

    def files(self):
        """Return the bytes of each file, by its path in the folder."""
        found = (path for path in self.path.rglob("*") if path.is_file())
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in found}

    def contents(self):
        """Return, by name, the bytes of all in which no destroyed value may stay."""
        return {name: decoded(data) for name, data in self.files().items()}

    def lose(self):
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.mkdir(parents=True)

    def back_up(self):
        shutil.rmtree(self._backup, ignore_errors=True)
        shutil.copytree(self.path, self._backup)

    def restore(self):
        shutil.rmtree(self.path)
        shutil.copytree(self._backup, self.path)

    def go_down(self):
        """A file in the folder's place stops every write, even for a user whom permissions do not."""
        self.path.rename(self._aside)
        self.path.touch()

    def come_back(self):
        self.path.unlink()
        self._aside.rename(self.path)


class Delta(OutputFolder):
    def entries(self):
        return {"delta": str(self.path)}

    def _table(self, table):
        from deltalake import DeltaTable

        return DeltaTable(self.path / table) if any((self.path / table).glob("_delta_log/*.json")) else None

    def rows(self, table):
        return (found := self._table(table)) and found.to_pyarrow_table(engine="datafusion").to_pylist()

    def drop_table(self, table):
        shutil.rmtree(self.path / table, ignore_errors=True)

    def delete_rows(self, table, condition):
        if found := self._table(table):
            found.delete(condition)


class Iceberg(OutputFolder):
    def entries(self):
        return {"iceberg": {"type": "sql", "name": "tests", **self._properties()}, "schema": SCHEMA}

    def _properties(self):
        return {"uri": f"sqlite:///{self.path}/catalog.db", "warehouse": f"file://{self.path}"}

    @contextmanager
    def _table(self, table):
        """Yield a table, or None. It leaves a half-made catalog as it is, for Tallybook to meet."""
        from pyiceberg.catalog.sql import SqlCatalog
        from sqlalchemy import inspect

        if not (self.path / "catalog.db").exists():
            yield None
            return
        with SqlCatalog("tests", init_catalog_tables="false", **self._properties()) as catalog:
            exists = inspect(catalog.engine).has_table("iceberg_tables") and catalog.table_exists((SCHEMA, table))
            yield catalog.load_table((SCHEMA, table)) if exists else None

    def rows(self, table):
        with self._table(table) as found:
            return found and found.scan().to_arrow().to_pylist()

    def drop_table(self, table):
        """Like a plain DROP TABLE, it leaves the table's files."""
        with self._table(table) as found:
            if found:
                found.catalog.drop_table(found.name())

    def delete_rows(self, table, condition):
        with self._table(table) as found:
            if found and found.scan(condition).to_arrow():
                found.delete(condition)


class Dlt(OutputFolder):
    """dlt's destination is a DuckDB file."""

    def entries(self):
        return {"dlt": "duckdb", "credentials": str(self.path / "target.duckdb"), "schema": SCHEMA}

    def _execute(self, statement, *, read_only=True):
        if not (file := self.path / "target.duckdb").exists():
            return []
        with duckdb.connect(file, read_only, {"threads": 1}) as db:
            return result.to_arrow_table().to_pylist() if (result := db.sql(statement)) is not None else []

    def _tables(self):
        return [tuple(row.values()) for row in self._execute("SELECT schema_name, table_name FROM duckdb_tables()")]

    def rows(self, table):
        return self._execute(f'FROM {SCHEMA}."{table}"') if (SCHEMA, table) in self._tables() else None

    def drop_table(self, table):
        if (SCHEMA, table) in self._tables():
            self._execute(f'DROP TABLE {SCHEMA}."{table}"', read_only=False)

    def delete_rows(self, table, condition):
        if (SCHEMA, table) in self._tables():
            self._execute(f'DELETE FROM {SCHEMA}."{table}" WHERE {condition}', read_only=False)

    def contents(self):
        """Only the rows of its tables, staging tables too, since a database's free space is out of dlt's reach."""
        names = (f'"{schema}"."{table}"' for schema, table in self._tables())
        return {name: repr(self._execute(f"FROM {name}")).encode() for name in names}


KINDS = {"delta": Delta, "iceberg": Iceberg, "dlt": Dlt}


def decoded(data):
    """Return a file's bytes, and what they say if they are Parquet, Avro or JSON. A file may have been cut short."""
    import fastavro

    if data.startswith(b"PAR1") and data[4:].endswith(b"PAR1"):
        file = pq.ParquetFile(io.BytesIO(data))
        return data + _spelled([file.read().to_pylist(), file.metadata.to_dict()]).encode()
    if data.startswith(b"Obj\x01"):
        return data + _spelled(list(fastavro.reader(io.BytesIO(data)))).encode()
    if data.startswith(b"{") and data.rstrip().endswith(b"}"):
        return data + _spelled([json.loads(line) for line in data.splitlines()]).encode()
    return data


def _spelled(value):
    """Iceberg's manifests keep the bounds of a column of integers as eight bytes."""
    if isinstance(value, dict | list | tuple):
        return " ".join(map(_spelled, value.items() if isinstance(value, dict) else value))
    if isinstance(value, bytes) and len(value) == 8:
        return f"{value} {int.from_bytes(value, 'little')}"
    return str(value)
