"""What `where` does to a history and to its counts."""

import pytest

from tallybook.staging import patches

COUNTS = ("filtered", "inserted", "deleted", "unchanged")


def counts(site):
    site.cli("verify")
    return [tuple(row[name] for name in COUNTS) for row in site.read("status")]


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
@pytest.mark.parametrize("timed", [{}, {"valid_from": "at"}])
def test_in_a_delta_a_filtered_row_counts_as_deleted_if_its_key_was_live(embedded, order, timed):
    columns = {"id": "integer", "v": "text", "at": "date"}
    embedded.config(load="delta", change_column="op", where="v <> 'out'", columns=columns, **timed)
    days = {1: "I,1,a,\nI,2,b,\nI,3,c,\n", 2: "U,1,out,2024-01-02\nD,2,,\nI,8,out,\nD,9,,\nI,,out,\n"}
    for day in order:
        embedded.day(day, "op,id,v,at\n" + days[day])
        embedded.run()
    assert counts(embedded) == [(0, 3, 0, 0), (2, 0, 2, 1)]


def test_scope_is_fixed_before_rows_are_filtered(embedded):
    embedded.config(scope=["region"], where="v <> 'out'", columns={"id": "integer", "region": "text", "v": "text"})
    embedded.day(1, "id,region,v\n1,north,a\n2,south,b\n3,west,c\n")
    embedded.day(2, "id,region,v\n1,north,out\n2,south,b\n")
    embedded.run()
    assert counts(embedded) == [(0, 3, 0, 0), (1, 0, 1, 1)]


def test_a_patch_counts_its_filtered_rows(embedded, monkeypatch):
    monkeypatch.setattr(patches, "MIN_BYTES", 0)
    embedded.config(where="v <> 'OUT'", columns={"id": "integer", "v": {"type": "text", "sql": "upper(v)"}})
    rows = "".join(f"{n},a\n" for n in range(3, 30))
    embedded.day(1, "id,v\n1,out\n2,a\n" + rows)
    embedded.day(2, "id,v\n1,out\n2,out\n" + rows)
    embedded.run()
    assert counts(embedded) == [(1, 28, 0, 0), (2, 0, 1, 27)]
    assert list(embedded.root.rglob("*.added.parquet"))


@pytest.mark.parametrize(("where", "is_shown"), [("id > 1", True), ("id > 0", False)])
def test_tables_show_the_count_only_where_there_is_any(embedded, where, is_shown):
    embedded.config(where=where)
    embedded.day(1, "id,v\n1,a\n2,b\n")
    for command in ["run"], ["status", "--format", "table"]:
        output = embedded.cli(*command).output
        assert ("filtered" in output, "erased" in output) == (is_shown, False)


def test_a_file_whose_rows_are_all_filtered_or_rejected_stays_in_the_known_past(embedded):
    embedded.config(columns={"id": "integer", "v": "integer"}, where="v > 0")
    for day, rows in (1, "1,1\n2,1\n"), (2, "1,0\n2,x\n"), (3, "1,1\n2,1\n"):
        embedded.day(day, f"id,v\n{rows}")
        embedded.run()
    known = "sql", "SELECT * FROM history.t_known ORDER BY ALL"
    before = embedded.read(*known)
    embedded.cli("rebuild", "t")
    assert embedded.read(*known) == before
