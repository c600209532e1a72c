"""From the date of `retired` on, a column may be blank or absent. Before it, nothing changes."""

import pytest

from support.site import ids


def retire(site, column=None, **entries):
    v = {"type": "text", "retired": "2024-01-03"} | (column or {})
    site.config(columns={"id": "integer", "v": v}, **entries)


@pytest.mark.parametrize(
    ("ending", "content", "column", "entries"),
    [
        ("csv", "id\n1\n", {}, {"as_of": {"lag": "23h"}}),
        ("csv", "id,day\n1,DAY\n", {}, {"as_of": {"column": "day"}}),
        ("csv", "id\n1\n", {"sql": "upper(w)"}, {"load": "delta"}),
        ("json", '[{"id": 1, "a": {"c": 2}}]', {"from": "a.b"}, {}),
    ],
)
def test_only_the_files_from_that_date_on_may_lack_it(embedded, ending, content, column, entries):
    retire(embedded, column | {"required": True}, **entries)
    days = "2024-01-03", "2024-01-04"
    for day in days:
        embedded.put(f"t_{day}.{ending}", content.replace("DAY", day))
    embedded.run()
    assert embedded.show() == [(1, None)]
    embedded.put(early := f"t_2024-01-02.{ending}", content.replace("DAY", "2024-01-02"))
    assert "has no column for" in embedded.run(code=1)
    assert embedded.status(early) == "held"


def test_it_is_compared_with_the_as_of_which_includes_the_lag(embedded):
    retire(embedded, as_of={"lag": "1d"})
    names = [embedded.day(day, "id\n1\n") for day in (1, 2)]
    assert "`retired: 2024-01-02`" in embedded.run(code=1)
    assert [embedded.status(name) for name in names] == ["held", "loaded"]


def test_a_part_may_not_lack_it_earlier(embedded):
    retire(embedded, as_of={"column": "day"}, files="inbox/*/*.csv", parts="_SUCCESS")
    for day in 2, 3:
        embedded.put(f"{day}/a.csv", f"id,v,day\n1,a,2024-01-0{day}\n")
        embedded.put(f"{day}/b.csv", f"id,day\n2,2024-01-0{day}\n")
        embedded.put(f"{day}/_SUCCESS", "")
    embedded.run(code=1)
    assert embedded.history() == [("2024-01-03", "I", 1, "a"), ("2024-01-03", "I", 2, None)]


@pytest.mark.parametrize("is_patch", [False, True])
def test_the_same_bytes_are_judged_by_each_date(embedded, monkeypatch, is_patch):
    rules = {"filled": {"column": "v", "required": True}, "few": {"column": "v", "max_nulls": 0}}
    retire(embedded, rules=rules)
    content = ids(1, 20) + "21,\n"
    later = embedded.day(3, content)
    if is_patch:
        monkeypatch.setattr("tallybook.staging.patches.MIN_BYTES", 0)
        embedded.run()
    earlier = embedded.day(2, content)
    embedded.run()
    assert [embedded.status(name, "status", "rejected") for name in (earlier, later)] == [("loaded", 1), ("loaded", 0)]
    assert embedded.show()[-2:] == [(20, "v20"), (21, None)]


@pytest.mark.parametrize(("lacking", "entry"), [((2, 3), "retired: '2024-01-02'"), ((2,), "optional: true")])
def test_update_offers_it_for_a_column_that_has_not_come_back(embedded, lacking, entry):
    for day in 1, 2, 3:
        embedded.day(day, "id\n1\n" if day in lacking else "id,v\n1,a\n")
    assert entry in embedded.cli("add", "t", "--update").output


def test_an_erasure_finds_a_key_in_a_file_that_lacks_it(embedded):
    retire(embedded)
    embedded.day(2, "id,v\n7654321,a\n2,b\n")
    embedded.day(3, "id\n7654321\n2\n")
    embedded.run()
    embedded.cli("erase", "t", "--key", "7654321", "--confirm")
    # Neither entry changes where the key is read, so the erasure asks for no confirmation.
    embedded.config(
        columns={"id": {"type": "integer", "allow": "respelled"}, "v": {"type": "text", "retired": "2024-01-02"}}
    )
    embedded.day(4, "id\n7654321\n2\n")
    embedded.run()
    assert embedded.history() == [("2024-01-02", "I", 2, "b"), ("2024-01-03", "U", 2, None)]
    assert not any(b"7654321" in file.read_bytes() for file in (embedded.root / "data").rglob("*.csv"))
