"""The rows that a delivery is held for, when its hold has compared cells with the live ones."""

from dataclasses import replace

from tallybook.core import sql
from tallybook.history import holds
from tallybook.history.forecast import Forecast
from tallybook.history.holds.anomaly import RULES, Anomaly
from tallybook.history.holds.candidate import Candidate
from tallybook.history.table_diff import NO_TIME, Pairs, TableState
from tallybook.model.timeline import Delivery
from tallybook.service.read.changes import Changes, Selection
from tallybook.service.read.history_reader import Heading
from tallybook.service.whatif.dry_run import DryRun


def has_concerned_rows(delivery: Delivery) -> bool:
    return bool((problem := delivery.manifest.problem) and problem.rule in RULES)


def concerned_rows(run: DryRun, delivery: Delivery) -> Changes | None:
    """Try the delivery's hold again, since no cell is on record. Return None if today's config would not hold it."""
    run.catch_up()
    source, engine, problem = run.log.source, run.stores.engine, delivery.manifest.problem
    candidate = Candidate(source, engine, run.log.timeline, run.stager, delivery)
    forecast = Forecast(run.committer.replayer, run.committer.committed, [delivery])
    found = holds.anomalies(candidate, forecast.comparison(delivery, candidate.loaded))
    if not (problem and (anomaly := next((a for a in found if a.rule == problem.rule), None))):
        return None
    return _as_updates(run, anomaly)


def _as_updates(run: DryRun, anomaly: Anomaly) -> Changes:
    """Return each concerned cell as an update, beside its key. A cell of the key is repeated under another name."""
    source, engine = run.log.source, run.stores.engine
    name = f"{anomaly.column} as text" if anomaly.column in source.key else anomaly.column
    kind = source.columns[anomaly.column].sql_type
    columns = [*(h for h in Heading.of_source(source) if h.is_key), *Heading.all_of({name: kind})]
    state = TableState(engine.table(anomaly.rows), {h.name: h.sql_type for h in columns}, source.key)
    pairs = Pairs(state, state, engine, "", engine.table)
    values = {key: (sql.name(key), sql.name(key)) for key in source.key} | {name: ("_tb_was", "_tb_now")}
    sides = ", ".join(f"{v} AS {side}" for c in values for v, side in zip(values[c], pairs.sides(c), strict=True))
    rows = f"(SELECT {sides}, 'updated' AS _tb_change, {NO_TIME} AS _tb_time FROM {state.rows})"
    return Changes(columns, [replace(pairs, rows=rows)], Selection())
