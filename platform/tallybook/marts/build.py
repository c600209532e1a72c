"""Builds the days of one mart that are missing or out of date."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from itertools import chain, islice

from tallybook.config.mart import READY
from tallybook.config.periods import day_of, moment
from tallybook.core import sql
from tallybook.core.progress import Progress, silent
from tallybook.errors import QueryError, TallybookError, plain_system_errors, plural
from tallybook.marts import change_marker, day_checks
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.inputs import Inputs, digest
from tallybook.marts.query import Query
from tallybook.marts.state import BuildRecords, DayRecord
from tallybook.project import Project, Stores

DAYS_AT_ONCE = 1000  # a warehouse may limit the partitions that one statement touches
DAYS_IN_A_TRANSACTION = 50  # each takes a few of Postgres's locks until the commit
LONGEST_TRANSACTION = 0.5  # seconds after which no further day is begun, to let readers and loads in


class Review:
    """Works out which of a mart's days are up to date, and which must wait. It only reads."""

    def __init__(self, plan: BuildPlan, stores: Stores) -> None:
        self.plan, self._warehouse = plan, stores.warehouse
        self._state, self._grain = BuildRecords(stores.warehouse, plan.mart), plan.mart.grain
        self.days = self._state.days()
        self._upstream = {
            name: BuildRecords(stores.warehouse, other.mart).days() for name, other in plan.upstream.items()
        }
        self._inputs = Inputs(plan, stores, self._state, self._upstream)
        if self._inputs.has_other_grain:
            self.days = {}
        # If an upstream mart has another grain, a period may have none of its periods to wait for. The upstream table
        # must still exist before this mart can be built.
        self._unbuilt = [
            name
            for name, days in self._upstream.items()
            if plan.upstream[name].mart.grain != self._grain and all(day.rows is None for day in days.values())
        ]
        awaited = [("history", read.source.name) for query in plan.ready.values() for read in query.sources]
        awaited += [("marts", name) for name in sorted(plan.awaited_marts)]
        with stores.warehouse.connected():
            self._missing_tables = [".".join(table) for table in awaited if not stores.warehouse.has_table(*table)]
        self._has_lost_awaited = self._inputs.has_lost_awaited

    def recheck_ready(self, days: Iterable[date]) -> list[DayRecord]:
        """Mark as out of date those of these built days for which `ready` no longer holds, and return them.

        The queries are run only if a delivery or a mart's day that they read has been removed or replaced.
        """
        known = [self.days[day] for day in days if day in self.days] if self._has_lost_awaited else []
        unready = list(filter(self._is_unready, known))
        self.days |= {day.date: replace(day, signature=None) for day in unready}
        return unready

    def is_fresh(self, day: date) -> bool:
        known = self.days.get(day)
        return known is not None and known.status == "built" and known.signature == self.signature(day)

    def is_tried(self, day: date) -> bool:
        """Return whether a day is up to date, or has failed with the inputs that it has now."""
        known = self.days.get(day)
        return known is not None and known.status != "waiting" and known.signature == self.signature(day)

    def signature(self, day: date) -> str:
        """Return a hash of a day's inputs, including the upstream days that it waits for but does not read."""
        read = [_stamp(days.get(d)) for name, days in self._upstream.items() for d in self.plan.window(day, name)]
        past = _stamp(self.days.get(self._grain.shift(day, -1))) if self.plan.depends_on_past else None
        return digest(self.plan.fingerprint, self._inputs.signature(day), read, past, *self._unbuilt)

    def waiting(self, day: date) -> DayRecord | None:
        """Return a "waiting" record if the day cannot be built yet, or else None.

        The day keeps its old rows, unless the inputs that they were made from are gone.
        """
        if self._inputs.missing:
            return DayRecord(day, "waiting", f"The source {self._inputs.missing[0]} has not been run.")
        if self._missing_tables:
            return DayRecord(day, "waiting", f"Not ready: there is no {self._missing_tables[0]} yet.")
        needed = [(name, d, days.get(d)) for name, days in self._upstream.items() for d in self.plan.window(day, name)]
        if self._grain.is_whole:
            needed += [
                (name, d, known)
                for name, days in self._upstream.items()
                for d, known in days.items()
                if known.status == "failed"
            ]
        if self.plan.depends_on_past and day > self.plan.mart.first_day:
            needed.append((self.plan.name, self._grain.shift(day, -1), self.days.get(self._grain.shift(day, -1))))
        if lacking := [(name, d, known) for name, d, known in needed if not known or known.status != "built"]:
            name, first, _ = lacking[0]
            start = self.plan.upstream.get(name, self.plan).mart.start
            reason = f"It waits for {first} of {name}" + (
                f", which starts only on {start}." if moment(first) < moment(start) else "."
            )
            is_gone = any(not known or known.rows is None for *_, known in lacking)
            return replace(
                DayRecord(day, "waiting") if is_gone else self._current(day), status="waiting", reason=reason
            )
        if self._unbuilt:
            return DayRecord(day, "waiting", f"It waits for {self._unbuilt[0]} to be built.")
        if unmet := self.unmet(self.plan.ready, day):
            return DayRecord(
                day, "waiting", f"Not ready: {', '.join(unmet)}.", failed_checks=" ".join(READY + n for n in unmet)
            )
        return None

    def unmet(self, queries: dict[str, Query], day: date) -> list[str]:
        """Return the names of the queries that do not give a row of true values."""
        dialect = self._warehouse.DIALECT
        return day_checks.unmet(
            self._warehouse, queries, {name: q.for_day(day, dialect) for name, q in queries.items()}
        )

    def rows_query(self, day: date) -> str:
        return self.plan.query.for_day(day, self._warehouse.DIALECT)

    def _is_unready(self, day: DayRecord) -> bool:
        """Return whether a built day now fails `ready`.

        Queries on tables that are not Tallybook's are skipped, since such tables may drop old data.
        """
        ours = {name: query for name, query in self.plan.ready.items() if not query.reads_foreign_tables}
        try:
            return day.rows is not None and bool(self.unmet(ours, day.date))
        except QueryError:  # building the day records that
            return True

    def _current(self, day: date) -> DayRecord:
        return replace(self.days.get(day) or DayRecord(day, "waiting"), failed_checks=None)


def _stamp(day: DayRecord | None) -> str:
    return day.stamp if day else ""


class Builder(Review):
    """Builds a mart's days. It needs the mart's lock, so get one from `open_mart`."""

    def __init__(self, plan: BuildPlan, stores: Stores, progress: Progress) -> None:
        super().__init__(plan, stores)
        self._progress, self._table = progress, sql.name("marts", plan.name)
        self._unready = self.recheck_ready(self.days)
        self._has_shape = False
        self.errors: list[QueryError] = []

    def build(self, days: Collection[date] | None = None, *, force: bool = False) -> list[DayRecord]:
        """Build these days, or else all. Return the days that were built or whose status changed."""
        every_day, changed = self.plan.mart.days, []
        with self._warehouse.kept_open():
            self._update_state(every_day)
            if force:
                self._remove_stray_rows()
            wanted = every_day if days is None else sorted(set(days).intersection(every_day))
            # This is lazy, since building a day may put the next one out of date.
            due = (day for day in wanted if force or not self.is_fresh(day))
            for first in due:
                changed += self._build_some(chain([first], due))
        return changed

    def _update_state(self, every_day: list[date]) -> None:
        """Store which days depend on each input, and remove the days that are outside the mart's range."""
        added, obsolete = self._inputs.span_changes()
        outside = self.days.keys() - set(every_day)
        if not (added or obsolete or outside or not self.days):
            return
        with self._warehouse.connected(write=True):
            self._state.prepare()
            if self._inputs.has_other_grain:
                self._state.clear()
                self._inputs.has_other_grain = False
            self._state.save_spans(added, obsolete)
            for unready in self._unready:  # the lost input is no longer recorded, so this marks them out of date
                self._state.record(self.days[unready.date])
            self._unready = []
            self._delete([day for day in outside if self.days[day].rows is not None])
            self._state.forget(outside)
        self.days = {day: known for day, known in self.days.items() if day not in outside}

    def _remove_stray_rows(self) -> None:
        """Remove rows that someone else has put in the table, under a date that is not built."""
        with self._warehouse.connected(write=True):
            built = {day.date for day in self.days.values() if day.rows is not None}
            stray = self._state.row_counts().keys() - built
            self._delete([day for day in stray if day])
            if None in stray:
                self._warehouse.execute(f"DELETE FROM {self._table} WHERE {sql.name(self._grain.column)} IS NULL")

    def _delete(self, days: list[date]) -> None:
        for first in range(0, len(days), DAYS_AT_ONCE):
            dated = self._state.rows_of(sorted(days)[first : first + DAYS_AT_ONCE])
            self._warehouse.execute(f"DELETE FROM {self._table} WHERE {dated}")

    def _build_some(self, days: Iterable[date]) -> list[DayRecord]:
        """Build days from the start of `days`, as many as fit in one short transaction. Return those that changed.

        If a day fails, the transaction is rolled back, and its days are built again with a transaction each.
        """
        known, had_shape, tried, changed = dict(self.days), self._has_shape, [], []
        most = 1 if self._warehouse.DEFERS_WRITES else DAYS_IN_A_TRANSACTION
        try:
            with self._warehouse.connected(write=True):
                deadline = time.monotonic() + LONGEST_TRANSACTION
                for day in islice(days, most):
                    self._progress(f"building {day}")
                    tried.append(day)
                    before = self.days.get(day)
                    if (after := self._record(self.waiting(day) or self._replace(day))) != before:
                        changed.append(after)
                    if time.monotonic() > deadline:
                        break
        except TallybookError as error:
            self.days, self._has_shape = known, had_shape  # a change of shape was rolled back too
            if len(tried) > 1:
                return [after for day in tried for after in self._build_some([day])]
            if not (tried and isinstance(error, QueryError)):
                raise
            before, failed = self.days.get(tried[0]), self._fail(tried[0], error)
            return [failed] if failed != before else []
        return changed

    def _fail(self, day: date, error: QueryError) -> DayRecord:
        self.errors.append(error)
        failed = replace(self._current(day), status="failed", reason=error.without_values)
        with self._warehouse.connected(write=True):  # its old rows stay: a typo must not empty a table
            return self._record(replace(failed, signature=self.signature(day)))

    def _record(self, day: DayRecord) -> DayRecord:
        before = self.days.get(day.date)
        if day != before:
            if day.rows is None and before and before.rows is not None:
                self._delete([day.date])
            self._state.record(day)
            self.days[day.date] = day
        return day

    def _replace(self, day: date) -> DayRecord:
        """Run the day's query, replace its rows, run its checks, and return its new record."""
        started = time.monotonic()
        declared = {name: column.sql_type for name, column in self.plan.mart.columns.items()}
        if declared and not self._has_shape:
            self._shape(declared | self._grain.columns if self._grain.every == "hour" else declared)
        statement = self.rows_query(day)
        with (
            self.plan.query.placing_errors(statement, self._warehouse.DIALECT),
            self._warehouse.materialized(statement) as new_rows,
        ):
            rows = self._put(day, new_rows)
        failed, seconds = self.unmet(self.plan.checks, day), round(time.monotonic() - started, 3)
        built = DayRecord(day, "built", None, rows, datetime.now(UTC), seconds, None, self.signature(day))
        reason = f"Failed checks: {', '.join(failed)}."
        return replace(built, status="failed", reason=reason, failed_checks=" ".join(failed)) if failed else built

    def _put(self, day: date, new_rows: str) -> int:
        """Replace the day's rows with those of a table, and return their number."""
        warehouse, grain, own = self._warehouse, self._grain, self._grain.values(day)
        types = {
            name.lower() if name.lower() in own else name: (name, kind)
            for name, kind in warehouse.columns(new_rows).items()
        }
        if own and grain.column not in types:
            raise QueryError(f"The query gives no `{grain.column}` column.", is_about_data=False)
        tests = [
            f"CAST({sql.name(types[c][0])} AS {grain.columns[c]}) = {sql.literal(own[c])}" for c in own if c in types
        ]
        is_dated = " AND ".join(tests) or "TRUE"
        [(rows, dated)] = warehouse.query(f"SELECT count(*), count(CASE WHEN {is_dated} THEN 1 END) FROM {new_rows}")
        if rows != dated:
            advice = "Filter on {{ ds }}." if grain.every == "day" else "Give each row {{ period_start }}."
            problem = f"The query gives {plural(rows - dated, 'row')} whose {grain.column} is not {day}. {advice}"
            raise QueryError(problem, is_about_data=False)
        if not self._has_shape:
            self._shape({name: kind for name, (_, kind) in types.items()} | grain.columns)
        others = [name for name in types if name not in own]
        self._delete([day])
        values = ", ".join([*map(sql.literal, own.values()), *map(sql.name, others)])
        warehouse.query(f"INSERT INTO {self._table} ({sql.names([*own, *others])}) SELECT {values} FROM {new_rows}")
        return int(rows)

    def _shape(self, columns: dict[str, str]) -> None:
        """Give the mart's table these columns. If that changes the table, all built days are forgotten."""
        dates = None if self._grain.is_whole else len(set(map(day_of, self.plan.mart.days)))
        if self._warehouse.shape_mart(self.plan.name, columns, dates):  # a new shape empties the table
            self._state.forget_built()
            self.days = {day: known for day, known in self.days.items() if known.rows is None}
        self._has_shape = True


@contextmanager
def lock_mart(project: Project, plan: BuildPlan) -> Iterator[Stores]:
    """Take a mart's lock, and yield the stores."""
    with (
        plain_system_errors(),
        project.ledger() as ledger,
        ledger.lock(f"marts.{plan.name}"),
        project.open_stores() as stores,
    ):
        yield stores


@contextmanager
def open_mart(project: Project, plan: BuildPlan, progress: Progress = silent) -> Iterator[Builder]:
    with lock_mart(project, plan) as stores:
        builder = Builder(plan, stores, progress)
        before = dict(builder.days)
        try:
            yield builder
        finally:
            if builder.days != before:
                change_marker.write(project, plan)
