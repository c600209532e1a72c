"""A changed fingerprint makes the history again, so it must change with the meaning and with nothing else."""

import pytest

from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec


def source(v=None, at=None, **changes):
    columns = {
        "id": "integer",
        "v": {"type": "text", "from": ["A", "B"], "accepted": ["x", "y"]} | (v or {}),
        "at": {"type": "timestamp"} | (at or {}),
    }
    return Source.model_validate(
        {"name": "t", "files": "in/*", "load": "delta", "key": "id", "columns": columns} | changes
    )


@pytest.mark.parametrize(
    "change",
    [
        {"description": "Customers", "v": {"description": "A letter"}},
        {"files": "elsewhere/*", "limits": {"rejects": 50}},
        {"load": "Delta", "key": ["id"], "v": {"type": "TEXT"}},
        {"v": {"track": True, "optional": False, "trim": True}},
        {"as_of": {}, "format": {"quoted": True, "timezone": "UTC"}},
        {"as_of": {"lag": "0h"}},
        {"at": {"timezone": "UTC"}},
        {"winner": "last"},
        {"v": {"from": ["B", "A"], "accepted": ["y", "x", "y"]}},
    ],
    ids=str,
)
def test_what_has_no_meaning(change):
    assert source(**change).fingerprint == source().fingerprint


def test_each_change_of_meaning_has_its_own_fingerprint_which_survives_being_stored():
    sources = [
        source(),
        source(load="snapshot"),
        source(load="snapshot", winner="last"),
        source(winner="first"),
        source(key=["id", "v"]),
        source(change_column="op"),
        source(as_of="modified"),
        source(as_of={"lag": "90m"}),
        source(format={"decimal": "."}),
        source(format={"timezone": "Asia/Tokyo"}),
        source(format={"timezone": "Asia/Tokyo"}, at={"timezone": "UTC"}),
        source(at={"format": ["%d/%m/%Y", "%m/%d/%Y"]}),
        source(at={"format": ["%m/%d/%Y", "%d/%m/%Y"]}),
        source(at={"type": "date"}),
        source(v={"accepted": ["x"]}),
        source(v={"track": False}),
        source(v={"retired": "2024-01-31"}),
        source(v={"retired": "2024-01-31T09:30:00+01:00"}),
    ]
    fingerprints = [each.fingerprint for each in sources]
    assert len(set(fingerprints)) == len(sources)
    assert [TableSpec.model_validate(each.stored_entries()).fingerprint for each in sources] == fingerprints
