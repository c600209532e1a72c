"""Rejected rows as results: a row for each reject, for each of their faults, or for each cause."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.model.faults import FAULTS_TYPE, reason, sole_fault, without_advice
from tallybook.service.read.history_reader import Heading
from tallybook.service.read.table import Table
from tallybook.service.results.result import Result


def stored_rejects(engine: Engine, scan: str | None) -> str:
    """Return a query for a staged file of rejects, in order, whichever release wrote it. Without one it has no rows."""
    if scan is None:
        return f"SELECT 0::BIGINT AS line, '' AS text, CAST([] AS {FAULTS_TYPE}) AS faults LIMIT 0"
    faults = "faults" if "faults" in engine.types(f"FROM {scan}") else sole_fault()
    return f'SELECT line, text, {faults} AS faults FROM {scan} ORDER BY "row"'


class CauseFilter(NamedTuple):
    rows: int
    column: str | None
    rule: str

    @property
    def filters(self) -> tuple[str, str]:
        """The filters that leave only this cause in `Rejects.table`."""
        return f"column = {self.column}" if self.column else "column is null", f"reason = {self.rule}"


class Rejects:
    """`query` has the columns of `stored_rejects`. With `names_deliveries`, also `delivery` and `delivery_sqn`."""

    def __init__(self, engine: Engine, query: str, *, names_deliveries: bool = False) -> None:
        self._engine, self._query = engine, query
        self._place, self._sqn = ("delivery, line", "delivery_sqn,") if names_deliveries else ("line", "")
        self._faults = f"(SELECT *, unnest(faults) AS fault, generate_subscripts(faults, 1) AS nth FROM ({query}))"

    def rows(self) -> Result:
        """Return a row for each reject, with its first fault and a JSON list of the others. A person sees `listed`."""
        further = f"""list_transform(faults[2:], lambda f: {{'column': f."column", 'reason': {reason("f")}}})"""
        query = f"""
            SELECT {self._place}, faults[1]."column" AS "column", {reason("faults[1]")} AS reason, text, {self._sqn}
                   to_json({further}) AS further_faults
            FROM ({self._query})
        """
        return Result(self._engine, query, sections=(("", self.listed()), ("Causes:", self.causes())))

    def listed(self) -> Result:
        """Return a row for each fault. A reject's text stands only beside its first."""
        columns = (
            f'{self._place}, fault."column" AS "column", {reason("fault")} AS reason, if(nth = 1, text, NULL) AS text'
        )
        found = Result(self._engine, f"SELECT {columns} FROM {self._faults}")
        return replace(found, brief=tuple(found.types))

    def table(self) -> Table:
        """Return the faults for a person to explore. The column `note` is there only if some row has a remark."""
        faults = self._engine.table(f"""
            SELECT line, fault."column" AS "column", fault.value AS value, fault.rule AS reason,
                   trim(fault.remark, ': ') AS note, text
            FROM {self._faults}
        """)
        types = self._engine.types(f"FROM {faults}")
        if not self._engine.count(f"{faults} WHERE note IS NOT NULL"):
            del types["note"]
        return Table(self._engine, faults, Heading.all_of(types), order=["h.rowid"])

    def cause_filters(self) -> list[CauseFilter]:
        return [CauseFilter(*cause) for cause in self.causes().rows(["*"])]

    def causes(self) -> Result:
        """Return every cause with its number of rows, the most frequent first."""
        query = f"""
            SELECT count(*) AS "rows", fault."column" AS "column", fault.rule AS reason FROM {self._faults}
            GROUP BY ALL ORDER BY "rows" DESC, min(line), "column", reason
        """
        return Result(self._engine, query)

    def for_vendor(self, headers: Mapping[str, str]) -> Result:
        """Return a row for each fault, without advice about the config. `headers` has the file's name for a column."""
        header = (
            f'MAP([{sql.literals(headers)}]::VARCHAR[], [{sql.literals(headers.values())}]::VARCHAR[])[fault."column"]'
        )
        query = f"""
            SELECT {self._place}, coalesce({header}, fault."column") AS "column", fault.value AS value,
                   {without_advice("fault.rule")} || coalesce(fault.remark, '') AS reason, text
            FROM {self._faults}
        """
        return Result(self._engine, query)
