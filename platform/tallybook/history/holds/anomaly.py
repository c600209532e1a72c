"""What a hold has found in a delivery that is well formed, and wrong when it is compared with the live rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from tallybook.config.allowances import ColumnRule
from tallybook.model.manifest import Problem, Setting

RULES: tuple[ColumnRule, ...] = ("rescaled", "one_value", "reencoded", "respelled")  # those that find an anomaly


@dataclass(frozen=True)
class Anomaly:
    """`says` and `counts` reach the ledger and alerts, so they hold no cell's value. Only the console reads `rows`."""

    rule: ColumnRule
    column: str
    says: str  # the evidence, in whole sentences
    counts: dict[str, int]  # the same evidence by name, with the rows concerned as `keys`
    rows: str  # a query for the rows concerned: the key's columns, and the cell as `_tb_was` and `_tb_now`
    settings: Sequence[Setting] = ()  # the config's entries that `says` advises

    @property
    def hold(self) -> Problem:
        reason = f"{self.says} If that is usual, give {self.column} `allow: {self.rule}`."
        # `allow` would load garbled text or respelled keys as they are, so its lines are not offered for those.
        allowance = ("columns", self.column, "allow"), self.rule
        settings = [allowance] if self.rule in ("rescaled", "one_value") else list(self.settings)
        return Problem(status="held", rule=self.rule, reason=reason, counts=self.counts, settings=settings)
