"""The commands as Python methods. They print nothing, and return pandas frames with exact, Arrow-backed types."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from tallybook.adapters.warehouse.parameters import Parameters
from tallybook.core.engine import Engine
from tallybook.erasure.request import Request
from tallybook.errors import TallybookError, UsageError, plain_system_errors
from tallybook.model.erasure import Settlement
from tallybook.project import Project, Stores
from tallybook.service import erasing
from tallybook.service.project_actions import Service, Summary
from tallybook.service.read import originals, status
from tallybook.service.read.history_reader import HistoryReader, When
from tallybook.service.read.scorecard import scorecard_table, scorecards
from tallybook.service.results.result import Result
from tallybook.service.upkeep import compacting
from tallybook.service.upkeep.verify import VerifyResult, verify
from tallybook.service.whatif.plan import plan
from tallybook.service.whatif.plan_result import PlanResult
from tallybook.service.whatif.preview import preview
from tallybook.service.whatif.preview_tables import PreviewTables

File = str | PathLike[str]
Files = File | Iterable[File]


@dataclass(frozen=True, eq=False)
class RunResult:
    """What `run`, `backfill`, `accept`, `retract` or `rebuild` did."""

    exit_code: int  # the code that the command would exit with
    deliveries: pd.DataFrame  # the deliveries that are new or changed, and all that are held, failed or doubted
    marts: pd.DataFrame  # the mart days that are new or changed, and all that wait or failed
    outputs: pd.DataFrame  # the outputs' tables that were written
    errors: list[TallybookError]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return not self.exit_code

    def __repr__(self) -> str:
        frames = self.deliveries, self.marts, self.outputs
        tables = [frame.to_string(index=False, max_rows=20) for frame in frames if len(frame)]
        heading = "ok" if self.ok else f"not ok (exit code {self.exit_code})"
        return "\n".join([heading, *(tables or ["Nothing changed."]), *self.notes, *map(str, self.errors)])


@dataclass(frozen=True, eq=False)
class PreviewResult:
    """What a file would do if it were delivered now."""

    name: str
    status: str  # the status that the delivery would get, such as loaded, held or failed
    reason: str | None  # why it would not be loaded
    counts: dict[str, int]
    notes: list[str]
    changes: pd.DataFrame = field(repr=False)  # the history rows that loading or accepting it would add
    rejects: pd.DataFrame = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.status == "loaded"


class Tallybook:
    """A project. Each call reads the configs again and leaves nothing open, so a notebook never blocks a load."""

    def __init__(self, project: Project) -> None:
        self._root, self._env = project.root, project.settings.env

    def run(self, *names: str) -> RunResult:
        """Load whatever is new and update marts and outputs: for these sources, marts and outputs, or else for all."""
        with plain_system_errors():
            return _run_result(Service(Project(self._root, self._env)).run(names))

    def backfill(
        self, mart: str, first: date | str | None = None, last: date | str | None = None, *, downstream: bool = False
    ) -> RunResult:
        """Build a mart's periods again, by default all. `downstream` adds those of the marts that read them."""
        with plain_system_errors():
            service = Service(Project(self._root, self._env))
            return _run_result(service.backfill(mart, _period(first), _period(last), downstream=downstream))

    def plan(self, *names: str, fetch: bool = True) -> PlanResult:
        """Return what `run` would do, and write nothing. Without `fetch`, no origin is contacted."""
        return plan(Project(self._root, self._env), names, fetch=fetch)

    def accept(self, source: str, file: Files, sqn: int | None = None, *, note: str | None = None) -> RunResult:
        """Load a held or retracted file, or a list of them, or keep a doubted one. `sqn` picks an older version."""
        return self._decide(lambda service: service.accept(source, _names(file), sqn, note=note))

    def retract(self, source: str, file: Files, sqn: int | None = None, *, note: str | None = None) -> RunResult:
        """Take out a loaded, held or failed file, or a list of them. `sqn` picks another version than the newest."""
        return self._decide(lambda service: service.retract(source, _names(file), sqn, note=note))

    def purge(self, source: str, file: File, sqn: int | None = None, *, confirm: bool = False) -> RunResult:
        """Take out a delivery for good, with its bytes. Without `confirm`, the notes only say what would go."""
        return self._decide(lambda service: service.purge(source, fspath(file), sqn, confirmed=confirm))

    def rebuild(self, source: str, *, confirm: bool = False) -> RunResult:
        """Make a source's history again from the lake. `confirm` lets a changed config take loaded data out."""
        return self._decide(lambda service: service.rebuild(source, confirmed=confirm))

    def verify(self, *names: str) -> VerifyResult:
        """Compare ledger, history, marts and outputs with the raw files. Names choose as for `run`."""
        with plain_system_errors():
            return VerifyResult.of(verify(Project(self._root, self._env), names))

    def resend(self, output: str, *names: str) -> RunResult:
        """Write whole an output's tables of these sources and marts, or else all."""
        with plain_system_errors():
            return _run_result(Service(Project(self._root, self._env)).resend(output, names))

    def compact(self, *sources: str) -> list[compacting.Compacted]:
        """Compress the old raw text files of these sources, or of all. Return each source's savings and errors."""
        return list(compacting.compact(Project(self._root, self._env), sources))

    def raw(self, source: str, file: File, sqn: int | None = None) -> bytes:
        """Return a delivery's file as it arrived. If rows were erased from it, a warning says so."""
        with originals.original(Project(self._root, self._env), source, fspath(file), sqn) as found:
            for note in found.notes:
                warnings.warn(note, stacklevel=2)
            return found.content.read()

    def rename(self, old: str, new: str) -> list[str]:
        """Rename a source, with its config and hook file. Return notes, which name what still uses the old name."""
        from tallybook.service.upkeep import moving

        return moving.rename(Project(self._root, self._env), old, new)

    def remove(self, source: str, *, confirm: bool = False) -> list[str]:
        """Delete a source's raw files, deliveries and history. Without `confirm`, the notes only say what would go."""
        from tallybook.service.upkeep import moving

        return moving.remove(Project(self._root, self._env), source, confirmed=confirm)

    def import_table(
        self,
        source: str,
        file: File,
        *,
        from_column: str | None = None,
        to_column: str | None = None,
        timezone: str = "UTC",
    ) -> RunResult:
        """Take over the export of an SCD2 table as a source's past. dbt's, dlt's and SQLMesh's columns are known."""
        return self._decide(lambda service: service.import_table(source, Path(file), from_column, to_column, timezone))

    def erase(
        self,
        source: str,
        *keys: object,
        where: Mapping[str, object] | None = None,
        reason: str | None = None,
        doubtful: Settlement | None = None,
        confirm: bool = False,
    ) -> erasing.ErasureResult:
        """Erase the rows of these keys (tuples, if compound) or with these values. Without `confirm`, count them.

        It raises ErasureUnfinishedError if Tallybook's stores may still hold the rows. `doubtful` settles the lines
        that such an error lists.
        """
        values = [list(map(str, key if isinstance(key, tuple) else [key])) for key in keys]
        if any(isinstance(key, Collection) and not isinstance(key, str | tuple) for key in keys):
            raise UsageError("Give each key as an argument of its own, as in erase(source, *keys).")
        conditions = [(name, str(value)) for name, value in (where or {}).items()]
        with plain_system_errors():
            project = Project(self._root, self._env)
            request = Request(values, conditions, reason, doubtful)
            result = erasing.erase(project, project.source(source), request, confirmed=confirm)
        if confirm and not result.ok:
            raise erasing.ErasureUnfinishedError(result)
        return result

    def erasures(self, source: str) -> pd.DataFrame:
        """Return the audit records of a source's erasures."""
        with self._open() as (project, stores):
            return _frame(erasing.audit_records(stores, project.source(source)))

    def lift_erasure(self, source: str, number: int) -> None:
        """Let an erasure's rows through in later files."""
        with plain_system_errors():
            project = Project(self._root, self._env)
            erasing.lift(project, project.source(source), number)

    def preview(self, source: str, file: File | None = None) -> PreviewResult:
        """Return what a file would change and reject, and write nothing.

        `file` is a path, or a name at the origin: by default the newest there.
        """
        with self._open() as (project, stores):
            found = preview(project, stores, project.source(source), None if file is None else fspath(file))
            tables = PreviewTables(stores.engine, found)
            return PreviewResult(
                name=found.delivery.name,
                status=found.status,
                reason=found.reason,
                counts=found.counts,
                notes=found.notes,
                changes=_frame(tables.changes),
                rejects=_frame(tables.rejects),
            )

    def show(self, source: str, as_of: When | None = None, *, known_at: When | None = None) -> pd.DataFrame:
        """Return the live rows, now or at a time. A date means the end of that day, UTC."""
        with self._open() as (project, stores):
            return _frame(HistoryReader(project, stores, source, known_at).show(as_of))

    def history(self, source: str, key: object = None, *, known_at: When | None = None) -> pd.DataFrame:
        """Return the history rows, or those of one key: a value, or a tuple of values for a compound key."""
        values: Sequence[object] = () if key is None else key if isinstance(key, tuple | list) else [key]
        with self._open() as (project, stores):
            return _frame(HistoryReader(project, stores, source, known_at).history(list(map(str, values))))

    def diff(self, source: str, earlier: When, later: When, *, known_at: When | None = None) -> pd.DataFrame:
        """Return the old and the new value of each column that differs between two times."""
        with self._open() as (project, stores):
            return _frame(HistoryReader(project, stores, source, known_at).diff(earlier, later))

    def status(self, source: str | None = None) -> pd.DataFrame:
        """Return each delivery, with its status and counts."""
        with self._open() as (project, stores):
            return _frame(status.status(project, stores, source))

    def scorecard(
        self, source: str | None = None, first: str | None = None, last: str | None = None, *, by_column: bool = False
    ) -> pd.DataFrame:
        """Return the figures of each source and month, or only the rejected rows by column. A month is like 2024-01."""
        with self._open() as (project, stores):
            return _frame(scorecard_table(stores.engine, scorecards(project, source, first, last), by_column=by_column))

    def outputs(self, name: str | None = None) -> pd.DataFrame:
        """Return the outputs' tables, with their statuses: all, or those of a source, a mart or `outputs.NAME`."""
        with self._open() as (project, stores):
            return _frame(status.output_tables(stores, status.output_statuses(project, name)))

    def rejects(self, source: str, sqn: int | None = None) -> pd.DataFrame:
        """Return the rejected rows, with their lines and reasons."""
        with self._open() as (project, stores):
            return _frame(status.rejects(project, stores, source, sqn))

    def sql(self, query: str, params: Parameters | None = None) -> pd.DataFrame:
        """Run a read-only query on the warehouse. `params` is a sequence for `?`, or a mapping for `$name`."""
        with self._open() as (project, stores):
            return _frame(status.query(project, stores, query, _plain(params)))

    @contextmanager
    def _open(self) -> Iterator[tuple[Project, Stores]]:
        with plain_system_errors(), (project := Project(self._root, self._env)).open_stores() as stores:
            yield project, stores

    def _decide(self, request: Callable[[Service], Summary]) -> RunResult:
        """Carry out a request about one source. Raise if it was a mistake, such as a delivery that does not exist."""
        with plain_system_errors():
            summary = request(Service(Project(self._root, self._env)))
            [outcome] = summary.sources
            for error in outcome.errors:
                if isinstance(error, UsageError):
                    raise error
            return _run_result(summary)


def _names(files: Files) -> list[str]:
    return [fspath(files)] if isinstance(files, str | PathLike) else [fspath(file) for file in files]


def _run_result(summary: Summary) -> RunResult:
    notes = [
        f"{outcome.source}: {note}" for outcome in summary.sources for note in [*outcome.notes, *outcome.unsettled]
    ]
    with TemporaryDirectory() as scratch, closing(Engine(Path(scratch), keep_order=True)) as engine:
        deliveries, marts = _frame(summary.deliveries(engine)), _frame(summary.mart_days(engine))
        outputs = _frame(summary.output_tables(engine))
    notes += [f"outputs.{o.output} is behind; `errors` says why." for o in summary.outputs if o.errors]
    return RunResult(int(summary.exit_code), deliveries, marts, outputs, summary.errors, notes + summary.unsent_alerts)


def _period(start: date | str | None) -> date | None:
    """Return a day, or an hour as a time in UTC with no zone, as the command line gives them."""
    if isinstance(start, str):
        try:
            start = datetime.fromisoformat(start) if ":" in start else date.fromisoformat(start)
        except ValueError:
            raise UsageError(f"'{start}' is no day or hour. Write it as 2024-01-31 or 2024-01-31T09:00.") from None
    if isinstance(start, datetime) and start.tzinfo:
        return start.astimezone(UTC).replace(tzinfo=None)
    return start


def _frame(result: Result) -> pd.DataFrame:
    table: Any = result.engine.db.sql(result.query).to_arrow_table()
    frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
    return frame


def _plain(value: Any) -> Any:
    """Replace NumPy's and pandas's values with Python's own, so that a frame's cell or column can be a parameter."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return [_plain(item) for item in value]
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if value is pd.NA or value is pd.NaT:
        return None
    return value.item() if isinstance(value, np.generic) else value
