"""Tests a staged delivery against the config's `rules`, to hold it or to warn about it.

Rules that reject single rows are applied at staging, by `staging/row_checks.py`, and only their counts are read here.
All other rules are evaluated anew each time, so an edit to one takes effect at once and rebuilds nothing.
"""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tallybook.adapters.lake.staged import StagedTable
from tallybook.adapters.warehouse import relations, views
from tallybook.config.rules import QualityRule, check_name
from tallybook.core import sql
from tallybook.core.carrying import lacks
from tallybook.errors import UnreadableError, plural, some
from tallybook.model.manifest import Problem
from tallybook.model.timeline import Delivery, for_delivery
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog
from tallybook.staging.row_checks import RULE_ERRORS, breaking

if TYPE_CHECKING:
    from tallybook.adapters.formats.base import Table

WHOLE_NUMBER = re.compile(r"\d{1,18}|\d{1,3}([,.' \xa0\u202f]\d{3}){1,5}", re.ASCII)


@dataclass(frozen=True)
class Finding:
    """The result of one rule. `says` and `counts` hold counts, lines and column names, and never a cell's value."""

    is_broken: bool
    says: str
    counts: dict[str, int] = field(default_factory=dict)


def broken_rules(check: "RuleCheck") -> Problem | None:
    """Return the hold for the delivery rules that a delivery breaks."""
    findings = {name: check.finding(check_name(name), rule) for name, rule in check.source.rules.items() if rule.holds}
    broken = {name: found.says for name, found in findings.items() if found.is_broken}
    reasons = [f"It breaks the rule {name}: {says}" for name, says in broken.items()]
    reason = " ".join([*reasons, "For a warning instead of a hold, give the rule `warn: true`."])
    settings = [(("rules", name, "warn"), True) for name in broken]
    return Problem(status="held", rule="quality", reason=reason, settings=settings) if broken else None


def unknown_cells(deliveries: Iterable[Delivery]) -> Iterable[str]:
    """Yield a warning if these deliveries were loaded with unchanged cells that no earlier statement could fill."""
    if found := [delivery for delivery in deliveries if delivery.manifest.unknown_cells]:
        cells = plural(sum(delivery.manifest.unknown_cells for delivery in found), "unchanged cell")
        yield (
            f"Warning: no earlier row has a value for {cells} of {some(delivery.name for delivery in found)}. "
            "Such a cell is NULL until a file with an earlier row of its key is loaded."
        )


def warn_by_rules(log: DeliveryLog, checks: list["RuleCheck"]) -> list[str]:
    """Record which of the rules that only warn these deliveries break. Return a line for each such rule."""
    lines, warned = [], {check.delivery: dict[str, dict[str, int]]() for check in checks}
    for name, rule in log.source.rules.items():
        if rule.warn:
            findings = {check.delivery: check.finding(check_name(name), rule) for check in checks}
            if broken := [delivery for delivery, found in findings.items() if found.is_broken]:
                others = f" (and {len(broken) - 1:,} earlier)" if len(broken) > 1 else ""
                lines.append(f"Warning: {broken[-1].name}{others} breaks the rule {name}: {findings[broken[-1]].says}")
            for delivery in broken:
                warned[delivery][name] = findings[delivery].counts
    log.record_warned_rules(warned)
    return lines


class RuleCheck:
    """Tests one staged delivery against the config's rules."""

    def __init__(self, project: Project, stores: Stores, log: DeliveryLog, table: StagedTable) -> None:
        self._project, self._engine, self._stores, self._log = project, stores.engine, stores, log
        self.source, self.delivery = log.source, log.timeline.by_sqn[table.sqn]
        self._table, self._staged = table, table.summary

    def finding(self, check: str, rule: QualityRule) -> Finding:
        if rule.rejects:
            return self._rejected(check)
        by_kind = {
            "sql": self._offending,
            "limits": self._offending,
            "rows": self._row_count,
            "nulls": self._nulls,
            "unique": self._unique,
            "references": self._references,
            "count_at": self._stated_count,
            "count_pattern": self._stated_count,
        }
        with self._engine.scope():
            return by_kind[rule.kind](rule.sparing(self.source.retired_on(self.delivery.as_of)))

    def _rows(self, rule: QualityRule) -> str:
        """Return a FROM item for the rows that the rule applies to. A delta's D row is judged on its key alone.

        A rule skips a row in which a cell that it reads is unchanged.
        """
        read = rule.reads(self.source.columns)
        skipped = ["FALSE" if set(read) <= set(self.source.key) else "_tb_deletes"]
        skipped += map(lacks, read if self._staged.partial_rows else ())
        return f"(FROM {self._table.scan()} WHERE NOT ({' OR '.join(skipped)}))"

    def _rejected(self, check: str) -> Finding:
        breach = self._staged.breaches.get(check)
        rows, place = (breach.rows, f", first on line {breach.first_line}") if breach else (0, "")
        return _offenders(rows, f"{plural(rows, 'row')} rejected by it{place}.")

    def _offending(self, rule: QualityRule) -> Finding:
        try:
            rows = self._engine.count(f"{self._rows(rule)} WHERE {breaking(rule, self.source.columns)}")
        except RULE_ERRORS as error:
            return Finding(True, f"the engine cannot work it out for some row ({type(error).__name__}).")
        return _offenders(rows, f"{rows:,} of {plural(self._staged.kept, 'row')} at fault.")

    def _row_count(self, rule: QualityRule) -> Finding:
        rows, excess = self._staged.rows, ""
        if rule.min_rows is not None and rows < rule.min_rows:
            excess = f", under the min_rows of {rule.min_rows:,}"
        elif rule.max_rows is not None and rows > rule.max_rows:
            excess = f", over the max_rows of {rule.max_rows:,}"
        return Finding(bool(excess), f"{plural(rows, 'row')}{excess}.", {"rows": rows})

    def _nulls(self, rule: QualityRule) -> Finding:
        [name], limit = rule.column, rule.max_nulls or 0
        rows, filled = self._engine.row(f"SELECT count(*), count({sql.name(name)}) FROM {self._rows(rule)}")
        nulls = rows - filled
        says = f"{name} is NULL in {nulls:,} of {plural(rows, 'row')}; the limit is {limit:g}%."
        return Finding(round(nulls * 100 - limit * rows, 6) > 0, says, {"nulls": nulls})

    def _unique(self, rule: QualityRule) -> Finding:
        [rows] = self._engine.row(f"""
            SELECT coalesce(sum(_tb_rows), 0) FROM (
                SELECT count(*) AS _tb_rows FROM {self._rows(rule)} WHERE {_filled(rule)}
                GROUP BY {sql.names(rule.column)} HAVING count(*) > 1
            )
        """)
        return _offenders(rows, f"{plural(rows, 'row')} with the same {', '.join(rule.column)} as another.")

    def _references(self, rule: QualityRule) -> Finding:
        other = self._project.named(rule.references or "")
        warehouse = self._stores.stand_ins.get(other, self._stores.warehouse)
        # A delete points at nothing: what it pointed at may well have gone with it.
        missing = f"(FROM {self._table.scan()} WHERE NOT _tb_deletes AND {_filled(rule)}) AS ours"
        with warehouse.connected():
            if meaning := warehouse.stored_spec(other):
                if misfit := rule.misfit(self.source.columns, {name: meaning.columns[name] for name in meaning.key}):
                    return Finding(True, misfit)
                at = meaning.as_of.lagged(self.delivery.own_date)  # files of one date go together, whatever their lags
                keys = warehouse.select(f"""
                    SELECT {sql.names(meaning.key)} FROM {relations.versions(other)}
                    WHERE {views.live_at(sql.literal(at))}
                """)
                pairs = zip(rule.column, meaning.key, strict=True)
                same = " AND ".join(f"ours.{sql.name(ours)} = theirs.{sql.name(theirs)}" for ours, theirs in pairs)
                missing += f" ANTI JOIN {keys} AS theirs ON {same}"
        rows, columns = self._engine.count(missing), ", ".join(rule.column)
        return _offenders(rows, f"{plural(rows, 'row')} whose {columns} is no key of {other} at that time.")

    def _stated_count(self, rule: QualityRule) -> Finding:
        from tallybook.adapters.formats import open_table

        rows, source = self._staged.rows, for_delivery(self.source, self.delivery)
        try:
            with closing(open_table(self._log.raw_file(self.delivery), source, self._engine)) as table:
                text = table.stated(rule.count_at) if rule.count_at else self._noted(table, rule.count_pattern or "")
                if self.source.unpivot or self.source.explode:  # a file counts its own records
                    rows = table.count_records()
        except UnreadableError as error:
            return Finding(True, str(error))
        if text is None or not WHOLE_NUMBER.fullmatch(text := text.strip()):
            place = f"at {rule.count_at}" if rule.count_at else "in a title or footer line that fits the pattern"
            return Finding(True, f"the file states no count {place}.", {"rows": rows})
        stated = int(re.sub(r"\D", "", text))
        says = f"the file states {plural(stated, 'row')}, and has {rows:,}."
        return Finding(stated != rows, says, {"rows": rows, "stated": stated})

    def _noted(self, table: "Table", pattern: str) -> str | None:
        """Return the pattern's group in the last title or footer line that has it."""
        for _ in table.batches([]):  # a footer is known only at the end
            pass
        for note in reversed(table.notes):
            text = sql.literal(note.replace("\0", ""))
            if found := self._engine.row(f"SELECT regexp_extract({text}, {sql.literal(pattern)}, 1)")[0]:
                return str(found)
        return None


def _offenders(rows: int, says: str) -> Finding:
    return Finding(rows > 0, says, {"offending": rows})


def _filled(rule: QualityRule) -> str:
    return " AND ".join(f"{sql.name(name)} IS NOT NULL" for name in rule.column)
