from dataclasses import dataclass, field

import pytest

from support.inboxes import hook  # noqa: F401
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.load import intake
from tallybook.staging import small_files, whole_file


@dataclass
class Work:
    fetched: list = field(default_factory=list)  # names
    staged: list = field(default_factory=list)  # pairs of delivery_sqn and the config's fingerprint
    written: list = field(default_factory=list)  # names of the deliveries whose history rows were written

    def forget(self):
        self.__init__()


@pytest.fixture
def work(monkeypatch):
    """Records the costly things that commands in this process do."""
    done = Work()

    def spy(owner, name, record):
        real = getattr(owner, name)

        def call(*arguments):
            record(*arguments)
            return real(*arguments)

        monkeypatch.setattr(owner, name, call)

    spy(intake.Intake, "take", lambda self, arrival: done.fetched.append(arrival.listed.name))
    spy(whole_file, "stage_file", lambda engine, source, raw, sqn, *base: done.staged.append((sqn, source.fingerprint)))
    spy(small_files, "_read", lambda engine, raw, table: done.staged.append((raw.sqn, raw.source.fingerprint)))
    spy(Warehouse, "commit", lambda self, source, revision: done.written.extend(row.name for row in revision.added))
    return done
