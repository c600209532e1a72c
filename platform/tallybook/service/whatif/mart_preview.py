"""Shows what a build would make of one day of a mart, and writes nothing."""

from dataclasses import dataclass
from datetime import date

from tallybook.config.periods import WHOLE
from tallybook.errors import UsageError
from tallybook.marts import binding, day_checks
from tallybook.marts.build import Review
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.project import Project, Stores
from tallybook.service.mart_actions import period_starting
from tallybook.service.results.result import Result


@dataclass(frozen=True)
class DayPreview:
    """One day of a mart. Queries run only on request, so that the SQL can be shown even if it fails."""

    catalog: Catalog
    plan: BuildPlan
    stores: Stores
    day: date
    sql: str

    def why_waiting(self) -> str | None:
        waiting = Review(self.plan, self.stores).waiting(self.day)
        return waiting.reason if waiting else None

    def rows(self) -> Result:
        found = binding.select(self.catalog, self.stores.warehouse, self.plan.query, self.plan.mart, self.day)
        return Result(self.stores.engine, f"FROM {found}")

    def failed_checks(self, rows: Result) -> list[str]:
        """Return the names of the checks that the day would fail. `rows` is the result of `rows()`."""
        return day_checks.would_fail(self.stores.warehouse, self.plan, self.day, list(rows.types))


def preview_day(project: Project, stores: Stores, mart: str, day: date | None) -> DayPreview:
    """Return the SQL that would build one day of a mart. Nothing is written."""
    plan = (catalog := Catalog(project)).plan(mart)
    grain = plan.mart.grain
    if grain.is_whole != (day is None):
        raise UsageError(
            f"Give `all`: {mart} has no period." if day else f"Give the {grain.every}, such as {plan.mart.first_day}."
        )
    day = period_starting(grain, day) if day else WHOLE
    return DayPreview(catalog, plan, stores, day, plan.query.for_day(day, stores.warehouse.DIALECT, pretty=True))
