"""What `show` and `diff` answer. They refuse a table that is not loaded, since no rows would read as no data."""

from collections.abc import Sequence

from tallybook.core import sql
from tallybook.errors import TallybookError, UsageError, suggest
from tallybook.project import Project, Stores
from tallybook.service.read.time_travel import Past, When
from tallybook.service.results.result import Result


def show(project: Project, stores: Stores, name: str, as_of: When | None, known_at: When | None) -> Result:
    """Return a source's live rows, or all rows of a mart."""
    is_mart = not project.files_of(name) and (name.lower().startswith("marts.") or name.lower() in project.mart_files)
    if not is_mart:
        past = Past(project, stores, name, known_at)
        return _if_loaded(project, name, past, past.show(as_of))
    if as_of or known_at:
        raise UsageError("A mart keeps no history, so it takes no --as-of or --known-at. Use `tallybook sql`.")
    return _mart_rows(project, stores, name)


def diff(
    project: Project, stores: Stores, name: str, earlier: When, later: When, key: Sequence[str], known_at: When | None
) -> Result:
    past = Past(project, stores, name, known_at)
    return _if_loaded(project, name, past, past.diff(earlier, later, key))


def _if_loaded(project: Project, name: str, past: Past, result: Result) -> Result:
    """Return the result, or raise if a run is missing. A source that had nothing to load has an empty history."""
    name = project.named(name)
    if not past.has_table:
        with project.ledger() as ledger:
            entries = ledger.entries(name)
            has_run = bool(entries) or name in ledger.digests()
        if not has_run or any(entry.status == "loaded" for entry in entries):
            raise TallybookError(f"{name} has not been loaded into this warehouse. `tallybook run {name}` loads it.")
    return result


def _mart_rows(project: Project, stores: Stores, name: str) -> Result:
    if not (files := project.mart_files.get(name.lower().removeprefix("marts."))):
        known = [f"marts.{paths[0].stem}" for paths in project.mart_files.values()]
        raise UsageError(f"There is no mart '{name}' in configs/marts/. {suggest(name, known)}")
    mart, warehouse = files[0].stem, stores.warehouse
    with warehouse.connected():
        is_built = warehouse.has_table("marts", mart)
    if not is_built:
        raise TallybookError(f"marts.{mart} has not been built in this warehouse. `tallybook run` builds it.")
    rows = warehouse.select(f"SELECT * FROM {sql.name('marts', mart)}")
    order = sorted(stores.engine.types(f"FROM {rows}"), key=lambda column: column != "date")
    return Result(stores.engine, f"FROM {rows} ORDER BY {sql.names(order)}")
