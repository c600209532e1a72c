"""The folders and stores in which a life is played, and how they are read after a command."""

from contextlib import chdir
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import yaml
from click.testing import CliRunner

from machine.actions import FIRST, SECOND
from machine.lives import ENVIRONMENTS, FOLDERS
from support.derived import assert_views_show_the_history_in
from support.model import COLUMNS
from tallybook.adapters.warehouse import feed, views
from tallybook.core import sql
from tallybook.project import Project
from tallybook.service.read.time_travel import Past
from tallybook.ui.cli import main

HISTORY_COLUMNS = ("valid_from", "change_indicator", "delivery_sqn", *COLUMNS)


@dataclass(frozen=True)
class Reading:
    """What a ledger and a warehouse show. The history's rows have HISTORY_COLUMNS, with dates as text."""

    entries: list
    history: list = field(default_factory=list)
    live: list = field(default_factory=list)
    known: list = field(default_factory=list)  # triples of a history row, known_from and known_to
    reload: int | None = None  # the number of the change feed's reload, which rises when the history is made again

    def known_at(self, time):
        return [row for row, start, end in self.known if start <= time and (end is None or time < end)]


class Sandbox:
    def __init__(self, root, make_stores):
        self.root, self.stores, self.backups = root, make_stores(root / FIRST), {}
        for folder in FOLDERS:
            (root / folder).mkdir(parents=True)
        shared = {"lake": self.stores.settings.get("lake", f"../{FIRST}/data/lake")}
        for project, settings in (FIRST, self.stores.settings | ENVIRONMENTS), (SECOND, shared):
            (root / project / "tallybook.yaml").write_text(yaml.safe_dump(settings))

    def close(self):
        self.stores.close()

    def run(self, command):
        with chdir(self.root / command.project):
            return CliRunner().invoke(main, command.line, catch_exceptions=False)

    def lake(self):
        return self.stores.lake_files()

    def other_stores(self):
        """Return the files of the first project's embedded warehouse and ledger, and of its environments."""
        data = self.root / FIRST / "data"
        files = (path for path in data.rglob("*") if path.is_file() and not path.is_relative_to(data / "lake"))
        return {str(path.relative_to(self.root)): path.read_bytes() for path in files}

    def read(self, command, source):
        """Read all that the invariants need of a command's ledger and warehouse, since opening those is costly."""
        project = Project(self.root / command.project, command.env)
        with project.ledger() as ledger:
            entries = list(ledger.entries(source))
        with project.open_stores() as stores, (warehouse := stores.warehouse).connected():
            if not (past := Past(project, stores, source)).has_table:
                return Reading(entries)
            assert_views_show_the_history_in(warehouse, source)
            columns = sql.names(HISTORY_COLUMNS)
            history = list(map(_plain, past.history().rows([columns])))
            live = list(map(_plain, warehouse.execute(f"SELECT {sql.names(COLUMNS)} FROM {views.current(source)}")))
            known = warehouse.execute(f"SELECT {columns}, known_from, known_to FROM {views.known(source)}")
            [(reload,)] = warehouse.execute(f"SELECT change_sqn FROM {feed.view(source)} WHERE change_type = 'reload'")
        return Reading(entries, history, live, [(_plain(row), start, end) for *row, start, end in known], reload)


def _plain(row):
    days = (value.astimezone(UTC).date() if isinstance(value, datetime) else value for value in row)
    return tuple(value.isoformat() if isinstance(value, date) else value for value in days)
