"""The reading commands, for Python: each returns a pandas frame with exact, Arrow-backed types."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from tallybook.project import Project, Stores
from tallybook.results.result import Result
from tallybook.service import status
from tallybook.service.time_travel import Past, When


class Tallybook:
    """Holds nothing open between calls, so a notebook never keeps a load waiting."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def show(self, source: str, as_of: When | None = None) -> pd.DataFrame:
        """The live rows, now or at a moment. A date means the end of that day, UTC."""
        return self._frame(lambda stores: Past(self._project, stores, source).show(as_of))

    def history(self, source: str, key: object = None) -> pd.DataFrame:
        """The history rows, or those of one key: a value, or a tuple of values for a compound key."""
        values: Sequence[object] = () if key is None else key if isinstance(key, tuple | list) else [key]
        return self._frame(lambda stores: Past(self._project, stores, source).history(list(map(str, values))))

    def diff(self, source: str, earlier: When, later: When) -> pd.DataFrame:
        """The old and the new value of each column that differs between two moments."""
        return self._frame(lambda stores: Past(self._project, stores, source).diff(earlier, later))

    def status(self, source: str | None = None) -> pd.DataFrame:
        """Each delivery, with its status and counts."""
        return self._frame(lambda stores: status.status(self._project, stores, source))

    def rejects(self, source: str, sqn: int | None = None) -> pd.DataFrame:
        """Rejected rows, with their lines and reasons."""
        return self._frame(lambda stores: status.rejects(self._project, stores, source, sqn))

    def sql(self, query: str) -> pd.DataFrame:
        """A read-only query on the warehouse."""
        return self._frame(lambda stores: status.query(self._project, stores, query))

    def _frame(self, ask: Callable[[Stores], Result]) -> pd.DataFrame:
        with self._project.open_stores() as stores:
            table: Any = stores.engine.db.sql(ask(stores).query).to_arrow_table()
            frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
            return frame
