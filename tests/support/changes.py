"""Reads a page of changed rows, so that a test can look at it after the stores are closed."""

from collections import namedtuple
from types import SimpleNamespace

from tallybook.service.read.table import Choice

Change = namedtuple("Change", "kind old new")


def read_changes(changes, page=1):
    rows = [
        Change(
            row.change,
            None if row.change == "inserted" else row.cells | row.replaced,
            None if row.change == "deleted" else row.cells,
        )
        for row in map(changes.changed, changes.page(Choice(page=page)).rows)
    ]
    return SimpleNamespace(rows=rows, counts=dict(changes.counts), by_column=changes.by_column, nulls=changes.nulls())
