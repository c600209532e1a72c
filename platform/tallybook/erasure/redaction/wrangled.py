"""Redacts a file that a `wrangle` hook reads.

The hook is run on the result, to check that only the erased rows went.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.erasure.redaction import Redacted, Selector
from tallybook.erasure.redaction.containers import Redactor
from tallybook.erasure.redaction.search import Search
from tallybook.erasure.redaction.tally import Tally
from tallybook.erasure.redaction.withholding import open_as_staged
from tallybook.errors import UnreadableError

KEY_IN_NO_CELL = "The source's wrangle makes a row to erase from it, but no cell of it holds the key."
OTHER_ROWS_CHANGE = "Without the lines that hold the key, the source's wrangle gives different rows."


@dataclass(frozen=True)
class _Attempt:
    """A file that was redacted by its own cells, and what the hook makes of it."""

    file: Path | None
    tally: Tally
    lost: int  # how many rows fewer the hook gives
    is_right: bool  # whether it gives exactly the other rows


def redact_wrangled(engine: Engine, source: Source, raw: Path, selectors: Sequence[Selector]) -> Redacted:
    """Return the redacted file, if the hook then gives exactly the other rows.

    Both the hook's rows and the file's own cells are searched, since a hook may leave out rows that hold the key.
    """
    with closing(open_as_staged(raw, source, engine)) as table:
        search = Search(engine, source, table)
        found, lacks_key = search.find(selectors), bool(search.lacking(selectors))
        problem, unread = search.uncomputable(selectors), search.lines_of(found.to_list | found.to_erase)
        matching, others = len(found.certain.rows), search.digest(found.certain.rows, with_lines=False)
        right = {others, search.digest((found.certain | found.to_erase).rows, with_lines=False)}
    name = (source.delivery and source.delivery.name) or raw.name

    def attempt(selectors: Sequence[Selector]) -> _Attempt:
        redactor = Redactor(engine, selectors, for_hook=True)
        if not (new := redactor.redact(source.model_copy(update={"unpivot": None, "explode": None}), raw)):
            return _Attempt(None, redactor.tally, 0, not matching)
        scratch.callback(new.unlink, missing_ok=True)
        with suppress(UnreadableError), closing(open_as_staged(new, source, engine, name)) as table:
            digest = Search(engine, source, table).digest(with_lines=False)
            return _Attempt(new, redactor.tally, others[0] + matching - digest[0], digest in right)
        return _Attempt(new, redactor.tally, 0, False)

    with ExitStack() as scratch:
        chosen = attempt(selectors)
        if not chosen.is_right and any(selector.doubtful == "erase" for selector in selectors):
            chosen = attempt([replace(s, doubtful="list") if s.doubtful == "erase" else s for s in selectors])
            chosen.tally.doubtful = [each.model_copy(update={"is_removable": False}) for each in chosen.tally.doubtful]
        if chosen.tally.doubtful or not chosen.is_right:
            # The hook may find the key where the file's own header does not show it, so those lines are only doubtful.
            # Try erasing them too: if each costs the hook a row, its rows show whether they were the erased person's.
            bold = attempt([replace(selector, doubtful="erase") for selector in selectors])
            if bold.file and bold.tally.lines <= bold.lost and not bold.tally.doubtful:
                if bold.is_right and not chosen.is_right:
                    chosen = bold
                elif chosen.is_right and not unread:
                    chosen.tally.doubtful = []
            if not chosen.is_right:
                chosen.tally.add_problem(OTHER_ROWS_CHANGE if bold.file else KEY_IN_NO_CELL)
        tally = chosen.tally
        tally.add_problem(problem)
        if not (tally.doubtful or chosen.lost > matching):  # the hook's doubtful rows match no known line
            tally.add_doubtful(unread, is_removable=False)
        tally.rows, tally.withheld, tally.lacks_key = chosen.lost, 0 if chosen.is_right else matching, lacks_key
        return tally.result(chosen.file.rename(engine.file(".redacted")) if chosen.file and chosen.is_right else None)
