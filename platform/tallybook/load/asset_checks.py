"""The checks that Dagster shows on a source's assets. Each reads a delivery's raw file, staged table or history again.

They only report. What stops a delivery from loading is in `history/holds` and `load/delivery_rules.py`.
"""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.ledger.advice import remedies
from tallybook.adapters.ledger.series import Series
from tallybook.adapters.ledger.tables import RARE_COUNTS
from tallybook.adapters.warehouse import relations
from tallybook.config.allowances import ColumnRule
from tallybook.config.column_types import Family
from tallybook.config.headers import not_ignored
from tallybook.config.rules import QualityRule, by_check
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import StoreError, plural, some
from tallybook.history.doubts import live_before_snapshots
from tallybook.history.holds.candidate import loses_too_many
from tallybook.history.holds.rows import too_many_rejects
from tallybook.load.delivery_rules import RuleCheck, unknown_cells
from tallybook.load.run import SourceRun
from tallybook.model.gaps import Gap, find_gaps
from tallybook.model.kinds import Kind, kinds_of
from tallybook.model.manifest import LEFT_OUT, Changes, Staged
from tallybook.model.timeline import Delivery
from tallybook.project import Project

Stage = Literal["raw", "staged", "history"]


@dataclass(frozen=True)
class CheckResult:
    """The result of one check. `says` and `counts` hold counts, lines and column names, and never a cell's value."""

    outcome: Literal["pass", "warn", "fail"]
    says: str
    counts: dict[str, int] = field(default_factory=dict)


class Inspector:
    """Runs the checks on one source's deliveries.

    Each public method is a check, and its docstring is shown to users. A check returns None if it has nothing to read.
    """

    def __init__(self, project: Project, configured: Source, run: SourceRun) -> None:
        self._project, self._stores, self._log, self._entries = project, run.stores, run.log, run.entries
        self._source, self._is_in_force = run.log.source, run.log.source.fingerprint == configured.fingerprint

    def raw_file_intact(self, delivery: Delivery) -> CheckResult:
        """The raw file in the lake has the checksum that it arrived with."""
        self._log.checked_raw_files.discard(delivery.sqn)
        size = self._log.raw_file(delivery).stat().st_size
        return CheckResult("pass", f"Its {plural(size, 'byte')} are as they arrived.")

    def rows_staged(self, delivery: Delivery) -> CheckResult:
        """Each row of the raw file is staged, rejected, a duplicate, filtered or erased."""
        if not (staged := self._staged(delivery)):
            return self._hold(delivery) or CheckResult("fail", "It has not been staged.")
        kept, rejected = self._stores.engine.count(self._scan(delivery, "rows")), self._rejected(delivery, staged)
        counts = {"staged": kept, "rejected": rejected, "duplicates": staged.duplicates}
        counts |= {"filtered": staged.filtered, "erased": staged.erased}
        return _balance(staged.rows, counts | ({"closed versions": staged.closed} if staged.closed else {}))

    def rejects_within_limit(self, delivery: Delivery) -> CheckResult | None:
        """No more rows are rejected than `limits.rejects` allows."""
        if not (staged := self._staged(delivery)):
            return None
        counts = {"rejected": self._rejected(delivery, staged)}
        if excess := too_many_rejects(self._source, staged.model_copy(update=counts)):
            found = self._hold(delivery, "rejects") or self._tolerated(delivery, excess.reason, counts)
            return replace(found, says=f"{found.says}\n\nAll causes:\n\n{reject_causes(staged)}")
        says = f"{counts['rejected']:,} of {plural(staged.rows, 'row')} rejected"
        return CheckResult("pass", f"{says}:\n\n{reject_causes(staged)}" if staged.causes else f"{says}.", counts)

    def keys_unique(self, delivery: Delivery) -> CheckResult | None:
        """No key is in the staged table twice. A delta with row times may have a key once for each time."""
        if not self._staged(delivery):
            return None
        key, rows = sql.names(self._source.key), self._scan(delivery, "rows")
        if delivery.kind.is_delta and self._source.valid_from:
            time = sql.name(self._source.valid_from)
            key, rows = f"{key}, {time}", f"(FROM {rows} WHERE {time} IS NOT NULL)"
        repeated = self._stores.engine.count(f"(SELECT {key} FROM {rows} GROUP BY ALL HAVING count(*) > 1)")
        return CheckResult(
            "fail" if repeated else "pass", f"{plural(repeated, 'key')} repeated.", {"repeated": repeated}
        )

    def no_schema_drift(self, delivery: Delivery) -> CheckResult | None:
        """The file has the columns that the config needs. One that it neither reads nor ignores is a warning."""
        if not (staged := self._staged(delivery)):
            return self._hold(delivery, "columns")
        unknown = not_ignored(staged.unknown_columns, self._source.ignore)
        retired = self._source.retired_on(delivery.as_of)
        lacking = [name for name in staged.absent_columns if name not in retired]
        counts = {"unknown": len(unknown), "absent": len(lacking)}
        absent = f" Optional and absent: {some(lacking)}." if lacking else ""
        if unknown:
            return CheckResult("warn", f"Unknown, and left in the raw file: {some(unknown)}.{absent}", counts)
        return CheckResult("pass", f"The config knows all of its columns.{absent}", counts)

    def not_held(self, delivery: Delivery) -> CheckResult:
        """The delivery is not held, failed, or waiting behind one that is."""
        return self._hold(delivery) or CheckResult("pass", f"It is {self._log.timeline.status(delivery)}.")

    def rows_loaded(self, delivery: Delivery) -> CheckResult:
        """The history has exactly the rows that the delivery's counts say, and these add up to the file's rows."""
        stored, recorded, staged = self._changes(delivery), delivery.manifest.changes, self._staged(delivery)
        if not (recorded and staged):
            rows = stored.inserted + stored.updated + stored.deleted
            return CheckResult("fail" if rows else "pass", f"It is not loaded, and has {plural(rows, 'history row')}.")
        if stored != recorded:
            return CheckResult("fail", f"The warehouse has {stored}, but the lake says {recorded}.")
        kind = Kind.SNAPSHOT if staged.truncates else delivery.kind
        result = _balance(staged.rows, kind.row_outcomes(staged.counts() | dict(stored)))
        if result.outcome == "pass" and (warning := " ".join(unknown_cells([delivery]))):
            return CheckResult("warn", f"{result.says} {warning}", result.counts)
        return result

    def deletes_within_limit(self, delivery: Delivery) -> CheckResult:
        """The snapshot deletes no more of its scope than `limits.deletes` allows, and nothing if it looks damaged."""
        if held := self._hold(delivery, "deletes"):
            return held
        if (entry := self._log.entry(delivery)).is_doubted:
            return CheckResult("warn", f"{entry.name} is doubted. {entry.reason}")
        deleted, live = self._changes(delivery).deleted, self._live_before.get(delivery, 0)
        if loses_too_many(self._source, deleted, live):
            excess = f"It deletes {deleted:,} of {live:,} keys, over the limit of {self._source.limits.deletes:g}%."
            return self._tolerated(delivery, excess, {"deleted": deleted})
        return CheckResult("pass", f"It deletes {plural(deleted, 'key')}.", {"deleted": deleted})

    def no_gap(self, delivery: Delivery) -> CheckResult:
        """No delta is missing just before this one. A gap is a warning, unless the config makes it a hold."""
        if gap := self._gaps.get(delivery.sqn):
            return self._hold(delivery, "gap") or CheckResult("warn", str(gap))
        return CheckResult("pass", "No delta is known to be missing before it.")

    def not_rescaled(self, delivery: Delivery) -> CheckResult:
        """No number column is multiplied by a power of ten, or by -1, for most keys."""
        return self._anomaly(delivery, "rescaled")

    def not_one_value(self, delivery: Delivery) -> CheckResult:
        """No column that had many values changes to a single one for nearly all keys."""
        return self._anomaly(delivery, "one_value")

    def not_reencoded(self, delivery: Delivery) -> CheckResult:
        """No text turns into itself as read in another encoding."""
        return self._anomaly(delivery, "reencoded")

    def not_respelled(self, delivery: Delivery) -> CheckResult:
        """No key is deleted while the same key comes in another spelling."""
        return self._anomaly(delivery, "respelled")

    def no_change(self, delivery: Delivery) -> CheckResult:
        """The snapshot does not repeat the one before it, after five that had changes. A repeat is a warning."""
        return self._warning(delivery, "no_change") or CheckResult("pass", "It gives no warning of a repeat.")

    def unusual_size(self, delivery: Delivery) -> CheckResult:
        """The delivery has between a fifth of and five times the usual rows. Another size is a warning."""
        return self._warning(delivery, "unusual_size") or CheckResult("pass", "It gives no warning of its size.")

    def deliveries_known(self, delivery: Delivery) -> CheckResult:
        """Every row of the history points at a delivery that the ledger lists as loaded."""
        loaded = {sqn for sqn, entry in self._entries.items() if entry.status == "loaded"}
        orphans = sum(rows for (sqn, _), rows in self._history.items() if sqn not in loaded)
        says = f"{plural(orphans, 'history row')} without a loaded delivery."
        return CheckResult("fail" if orphans else "pass", says, {"orphans": orphans})

    def follows(self, delivery: Delivery, check: str, rule: QualityRule) -> CheckResult | None:
        """Check one of the config's rules. A loaded delivery only gets a warning: a failure stops steps downstream.

        A rule that rejects rows passes unless the delivery is held for its rejects, since no row that breaks it loads.
        """
        if not (staged := self._staged(delivery)) or not self._is_in_force:
            return None
        found = RuleCheck(self._project, self._stores, self._log, self._log.staged_table(delivery)).finding(check, rule)
        says = f"{delivery.name}: {found.says}"
        if rule.rejects:
            if causes := [str(cause) for cause in staged.causes if cause.column in rule.reads(self._source.columns)]:
                says += f" All rejects in what it reads: {'; '.join(causes)}."
            return CheckResult(
                "fail" if found.is_broken and self._hold(delivery, "rejects") else "pass", says, found.counts
            )
        if not found.is_broken:
            return CheckResult("pass", says, found.counts)
        if rule.holds and self._log.timeline.status(delivery) == "loaded":
            return self._tolerated(delivery, says, found.counts)
        return CheckResult("fail" if rule.holds else "warn", says, found.counts)

    def _hold(self, delivery: Delivery, rule: str | None = None) -> CheckResult | None:
        """Return a failure that says why the delivery is not loaded, if this rule (by default, any) is the cause."""
        entry, problem = self._log.entry(delivery), delivery.manifest.problem
        if not problem or problem.status != entry.status or rule not in (None, problem.rule):
            return None
        advice = remedies(self._source.name, entry, self._entries.values()) if entry.needs_attention else ()
        commands = [f"{purpose}: `{shlex.join(command)}`" for purpose, command in advice]
        return CheckResult(
            "fail", "\n".join([f"{entry.name} is {entry.status}. {problem.reason}", *commands]), problem.counts
        )

    def _anomaly(self, delivery: Delivery, rule: ColumnRule) -> CheckResult:
        """Report what the load has found, since comparing the rows again would cost as much as the load."""
        if held := self._hold(delivery, rule):
            return held
        manifest = delivery.manifest
        holds = [event for event in manifest.events if event.step == "held"]
        if holds and holds[-1].rule == rule and manifest.has_been("accepted"):
            return CheckResult("pass", f"{holds[-1].reason} It was accepted.", holds[-1].counts)
        return CheckResult("pass", "It is not held for this.")

    def _warning(self, delivery: Delivery, rule: str) -> CheckResult | None:
        found = (warning for warning in self._series.warnings.get(delivery.sqn, ()) if warning.rule == rule)
        return next((CheckResult("warn", f"{delivery.name}: {w.reason}", w.counts) for w in found), None)

    def _tolerated(self, delivery: Delivery, excess: str, counts: dict[str, int]) -> CheckResult:
        """Judge a loaded delivery that is over a limit, as it may be after an accept, a late file or a new limit."""
        if delivery.manifest.has_been("accepted"):
            return CheckResult("pass", f"{excess} It was accepted.", counts)
        return CheckResult("warn", excess, counts)

    def _staged(self, delivery: Delivery) -> Staged | None:
        staged = delivery.manifest.staged.get(self._source.fingerprint)
        return staged if staged and not staged.problem else None

    def _scan(self, delivery: Delivery, part: Part) -> str:
        return self._log.staged_table(delivery).scan(part)

    def _rejected(self, delivery: Delivery, staged: Staged) -> int:
        return self._stores.engine.count(self._scan(delivery, "rejects")) if staged.rejected else 0

    @cached_property
    def _history(self) -> Counter[tuple[int, str]]:
        """The number of history rows by delivery and change, from one query however many deliveries are checked."""
        with self._stores.warehouse.connected():
            counted = self._stores.warehouse.execute(f"""
                SELECT delivery_sqn, change_indicator, count(*) FROM {relations.history(self._source.name)}
                GROUP BY delivery_sqn, change_indicator
            """)
        return Counter({(sqn, change): rows for sqn, change, rows in counted})

    def _changes(self, delivery: Delivery) -> Changes:
        inserted, updated, deleted = (self._history[delivery.sqn, change] for change in "IUD")
        recorded = delivery.manifest.changes or Changes()  # the other counts leave no rows in the history
        return recorded.model_copy(update={"inserted": inserted, "updated": updated, "deleted": deleted})

    @cached_property
    def _gaps(self) -> dict[int, Gap]:
        return find_gaps(self._source, self._log.timeline)

    @cached_property
    def _series(self) -> Series:
        return Series(self._source, self._entries.values())

    @cached_property
    def _live_before(self) -> dict[Delivery, int]:
        return dict(live_before_snapshots(self._source, self._log.timeline))


def reject_causes(staged: Staged) -> str:
    """Return a Markdown list: each cause's column, reason, count and first line, and what the counts add up to."""
    faults = staged.rejected + staged.further_faults
    total = f"\n\nThese are {faults:,} faults in {plural(staged.rejected, 'row')}." if staged.further_faults else ""
    return "\n".join(f"- {cause}" for cause in staged.listed_causes()) + total


def _balance(rows: int, counts: dict[str, int]) -> CheckResult:
    counts = {name: count for name, count in counts.items() if count or name not in RARE_COUNTS}
    gap, parts = rows - sum(counts.values()), " + ".join(f"{count:,} {name}" for name, count in counts.items())
    says = f"{plural(rows, 'row')} {'≠' if gap else '='} {parts}."
    return CheckResult("fail" if gap else "pass", says, {"rows": rows, "unaccounted": gap})


@dataclass(frozen=True)
class Check:
    """A check, with the stage whose asset shows it, and the kinds of delivery that it applies to."""

    stage: Stage
    method: Callable[[Inspector, Delivery], CheckResult | None]
    kinds: tuple[Kind, ...] = tuple(Kind)
    suits: Callable[[Source], bool] = lambda source: True  # whether the check could ever object to the source

    @property
    def name(self) -> str:
        return self.method.__name__

    def judge(self, inspector: Inspector, delivery: Delivery, status: str) -> CheckResult | None:
        if delivery.kind not in self.kinds:
            return CheckResult("pass", f"It is a {delivery.kind}, which this check is not about.")
        if status == "purged" or (self.stage == "staged" and status in LEFT_OUT):
            return CheckResult("pass", f"It is {status}, so its rows are not used.")
        try:
            return self.method(inspector, delivery)
        except StoreError as error:
            return CheckResult("fail", str(error))


def _is_on(
    rule: ColumnRule, *families: Family, in_key: bool = False, in_values: bool = True
) -> Callable[[Source], bool]:
    """Return a test of whether a source has a column that a hold looks at. With no family, any type will do."""

    def suits(source: Source) -> bool:
        names = [*source.key * in_key, *source.tracked * in_values]
        judged = (name for name in names if not families or source.columns[name].traits.family in families)
        return bool(source.key) and not all(source.allows(rule, name) for name in judged)

    return suits


CHECKS = (
    Check("raw", Inspector.raw_file_intact),
    Check("staged", Inspector.rows_staged),
    Check("staged", Inspector.rejects_within_limit),
    Check("staged", Inspector.keys_unique, kinds=(Kind.SNAPSHOT, Kind.DELTA)),
    Check("staged", Inspector.no_schema_drift),
    Check("history", Inspector.not_held),
    Check("history", Inspector.rows_loaded),
    Check("history", Inspector.deletes_within_limit, kinds=(Kind.SNAPSHOT,)),
    Check("history", Inspector.no_gap, kinds=(Kind.DELTA,)),
    Check("history", Inspector.not_rescaled, suits=_is_on("rescaled", "number")),
    Check("history", Inspector.not_one_value, kinds=(Kind.SNAPSHOT,), suits=_is_on("one_value")),
    Check("history", Inspector.not_reencoded, suits=_is_on("reencoded", "text", "json", in_key=True)),
    Check("history", Inspector.not_respelled, suits=_is_on("respelled", "text", in_key=True, in_values=False)),
    Check("history", Inspector.no_change, kinds=(Kind.SNAPSHOT,)),
    Check("history", Inspector.unusual_size),
    Check("history", Inspector.deliveries_known),
)


def checks_of(source: Source) -> Iterator[Check]:
    yield from (check for check in CHECKS if kinds_of(source).intersection(check.kinds) and check.suits(source))
    yield from (_rule_check(name, rule) for name, rule in by_check(source.columns, source.rules))


def _rule_check(name: str, rule: QualityRule) -> Check:
    def method(inspector: Inspector, delivery: Delivery) -> CheckResult | None:
        return inspector.follows(delivery, name, rule)

    method.__name__, method.__doc__ = name, str(rule)
    return Check("staged", method)
