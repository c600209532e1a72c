"""What must hold after each command. tests/README.md has these invariants in words.

To add one, write a function of `Evidence` that raises `Broken`, and list it in INVARIANTS. An invariant about
another store also needs its field in `Reading`. What is foretold of a command is checked in predictions.py.
"""

import bz2
import io
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from itertools import starmap

import pyarrow.parquet as pq

from machine.actions import Command
from machine.decisions import Model
from machine.files import SECRETS
from machine.sandbox import Reading
from support import feed_events
from support.model import COUNTS


class Broken(Exception):
    """`kind` says what is wrong in words that stay the same while a life is shrunk."""

    def __init__(self, kind, details):
        super().__init__(f"{kind}\n{details}")
        self.kind = kind


@dataclass(frozen=True)
class Moment:
    """The state of a lake's writer after a command."""

    at: datetime
    model: Model
    reading: Reading


@dataclass(frozen=True)
class Evidence:
    command: Command
    exit_code: int
    output: str
    source: str
    model: Model  # that of the first project's lake
    reading: Reading | None  # what the command's warehouse and ledger show, if they should show `command.model`
    moments: list[Moment]  # the earlier ones
    lake_before: dict[str, bytes]
    lake: dict[str, bytes]
    other_stores: dict[str, bytes] | None  # after an erasure or a purge, the files of its environments and other stores

    @property
    def changes_no_fact(self):
        """Whether the files, the decisions and the config are those of the last moment."""
        return (
            self.command.model is self.model and self.moments and self.moments[-1].model.facts() == self.model.facts()
        )


def require_same_rows(kind, found, expected):
    missing, extra = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
    if missing or extra:
        lines = [f"{word}: {row}" for word, rows in (("missing", missing), ("extra", extra)) for row in list(rows)[:8]]
        raise Broken(kind, "\n".join(lines))


def the_command_ends_as_expected(seen):
    verb, codes = seen.command.verb, seen.command.codes
    if seen.exit_code not in codes:
        raise Broken(f"`{verb}` exits with {seen.exit_code}, not with {' or '.join(map(str, codes))}", seen.output)
    if unnamed := [name for name in seen.command.names if name not in seen.output]:
        raise Broken(f"`{verb}` does not name a file that needs attention", f"{unnamed}\n{seen.output}")


def only_the_writer_changes_the_lake(seen):
    keys = (key for key in sorted(seen.lake | seen.lake_before) if key.startswith(f"{seen.source}/"))
    if not seen.command.may_write and (changed := [k for k in keys if seen.lake.get(k) != seen.lake_before.get(k)]):
        raise Broken("a command that must only read the lake changes it", "\n".join(changed))


def files_are_judged_as_one_by_one(seen):
    """The model judges each file alone, in order of as_of, while Tallybook takes several in a batch."""
    if model := seen.command.model:
        found = [(entry.delivery_sqn, entry.name, entry.status) for entry in seen.reading.entries]
        require_same_rows("statuses differ", found, [(e.sqn, e.name, model.status(e)) for e in model.entries])


def a_hold_has_the_right_reason(seen):
    for entry in seen.command.model.stuck() if seen.command.model and seen.command.verb == "run" else ():
        [found] = (other for other in seen.reading.entries if other.delivery_sqn == entry.sqn)
        if entry.held_for and found.read_manifest().problem.rule not in entry.held_for:
            raise Broken("a file is held for another reason", f"not for {sorted(entry.held_for)}: {found.reason}")


def a_run_of_holds_has_the_right_count(seen):
    """Each count that a run gives is the model's, and the earliest held file has one if accepting it frees any."""
    if (model := seen.command.model) is not seen.model or seen.command.verb != "run" or not seen.command.may_write:
        return
    told = dict(re.findall(r"(\S+) is held\.\n.* Accepting it also loads (\d+) later file", seen.output))
    held = sorted((entry for entry in model.stuck() if model.status(entry) == "held"), key=model.config.turn)
    for entry in held:
        if entry.name in told or entry is held[0]:
            freed = [other.name for other in model.freed_by(entry)]
            if int(told.get(entry.name, 0)) != len(freed):
                raise Broken("a run of holds has another count", f"{entry.name} frees {freed}\n{seen.output}")


def the_history_is_that_of_the_loaded_files(seen):
    if not (model := seen.command.model):
        return
    history, reading = model.history(), seen.reading
    require_same_rows("the history differs", reading.history, history.rows())
    if model.config.load != "append" and reading.history != history.rows():
        raise Broken("the history is in another order", f"found: {reading.history}\nexpected: {history.rows()}")
    require_same_rows("the live rows differ", reading.live, [tuple(row.values()) for row in history.live().values()])
    loaded = [entry for entry in reading.entries if entry.status == "loaded"]
    counts = [(entry.delivery_sqn, tuple(getattr(entry, name) for name in COUNTS)) for entry in loaded]
    require_same_rows("the counts differ", counts, history.counts().items())


def what_was_known_is_kept(seen):
    """At each earlier moment, NAME_known has the history of the files that were loaded then, under today's config."""
    for moment in seen.moments if seen.command.model is seen.model else ():
        expected = seen.model.recalling(moment.model).history().rows()
        require_same_rows("what was known earlier differs", seen.reading.known_at(moment.at), expected)


def a_rebuild_or_restore_changes_no_row(seen):
    """NAME_known has the very same rows and times."""
    if seen.changes_no_fact:
        require_same_rows("NAME_known changes by itself", seen.reading.known, seen.moments[-1].reading.known)


def erasing_no_row_rebuilds_nothing(seen):
    if seen.command.verb == "erase" and seen.changes_no_fact and seen.reading.reload != seen.moments[-1].reading.reload:
        raise Broken("erasing no row makes the history again", seen.output)


def accept_undoes_retract(seen):
    if seen.command.undoes:
        require_same_rows("accept does not undo retract", seen.reading.history, seen.moments[-2].reading.history)


def raw_files_lose_only_erased_lines(seen):
    """Every other line stays as it came, so erasing a key changes nothing that any config could read of another."""
    found, files = [], {entry.sqn: entry.stored.file for entry in seen.model.stored()}
    for key, data in seen.lake.items():
        if raw := re.fullmatch(rf"{seen.source}/raw/(\d+)/(.*\.(csv|jsonl)|.*/[\d-]{{10}}\.parquet).*", key):
            found += [(int(raw[1]), line) for line in _lines(key, data) if line]
    expected = [(sqn, line) for sqn, file in files.items() for line in file.lines()]

    def meaning(sqn, line):
        """An event that has lost a half is written anew, so a feed's lines are compared by what they say."""
        feed = sqn in files and files[sqn].feed
        return sqn, feed_events.from_line(feed, line).meaning() if feed else line

    require_same_rows("the raw files differ", *(list(starmap(meaning, lines)) for lines in (found, expected)))


def destroyed_values_are_nowhere(seen):
    """After an erasure or a purge, no store has a value that no raw file has. Only a window keeps its bounds."""
    if seen.other_stores is None or seen.exit_code:
        return
    files = {key: _plain(key, data) for key, data in (seen.lake | seen.other_stores).items()}
    require_no_destroyed_value("a destroyed value is still stored", seen.model, files)


def require_no_destroyed_value(kind, model, files):
    raw = [entry.stored.file for entry in model.stored()]
    kept = [file.text() for file in raw]
    kept += [str(bound) for file in raw for scope in file.erased_scopes if scope.is_window for bound in scope.values]
    secrets = [secret for secret in SECRETS if not any(secret in text for text in kept)]
    if found := [f"{secret} in {key}" for secret in secrets for key, data in files.items() if secret.encode() in data]:
        raise Broken(kind, "\n".join(found))


def _lines(name, data):
    """A database's snapshot is compared as the CSV that has its cells."""
    data = bz2.decompress(data) if name.endswith(".bz2") else data
    if ".parquet" not in name:
        return data.decode().splitlines()
    table = pq.read_table(io.BytesIO(data))
    return [",".join(cell or "" for cell in row) for row in (table.column_names, *map(dict.values, table.to_pylist()))]


def _plain(name, data):
    if name.endswith(".parquet"):
        return repr(pq.read_table(io.BytesIO(data)).to_pydict()).encode() + data
    return bz2.decompress(data) if name.endswith(".bz2") else data


INVARIANTS = [
    the_command_ends_as_expected,
    only_the_writer_changes_the_lake,
    raw_files_lose_only_erased_lines,
    files_are_judged_as_one_by_one,
    a_hold_has_the_right_reason,
    a_run_of_holds_has_the_right_count,
    the_history_is_that_of_the_loaded_files,
    accept_undoes_retract,
    what_was_known_is_kept,
    a_rebuild_or_restore_changes_no_row,
    erasing_no_row_rebuilds_nothing,
    destroyed_values_are_nowhere,
]
