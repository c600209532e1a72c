"""Redacts a file that a `wrangle` hook reads. Only the hook knows what the file means, so it checks the result."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError
from tallybook.redaction import Redacted, Selector
from tallybook.redaction.containers import Redactor
from tallybook.redaction.search import Search
from tallybook.redaction.withholding import count_matching, open_withholding

__all__ = ["count_matching", "open_withholding", "redact_wrangled"]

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
