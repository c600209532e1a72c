"""A delivery's page, decisions, and trying a file."""

import csv
import getpass
import io
import json
import shutil
from dataclasses import replace

import pytest

import tallybook
from support.anomalies import ANOMALIES, hold_for
from support.browser import browser_page
from support.changes import read_changes
from support.console import form_of, serving, words
from support.site import ids
from support.stores import Production
from tallybook.project import Project
from tallybook.service.read.changes import Selection
from tallybook.service.whatif.review import DeliveryReview

PAGE = "/sources/t/deliveries"


def rows_of(diff):
    return [(change[0], (new or old)["id"], old and old["v"], new and new["v"]) for change, old, new in diff.rows]


def changes(site, sqn, page=1):
    project = Project(site.root)
    with project.open_stores() as stores:
        found = DeliveryReview(project, stores, "t", sqn).file.changes(Selection())
        return found and read_changes(found, page)


def effect(site, sqn, action):
    project = Project(site.root)
    with project.open_stores() as stores:
        found = DeliveryReview(project, stores, "t", sqn).effect(action, Selection())
        return replace(found, diff=found.diff and read_changes(found.diff))


def hold(site):
    site.day(1, ids(1, 100))
    name = site.day(2, ids(1, 30).replace("v2\n", "<b>new</b>\n") + "200,x\n")
    site.run(code=1)
    return name


def test_a_held_file_is_reviewed_without_its_origin_and_accepted_once(site):
    name = hold(site)
    shutil.rmtree(site.root / "inbox")
    foreseen = [rows_of(changes(site, 2, page=page)) for page in (1, 2)]
    assert foreseen[0][:2] == [("u", "2", "v2", "<b>new</b>"), ("d", "31", "v31", None)]
    assert foreseen[1][-2:] == [("d", "100", "v100", None), ("i", "200", None, "x")]
    assert [len(page) for page in foreseen] == [50, 22]
    with serving(site.root) as console:
        page = console.get(f"{PAGE}/2?column=v")
        assert "1 inserted 1 updated 29 unchanged 70 keys deleted" in words(page)
        assert "/sources/t/key?id=2" in page.text
        assert "id=31" not in page.text
        assert "<b>new" not in page.text
        form = form_of(console, f"{PAGE}/2/accept") | {"note": "The vendor <i>confirmed</i>"}
        assert site.status(name) == "held"
        assert "The vendor <i>confirmed</i>" in words(console.post(f"{PAGE}/2/accept", form))
        assert "changed nothing" in words(console.post(f"{PAGE}/2/accept", form | {"note": "again"}))
        assert site.status(name, "status", "note") == ("loaded", form["note"])
        assert [rows_of(changes(site, 2, page=page)) for page in (1, 2)] == foreseen
        site.cli("retract", "t", name)
        console.post(f"{PAGE}/2/accept", form)
        assert site.status(name) == "retracted"
        console.get(f"{PAGE}/3", 404)


def test_a_decision_is_refused_if_its_effect_may_have_changed(embedded):
    name = embedded.day(1, ids(1, 2))
    embedded.run()
    with serving(embedded.root) as console:
        form = form_of(console, f"{PAGE}/1/retract")
        embedded.day(2, ids(1, 3))
        embedded.run()
        assert "changed nothing" in words(console.post(f"{PAGE}/1/retract", form))
        assert "changed nothing" in words(console.post(f"{PAGE}/1/retract", {"file": name}))
    assert embedded.status(name) == "loaded"


def test_a_retraction_shows_the_version_that_comes_back(site):
    site.day(1, "id,v\n1,a\n2,b\n")
    site.run()
    site.day(1, "id,v\n1,A\n3,c\n")
    site.run()
    found = effect(site, 2, "retract")
    assert [delivery.sqn for delivery in found.entering] == [1]
    assert rows_of(found.diff) == [("u", "1", "A", "a"), ("d", "3", "c", None), ("i", "2", None, "b")]
    assert [delivery.sqn for delivery in effect(site, 1, "accept").leaving] == [2]


@pytest.mark.parametrize(
    "config",
    [{}, {"load": "delta"}, {"load": "delta", "valid_from": "at"}, {"scope": ["v"]}, {"load": "append", "key": None}],
    ids=str,
)
def test_the_effect_that_is_shown_is_the_one_that_follows(embedded, config):
    embedded.config(columns={"id": "integer", "v": "text", "at": "date"}, **config)
    embedded.day(1, "id,v,at\n1,a,2023-01-01\n2,b,2023-01-01\n")
    embedded.day(2, "id,v,at\n1,c,2023-03-01\n3,b,2023-03-01\n")
    embedded.day(3, "id,v,at\n1,d,2023-02-01\n2,c,2023-04-01\n3,b,2023-03-01\n")
    embedded.run()
    for action, sqn in ("retract", 2), ("retract", 3), ("accept", 2), ("retract", 1), ("retract", 2), ("accept", 3):
        table = [tuple(map(str, row)) for row in embedded.show()]
        for _, old, new in effect(embedded, sqn, action).diff.rows:
            if old:
                table.remove((old["id"], old["v"], old["at"]))
            if new:
                table.append((new["id"], new["v"], new["at"]))
        embedded.cli(action, "t", f"t_2024-01-0{sqn}.csv")
        assert sorted(table) == sorted(tuple(map(str, row)) for row in embedded.show())


def test_several_changes_to_a_key_each_stand_beside_the_version_before(embedded):
    embedded.config(columns={"id": "integer", "v": "text", "at": "date"}, load="delta", valid_from="at")
    embedded.day(1, "id,v,at\n1,a,2023-01-01\n1,z,2023-09-01\n")
    embedded.day(2, "id,v,at\n1,b,2023-02-01\n1,,2023-03-01\n")
    embedded.run()
    diff = changes(embedded, 2)
    assert rows_of(diff) == [("u", "1", "a", "b"), ("u", "1", "b", None)]
    assert (diff.by_column["v"], diff.nulls["v"]) == (2, (1, 0))


def test_odd_columns_and_types_are_compared(site):
    odd = site.stores.ODD_NAME
    if isinstance(site.stores, Production):
        site.stores.alter_warehouse("CREATE EXTENSION IF NOT EXISTS postgis")
    site.config(key=["id", "h"], columns={"id": "integer", "h": "date", odd: "text", "old": "float", "i": "geometry"})
    header = 'id,h,"{}",old,i\n'.format(odd.replace('"', '""'))
    site.day(1, header + "1,2020-01-01,a,1.5,POINT (1 2)\n2,2020-01-01,b,,\n")
    site.day(2, header + "1,2020-01-01,c,1.5,POINT (1 3)\n3,2020-01-01,d,2,POINT (0 0)\n")
    site.run()
    updated, deleted, inserted = changes(site, 2).rows
    assert {name: (old, updated.new[name]) for name, old in updated.old.items() if old != updated.new[name]} == {
        odd: ("a", "c"),
        "i": ("POINT (1 2)", "POINT (1 3)"),
    }
    assert (deleted.old["id"], deleted.old["h"], inserted.new["i"]) == ("2", "2020-01-01", "POINT (0 0)")
    assert effect(site, 2, "retract").diff.counts == {"updated": 1, "deleted": 1, "inserted": 1}


def test_a_file_is_reviewed_under_the_mended_config_with_the_deltas_that_wait_for_it(embedded):
    embedded.config(load="delta")
    for day, content in enumerate(["id,v\n1,a\n", "id,value\n1,b\n", "id,v\n2,c\n"], 1):
        embedded.day(day, content)
    embedded.run(code=1)
    assert changes(embedded, 2) is None
    assert [delivery.sqn for delivery in effect(embedded, 2, "retract").released] == [3]
    embedded.config(columns={"id": "integer", "v": {"type": "text", "from": ["v", "value"]}})
    found = effect(embedded, 2, "accept")
    assert rows_of(changes(embedded, 2)) == [("u", "1", "a", "b")]
    assert rows_of(found.diff) == [("u", "1", "a", "b"), ("i", "2", None, "c")]
    assert [delivery.sqn for delivery in found.released] == [3]


@pytest.mark.parametrize("later", [1, 6])
def test_an_effect_counts_the_held_files_that_load_as_a_result(embedded, later):
    embedded.day(1, ids(1, 100))
    embedded.run()
    first = embedded.day(2, ids(1, 50))
    for day in range(3, 3 + later):
        embedded.day(day, "id,v\n" + "".join(f"{n},day{day}-{n}\n" for n in range(1, 46)))
    embedded.run(code=1)
    found = effect(embedded, 2, "accept")
    assert found.diff.counts == {"updated": 45, "deleted": 55, "inserted": 0}
    assert [delivery.sqn for delivery in found.released] == list(range(3, 3 + later))
    embedded.cli("accept", "t", first)
    assert embedded.show() == [(n, f"day{2 + later}-{n}") for n in range(1, 46)]


def test_an_effect_names_the_waiting_files_that_would_then_be_held(embedded):
    embedded.config(load="delta")
    embedded.day(1, "id,value\n1,a\n")
    embedded.day(2, "id,value\n2,b\n")
    embedded.run(code=1)
    assert {word: [d.sqn for d in others] for word, others in effect(embedded, 1, "retract").troubled.items()} == {
        "held": [2]
    }


def test_a_table_of_keys_alone_is_compared(embedded):
    embedded.config(columns={"id": "integer"})
    embedded.day(1, "id\n1\n2\n")
    embedded.day(2, "id\n2\n3\n")
    embedded.run()
    assert [(kind, (new or old)["id"]) for kind, old, new in changes(embedded, 2).rows] == [
        ("deleted", "1"),
        ("inserted", "3"),
    ]


def test_dagster_records_the_note_and_its_run(embedded):
    from tallybook.orchestration.jobs import jobs

    name = hold(embedded)
    [job] = [job for job in jobs(embedded.root) if job.name == "tallybook_accept"]
    run = job.execute_in_process({"source": "t", "file": name, "note": "Checked", "by": "ops"})
    assert embedded.status(name, "decided_by", "note") == (f"ops (Dagster run {run.run_id[:8]})", "Checked")


def test_who_decided_and_why_outlives_the_ledger_and_the_warehouse(embedded):
    name = hold(embedded)
    embedded.cli("accept", "t", name, "--note", "Half of them closed")
    assert embedded.status(name, "decided_by", "note") == (getpass.getuser(), "Half of them closed")
    tallybook.open(embedded.root).retract("t", name, note="They did not")
    assert "Shorten it" in embedded.cli("accept", "t", name, "--note", "x" * 2001, code=2).output
    [manifest] = embedded.root.glob("**/t/manifests/*2.json")
    signed = [event for event in json.loads(manifest.read_text())["events"] if event.get("signature")]
    assert [(event["step"], event["signature"]["note"]) for event in signed] == [
        ("accepted", "Half of them closed"),
        ("retracted", "They did not"),
    ]
    for store in [*embedded.root.glob("**/*.duckdb"), *embedded.root.glob("**/*.sqlite*")]:
        store.unlink()
    expected = changes(embedded, 1).counts
    embedded.run()
    assert changes(embedded, 1).counts == expected == {"updated": 0, "deleted": 0, "inserted": 100}
    assert embedded.status(name, "status", "note") == ("retracted", "They did not")


def test_rejects_and_headers(embedded):
    embedded.day(1, "ID,v,extra\n1,a,\n=1+1,é,\n")
    embedded.day(2, "id,value\n1,a\n")
    embedded.put("t_2024-01-03.csv", b"")
    embedded.run(code=1)
    with serving(embedded.root) as console:
        assert "=1+1,é," in console.text(f"{PAGE}/1?show=rejects")
        assert "No row matches" in console.text(f"{PAGE}/1?show=rejects&filter=column is null")
        download = console.get(f"{PAGE}/1/rejects.csv")
        assert download.headers["content-disposition"].endswith("''t-t_2024-01-01-rejects.csv")
        [reject] = csv.DictReader(io.StringIO(download.content.decode("utf-8-sig")))
        assert list(reject.values()) == ["3", "ID", "'=1+1", "is not a number", "'=1+1,é,"]
        assert "ID id integer read v v text read extra — unknown" in console.text(f"{PAGE}/1?show=header")
        assert "— v text missing" in console.text(f"{PAGE}/2")
        assert "cannot be accepted" in console.text(f"{PAGE}/2/accept")
        assert "stays as it is" in console.text(f"{PAGE}/2/retract")
        console.get(f"{PAGE}/3")
        console.get(f"{PAGE}/1?column=nope", 400)
        embedded.cli("purge", "t", "t_2024-01-01.csv", "--confirm", code=None)
        assert "purged" in console.text(f"{PAGE}/1")


def test_a_tried_file_is_dated_by_its_name_and_leaves_nothing(embedded):
    embedded.day(1, "id,v\n1,a\n")
    embedded.day(3, "id,v\n1,c\n")
    embedded.run()

    def files():
        return {path: path.read_bytes() for path in embedded.root.rglob("*") if path.suffix in (".json", ".csv")}

    before = files()
    with serving(embedded.root) as console:
        for name in "t_2024-01-02.csv", "../../t_2024-01-02.csv", f"{embedded.root}/inbox/*2024-01-02.csv":
            page = words(console.post("/sources/t/try", {"name": name}, files={"file": ("x.csv", "id,v\n1,b\n")}))
            verdict = "passed over" if "/." in name else "loaded"  # a run finds no file in a hidden folder
            assert f"would be {verdict} Snapshot as of 2024-01-02, after t_2024-01-01.csv" in page
            assert "updated v 1 a b" in page
        for name, content in ("t_2024-01-04.csv", b"\0\xff"), ("t_2024-13-45.csv", b"id,v\n"), ("t.xlsx", b"PK"):
            assert "would be loaded" not in words(console.post("/sources/t/try", files={"file": (name, content)}))
        again = console.post("/sources/t/try", files={"file": ("t_2024-01-03.csv", "id,v\n1,c\n")})
        assert "arrived before" in words(again)
        console.post("/sources/t/try", code=400)
    assert files() == before


@pytest.mark.slow
def test_a_dropped_file_can_be_filtered_in_a_browser(site):
    site.day(1, "id,v\n1,a\n2,b\n")
    site.run()
    with serving(site.root) as console, browser_page() as page:
        page.goto(f"{console.url}/sources/t/try")
        page.evaluate("""() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["id,v\\n1,new\\n2,b\\n3,c\\n"], "t_2024-01-02.csv"));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""")
        assert page.locator("ins").inner_text() == "new"
        page.get_by_role("button", name="Inserted").click()
        page.locator("ins").wait_for(state="detached")
        assert page.locator(".data-table tbody a").all_inner_texts() == ["3"]


@pytest.mark.parametrize("rule", ANOMALIES)
def test_a_file_that_is_held_for_its_cells_opens_on_those_cells(embedded, rule):
    hold_for(embedded, rule)
    with serving(embedded.root) as console:
        page = words(console.get(f"{PAGE}/2"))
        assert " ".join(ANOMALIES[rule][1]) in page
        assert "1–50 of 60" in page
        assert "51–60 of 60" in words(console.get(f"{PAGE}/2?page=2"))
        if rule == "rescaled":  # as text, every price would be less than 900
            export = console.get(f"{PAGE}/2?filter=price > 900&sort=-price&format=json")
            assert [row["new_price"] for row in export.json()] == list(range(6900, 900, -100))
            assert export.headers["Content-Disposition"].endswith("t-delivery-2-concerned-2024-01-02.json")
        embedded.config(allow=rule)
        assert "No row is concerned" in words(console.get(f"{PAGE}/2"))
