"""Rejected rows as results: a row for each reject, for each of their faults, or for each cause."""

from collections.abc import Mapping
from dataclasses import replace

from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.model.faults import FAULTS_TYPE, reason, sole_fault, without_advice
from tallybook.service.results.result import Result


def stored_rejects(engine: Engine, scan: str | None) -> str:
    """Return a query for a staged file of rejects, in order, whichever release wrote it. Without one it has no rows."""
    if scan is None:
        return f"SELECT 0::BIGINT AS line, '' AS text, CAST([] AS {FAULTS_TYPE}) AS faults LIMIT 0"
    faults = "faults" if "faults" in engine.types(f"FROM {scan}") else sole_fault()
    return f'SELECT line, text, {faults} AS faults FROM {scan} ORDER BY "row"'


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

    def faults(self) -> Result:
        """Return a row for each fault, in columns by which the faults can be filtered."""
        columns = 'fault."column" AS "column", fault.value AS value, fault.rule AS cause, text, fault.remark AS remark'
        return Result(self._engine, f"SELECT {self._place}, {columns} FROM {self._faults}")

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
