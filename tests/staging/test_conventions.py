"""A file that writes its numbers or dates in two ways is suspect, however it is staged."""

from contextlib import closing

import pytest

from support.site import DEFAULT_SOURCE
from support.staging import stage
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.staging import patches
from tallybook.staging.whole_file import stage_file

COLUMNS = {"id": "integer", "qty": "integer", "eur": "decimal(10,2)", "day": "date", "at": "timestamp"}
BOTH_ORDERS = {"columns": COLUMNS | {"day": {"type": "date", "format": ["%d/%m/%Y", "%m/%d/%Y"]}}}


def text(*rows):
    """Each row gives the first cells after the id."""
    lines = (f"{n}|{row}" + "|" * (3 - row.count("|")) for n, row in enumerate(rows))
    return "\n".join(["|".join(COLUMNS), *lines, ""])


@pytest.mark.parametrize(
    ("rows", "config", "words"),
    [
        (["12.000|1", "5|3,50"], {}, ["eur on line 3 has a comma", "qty on line 2", "decimal"]),
        (["1|-1.500", "bad|1.234,5"], {}, ["eur on line 3 has a comma", "eur on line 2"]),
        (["1.234.567|1", "1|1.500"], {}, ["qty on line 2 has a comma"]),
        (["||13/01/2024", "||01/14/2024"], {}, ["day on line 2 is read with the day first", "day on line 3", "format"]),
        (["||2024-01-01", "||1.14.2024|Sat, 13-01-2024 09:30"], {}, ["at on line 3 is read with the day first"]),
        (["||03/04/2024", "||01/14/2024"], BOTH_ORDERS, ["day on line 2 is read with the day first"]),
    ],
)
def test_two_conventions_are_named_by_column_and_line(rows, config, words):
    suspicion = stage(text(*rows), **{"columns": COLUMNS} | config).summary.suspicion
    assert (suspicion.status, suspicion.rule) == ("held", "conventions")
    assert [word for word in words if word not in suspicion.reason] == []
    assert not any(cell in suspicion.reason for row in rows for cell in row.split("|") if len(cell) > 3)


@pytest.mark.parametrize(
    ("rows", "config"),
    [
        (["12.000|1.500", "bad|1"], {}),
        (["1|4.25", "5|3,50"], {}),
        (["12.000|1,234", "1,234,567|1,234.50"], {}),
        (["12.000|1", "5|3,50|||ragged"], {}),
        (["12.000|1", "5|3,50"], {"format": {"decimal": "."}}),
        (["||13/01/2024", "||04/04/2024", "||03/04/2024", "||2024-01-14", "||13/14/2024"], {}),
        (["||13/01/2024|01/14/2024"], {"columns": COLUMNS | {"day": {"type": "date", "format": "%d/%m/%Y"}}}),
        (["||04/04/2024", "||01/14/2024"], BOTH_ORDERS),
    ],
)
def test_one_convention_or_a_settled_one_is_not_suspect(rows, config):
    summary = stage(text(*rows), **{"columns": COLUMNS} | config).summary
    assert summary.kept and summary.suspicion is None


@pytest.mark.parametrize(
    ("before", "after", "is_suspect"),
    [
        (["12.000"], ["12.000", "1|3,50"], True),
        (["||13/01/2024"], ["||13/01/2024", "||01/14/2024"], True),
        (["||13/01/2024", "||01/14/2024"], ["||13/01/2024", "||01/14/2024", "1"], True),
        (["||13/01/2024", "||01/14/2024"], ["||13/01/2024"], False),
    ],
)
def test_a_patch_gets_the_verdict_of_the_whole_file(tmp_path, monkeypatch, before, after, is_suspect):
    monkeypatch.setattr(patches, "MIN_BYTES", 0)
    source = Source.model_validate(DEFAULT_SOURCE | {"name": "t", "columns": COLUMNS})
    with closing(Engine(tmp_path)) as engine:

        def staged(rows, base=None):
            (tmp_path / "raw.csv").write_text(text(*["1"] * 8, *rows))
            return stage_file(engine, source, tmp_path / "raw.csv", 2 if base else 1, base)

        summary, files = staged(before)
        patch, _ = staged(after, StagedTable(1, lambda _: summary, lambda _, part: [files[part]]))
        whole, _ = staged(after)
    assert patch.base == 1
    assert patch.suspicion == whole.suspicion
    assert bool(patch.suspicion) == is_suspect
