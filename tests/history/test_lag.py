"""`as_of.lag` moves when a delivery is valid. Whatever judges its date goes by the date without the lag."""

from datetime import UTC, datetime, timedelta

import pytest

from tallybook.config.table_spec import AsOf


@pytest.mark.parametrize(
    ("lag", "stored"), [("24h", "1d"), ("1d6h", "30h"), ("30 hours", "30h"), ("1 hour 30 min", "90m"), ("366d", "366d")]
)
def test_equal_lags_are_stored_alike(lag, stored):
    assert AsOf(lag=lag).model_dump(mode="json", exclude_defaults=True) == {"lag": stored}


def test_a_lag_moves_no_row_that_has_its_own_time_and_is_refused_for_such_deltas(embedded):
    embedded.config(as_of={"lag": "30h"}, valid_from="v", columns={"id": "integer", "v": "date"})
    for day, rows in enumerate(["1,2023-12-01\n", "", "1,2024-01-03\n"], 1):
        embedded.day(day, f"id,v\n{rows}2,\n")
    embedded.run()
    assert [row[:3] for row in embedded.history()] == [
        ("2023-12-01", "I", 1),
        ("2024-01-02T06:00:00Z", "I", 2),
        ("2024-01-03T06:00:00Z", "D", 1),
        ("2024-01-04T06:00:00Z", "I", 1),
    ]
    embedded.config(load="delta")
    assert "as_of.lag: cannot go with `valid_from` in deltas" in embedded.run(code=2)


def test_a_shorter_lag_does_not_push_an_import_out_of_the_history(embedded):
    embedded.config(as_of={"lag": "30h"})
    (embedded.root / "old.csv").write_text("id,v,valid_from,valid_to\n1,a,2024-01-03,\n")
    embedded.cli("import", "t", "old.csv")
    embedded.day(2, "id,v\n1,b\n")
    embedded.run()
    embedded.config(as_of=None)
    assert "would take loaded data out of the history" in embedded.run(code=1)
    embedded.config(as_of={"lag": "30h"})
    embedded.day(1, "id,v\n1,c\n")
    assert "tallybook accept" not in embedded.run(code=1)
    assert embedded.history() == [("2024-01-03", "I", 1, "a"), ("2024-01-03T06:00:00Z", "U", 1, "b")]


def test_the_last_date_does_not_overflow():
    assert AsOf(lag="2d").lagged(datetime(9999, 12, 31, tzinfo=UTC)) == datetime.max.replace(tzinfo=UTC)


@pytest.mark.parametrize("dating", [{}, {"format": "%Y-%m-%d"}, {"column": "day"}, {"modified": True}], ids=str)
def test_a_new_lag_moves_the_history_however_files_are_dated(embedded, dating):
    embedded.config(as_of=dating)
    for day in "2024-01-01", "2024-01-02":
        embedded.put(f"t_{day}.csv", f"id,v,day\n1,{day[-1]},{day}\n", modified=f"{day}T00:00:00Z")
    embedded.run()
    embedded.config(as_of=dating | {"lag": "30h"})
    assert "as_of" in embedded.cli("plan", code=None).output
    embedded.run()
    assert embedded.history() == [("2024-01-02T06:00:00Z", "I", 1, "1"), ("2024-01-03T06:00:00Z", "U", 1, "2")]


def test_a_file_does_not_wait_for_its_lag(embedded):
    now = datetime.now(UTC)
    today, early = (f"t_{now + timedelta(days):%Y-%m-%d}.csv" for days in (0, 3))
    embedded.config(as_of={"lag": "366d"})
    embedded.put(today, "id,v\n1,a\n")
    embedded.put(early, "id,v\n1,b\n")
    embedded.run(code=None)
    assert (embedded.status(today), embedded.status(early)) == ("loaded", "pending")
    assert (embedded.show(), embedded.show(now.isoformat())) == ([(1, "a")], [])


def test_a_name_is_compared_with_its_modification_time_without_the_lag(embedded):
    embedded.config(as_of={"lag": "45d"})
    embedded.put("s_Jan24.csv", "id,v\n1,a\n", modified="2024-01-31T00:00:00Z")
    embedded.put("s_2024-02-01.csv", "id,v\n1,b\n")
    embedded.put("s_Mar24.csv", "id,v\n1,c\n", modified="2024-03-02T00:00:00Z")
    embedded.run()
    assert [row[-1] for row in embedded.history()] == ["a", "b", "c"]


def test_a_reference_is_to_the_file_of_the_same_date(embedded):
    (embedded.root / "u_2024-01-01.csv").write_text("id\n1\n")
    (embedded.root / "u_2024-01-02.csv").write_text("id\n2\n")
    (embedded.root / "configs/u.yaml").write_text("{files: u_*, key: id, columns: {id: integer}, as_of: {lag: 1h}}")
    embedded.config(as_of={"lag": "3d"}, rules={"known": {"column": "id", "references": "u"}})
    embedded.day(1, "id,v\n1,a\n")
    embedded.run()
    assert embedded.show() == [(1, "a")]
