"""The contenders of the outputs' scenarios, and ways to see what one has written without asking Tallybook."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data import Snapshots
from benchmarks.peers.job import connect
from benchmarks.processes import Failed, Sample, measure, postgres
from benchmarks.tools import RUNNERS, Feed, check, site

NO_OUTPUT = "no output"
OTHER_SESSIONS = "SELECT 1 FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
# A table of keys has one column, so its COPY names no second one.
COPIED = """
    SELECT coalesce(sum(rows) FILTER (WHERE query ~ ',.*FROM STDIN'), 0), coalesce(sum(rows), 0)
    FROM pg_stat_statements WHERE query ~* '^\\s*COPY.*FROM STDIN'
"""
# The system's catalogs are among these tables, so a table that is made and dropped again counts too.
WRITTEN = "SELECT relid::text, n_tup_ins, n_tup_upd, n_tup_del FROM pg_stat_all_tables"
Traces = dict[str, tuple[int, ...]]  # by file or table, numbers that any write to it changes


@dataclass
class Project:
    """Tallybook on DuckDB, with one output or none."""

    feed: Feed
    kind: str
    place: str  # the output's folder, or the URL of its server

    @property
    def folder(self) -> Path:
        return self.feed.site.folder

    def deliver(self, day: int) -> Sample:
        self.feed.loaded = list(range(day))  # also after the folder was restored to an earlier day
        return self.feed.deliver(day)

    def traces(self) -> Traces:
        if self.kind != "dlt":
            return file_traces(Path(self.place))
        return {table: tuple(counts) for table, *counts in _ask(self.place, WRITTEN)}

    def check_output(self) -> None:
        command = [sys.executable, RUNNERS / "fingerprint.py", self.feed.site.target, self.kind, self.place]
        history, copy = measure(command, self.folder)[1].splitlines()
        check(f"{self.kind} table", copy, history)


@contextmanager
def project(kind: str, series: Snapshots, cache: Path) -> Iterator[Project]:
    with site("Tallybook", "DuckDB", cache) as at:
        server = postgres(shared_preload_libraries="pg_stat_statements")
        with server if kind == "dlt" else nullcontext(str(at.folder / "tables")) as place:
            if kind == "dlt":
                _ask(place, "CREATE EXTENSION pg_stat_statements")
            if kind != NO_OUTPUT:
                entries = {"dlt": "postgres", "credentials": place} if kind == "dlt" else {kind.lower(): place}
                (at.folder / "tallybook.yaml").write_text(json.dumps({"outputs": {"copy": entries}}))
            yield Project(Feed(at, series), kind, place)


@dataclass
class Library:
    """deltalake or pyiceberg alone, which overwrites its table with each day's live rows."""

    kind: str
    folder: Path
    inputs: Path

    def deliver(self, day: int) -> Sample:
        rows = live_rows(self.inputs, day)
        with rows.open("rb") as content:  # into the page cache
            while content.read(1 << 20):
                pass
        command = [sys.executable, RUNNERS / "overwrite.py", self.kind, rows, self.folder / "tables"]
        return measure(command, self.folder)[0]


def live_rows(inputs: Path, day: int) -> Path:
    return inputs / f"{day}.arrow"


def file_traces(folder: Path) -> Traces:
    """Folders count too, since a file that is made and removed again changes its folder's time."""
    paths = [folder, *folder.rglob("*")] if folder.exists() else []
    return {str(path): (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}


def count_changed(before: Traces, after: Traces) -> int:
    return sum(before.get(name) != after.get(name) for name in before.keys() | after.keys())


def copy_state(source: Path, target: Path) -> None:
    """Make one folder like another. The lake's raw files are large and never edited, so they are only linked."""

    def copy(file: str, to: str) -> None:
        (os.link if Path(file).relative_to(source).parts[3:4] == ("raw",) else shutil.copy2)(file, to)

    if target.exists():
        shutil.rmtree(target)
    shutil.copytree(source, target, symlinks=True, copy_function=copy)


def take_received(url: str) -> Sample:
    """Return the rows and keys that Postgres has received since the last call, by its own statistics.

    The server then does its chores, as it would before the next day, so that they slow no other contender.
    """
    [(rows, both)] = _ask(url, COPIED)
    for statement in ("SELECT pg_stat_statements_reset()", "VACUUM ANALYZE", "CHECKPOINT"):
        _ask(url, statement)
    return {"rows_sent": int(rows), "keys_sent": int(both - rows)}


def _ask(url: str, statement: str) -> list[tuple]:
    """Run a statement once all other sessions have ended, since a session hands in its statistics as it ends."""
    with connect(url) as db:
        deadline = time.monotonic() + 30
        while db.execute(OTHER_SESSIONS).fetchall():
            if time.monotonic() > deadline:
                raise Failed("a session stayed open on the output's server")
            time.sleep(0.01)
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else []
