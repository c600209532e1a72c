"""Compares each stored day of a mart with what its query gives now, and changes nothing.

A query reads the stored days of upstream marts. So if every mart passes, all of them equal a build from scratch.
"""

from dataclasses import dataclass, field
from datetime import date
from functools import partial

from tallybook.config.mart import Mart
from tallybook.config.periods import DAILY, Grain
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress, silent
from tallybook.errors import QueryError
from tallybook.marts.build import lock_mart
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.determinism import nondeterministic_columns
from tallybook.marts.state import BuildRecords, DayRecord
from tallybook.project import Project, Stores

TOLERANCES = {"DOUBLE": 1e-9, "FLOAT": 1e-4}  # a sum's last digits depend on the order in which it was added up


@dataclass
class MartComparison:
    """A mart's days, sorted by how they compare with a fresh run of its query."""

    same: list[date] = field(default_factory=list)
    different: list[date] = field(default_factory=list)
    nondeterministic: list[date] = field(default_factory=list)  # they differ, but the query's result may vary
    unbuilt: list[date] = field(default_factory=list)  # they are new, waiting or failed, which `run` reports
    stray_rows: int = 0  # rows whose date is no day that was built
    grain: Grain = DAILY


def verify(project: Project, plan: BuildPlan, progress: Progress = silent) -> MartComparison:
    with lock_mart(project, plan) as stores:
        state, verdict = BuildRecords(stores.warehouse, plan.mart), MartComparison(grain=plan.mart.grain)
        if state.has_other_grain(state.spans()):
            verdict.unbuilt = plan.mart.days
            return verdict
        recorded, stored = state.recorded_days(), state.row_counts()
        verdict.stray_rows = sum(
            rows for day, rows in stored.items() if day not in recorded or recorded[day].rows is None
        )
        for day in plan.mart.days:
            known = recorded.get(day)
            if known is None or known.status != "built":
                verdict.unbuilt.append(day)
            elif known.rows != stored.get(day, 0):
                verdict.different.append(day)
            else:
                progress(f"comparing {day}")
                with stores.engine.scope():
                    _compare(plan, stores, known, verdict)
        return verdict


def _compare(plan: BuildPlan, stores: Stores, day: DayRecord, verdict: MartComparison) -> None:
    engine, warehouse = stores.engine, stores.warehouse
    query = plan.query.for_day(day.date, warehouse.DIALECT)
    try:
        with warehouse.connected():
            of_day = BuildRecords(warehouse, plan.mart).rows_of([day.date])
            stored = warehouse.select(f"SELECT * FROM {sql.name('marts', plan.name)} WHERE {of_day}")
            fresh = warehouse.select_native(query)
            varying = nondeterministic_columns(plan.query.tree)
            same_rows = partial(_same_rows, engine, ignored=varying or set(), mart=plan.mart)
            if same_rows(stored, fresh):
                verdict.same.append(day.date)
            elif varying is None or plan.reads_unwatched or not same_rows(fresh, warehouse.select_native(query)):
                verdict.nondeterministic.append(day.date)
            else:
                verdict.different.append(day.date)
    except QueryError:  # the table is gone, or a fresh build of the day would fail
        (verdict.nondeterministic if plan.reads_unwatched else verdict.different).append(day.date)


def _same_rows(engine: Engine, stored: str, fresh: str, ignored: set[str], mart: Mart) -> bool:
    """Sort both tables and compare them row by row, in the types of the stored one."""
    types = {name.lower(): kind for name, kind in engine.types(f"FROM {stored}").items()}
    given = {name.lower(): kind for name, kind in engine.types(f"FROM {fresh}").items()}
    if given.keys() - types.keys() or engine.count(stored) != engine.count(fresh):
        return False
    for name in given.keys() - set(map(str.lower, mart.columns)):
        if given[name].startswith("DECIMAL") and given[name] != types[name]:  # a cast might round the difference away
            types[name] = "DOUBLE"
    own = mart.grain.columns  # Tallybook adds an hourly mart's `date`, if the query does not
    compared = [name for name in types if (name in given if name in own else name not in ignored)]
    if not compared:
        return True
    floats = {sql.name(name): TOLERANCES[types[name]] for name in compared if types[name] in TOLERANCES}
    exact = [name for name in map(sql.name, compared) if name not in floats]
    # Floats sort by their first digits first, so that rows which are nearly equal come in the same order.
    order = ", ".join([*exact, *(f"TRY_CAST({name} AS FLOAT)" for name in floats), *floats])

    def in_order(table: str, present: set[str]) -> str:
        values = ", ".join(
            f"TRY_CAST({sql.name(name) if name in present else 'NULL'} AS {types[name]}) AS {sql.name(name)}"
            for name in compared
        )
        return f"(SELECT *, row_number() OVER (ORDER BY {order}) AS _tb_place FROM (SELECT {values} FROM {table}))"

    def differs(name: str) -> str:
        unequal = f"a.{name} IS DISTINCT FROM b.{name}"
        if name not in floats:
            return unequal
        gap = f"abs(a.{name} / 2 - b.{name} / 2)"  # halves cannot overflow
        is_near = f"isfinite({gap}) AND {gap} <= {floats[name] / 2} * greatest(abs(a.{name}), abs(b.{name}), 1)"
        return f"({unequal} AND ({is_near}) IS NOT TRUE)"

    pairs = f"{in_order(stored, set(types))} AS a JOIN {in_order(fresh, set(given))} AS b USING (_tb_place)"
    return not engine.count(f"{pairs} WHERE {' OR '.join(map(differs, [*exact, *floats]))}")
