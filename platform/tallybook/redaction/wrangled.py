"""Redacts a file that a `wrangle` hook reads. Only the hook knows what the file means, so it checks the result."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError
from tallybook.formats.base import Table
from tallybook.formats.saved_cells import SavedCellsTable
from tallybook.redaction import Redacted, Selector
from tallybook.redaction.as_cells import whole_rows, write_cells
from tallybook.redaction.containers import Redactor
from tallybook.redaction.search import Search

KEY_IN_NO_CELL = "The source's wrangle makes a row to erase from it, but no cell of it holds the key."
OTHER_ROWS_CHANGE = "Without the lines that hold the key, the source's wrangle gives different rows."


def redact_wrangled(engine: Engine, source: Source, raw: Path, selectors: Sequence[Selector]) -> Redacted:
    """Search the file's own cells too, since a hook may leave rows out."""
    from tallybook.hooks.wrangle import open_wrangled  # only a source with a hook needs pandas

    name = (source.delivery and source.delivery.name) or raw.name
    with closing(open_wrangled(raw, source, engine, name, None)) as table:
        before = Search(engine, source, table)
        found = before.find(selectors)
        others = before.digest(found, with_lines=False)
    unshaped = source.model_copy(update={"unpivot": None, "explode": None})
    try:
        new, _ = Redactor(engine, selectors, keep_format=True).redact(unshaped, raw)
        if not new:
            if found:
                raise UnreadableError(KEY_IN_NO_CELL)
            return Redacted(None, 0, None)
        with ExitStack() as on_failure:
            on_failure.callback(new.unlink)
            with closing(open_wrangled(new, source, engine, name, None)) as table:
                if Search(engine, source, table).digest(with_lines=False) != others:
                    raise UnreadableError(OTHER_ROWS_CHANGE)
            on_failure.pop_all()
    except UnreadableError as error:
        return Redacted(None, 0, str(error), withheld=len(found.rows))
    return Redacted(new, len(found.rows), None)


def open_withholding(raw: Path, source: Source, engine: Engine, name: str, selectors: Sequence[Selector]) -> Table:
    """Return the hook's rows without those that match, for a raw file that could not be rewritten."""
    from tallybook.hooks.wrangle import open_wrangled

    with ExitStack() as stack:
        search = Search(engine, source, stack.enter_context(closing(open_wrangled(raw, source, engine, name, None))))
        if not (found := search.find(selectors)):
            stack.pop_all()
            return search.table
        write_cells(source, search, found, whole_rows(source, search, found)[0], file := engine.file(".cells"))
    table = SavedCellsTable(file, source, engine)
    table.temporary = (file,)
    return table
