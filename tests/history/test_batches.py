"""Small deliveries that are compared and committed together give what they would give one by one."""

import json
import random
from datetime import date, timedelta

import duckdb
import pytest

from support.site import Site, ids
from support.stores import Embedded
from tallybook.adapters.lake.folder import FolderStore
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.adapters.warehouse.duckdb import DuckDBWarehouse
from tallybook.errors import StoreError, UnavailableError
from tallybook.history.sequential import SequentialReplay
from tallybook.load.run import open_source
from tallybook.project import Project
from tallybook.service.orchestrated.stepwise import open_stepwise

COLUMNS = {"id": "integer", "v": "text", "n": "integer", "zone": "text", "at": {"type": "date", "track": False}}
DELTA = {"load": "delta", "change_column": "op"}
CONFIGS = {
    "snapshot": {},
    "delta": DELTA,
    "filtered delta": DELTA | {"where": "n < 2"},
    "append": {"load": "append", "key": None},
    "scoped": {"scope": ["zone"]},
    "timed delta": DELTA | {"valid_from": "at"},
}
HELD = {5: "no values", 6: "no values", 9: "rejects"}  # by the file's place in the series


@pytest.fixture
def transactions(monkeypatch):
    """The number of deliveries in each transaction that loads any. A dry run's scratch copy is left out."""
    sizes, commit = [], Warehouse.commit

    def counted(warehouse, source, revision):
        is_scratch = isinstance(warehouse, DuckDBWarehouse) and warehouse._file.path.name != "warehouse.duckdb"
        sizes.extend([len(revision.added)] if revision.added and not is_scratch else [])
        commit(warehouse, source, revision)

    monkeypatch.setattr(Warehouse, "commit", counted)
    return sizes


def series(dice, length, faults):
    """Keys come and go. The first three often have rejected rows, also on several days in a row."""
    for number in range(length):
        day, fault = date(2024, 1, 1) + timedelta(number), faults.get(number)
        lines = ["op,id,v,n,zone,at"]
        for key in range(24):
            is_rejected = fault == "rejects" or (key < 3 and dice.random() < 0.5)
            v, n = "" if fault else dice.choice("aaab"), "x" if is_rejected else dice.choice("1112")
            at = day - timedelta(3 if dice.random() < 0.01 else 0)
            if dice.random() < 0.85:
                lines.append(f"{dice.choice('UUUUUUUUD')},{key},{v},{n},{key % 2},{at}")
        yield f"t_{day}.csv", "\n".join(lines) + "\n"


def told(site):
    """Return all that a user can learn, with times and the feed's numbers reduced to their order."""
    times = "(SELECT known_from AS t FROM history.t_known UNION SELECT known_to FROM history.t_known)"
    ranked = ", ".join(
        f"(SELECT count(*) FROM {times} WHERE t <= {end}) AS {end}" for end in ("known_from", "known_to")
    )
    queries = [
        f"SELECT * REPLACE ({ranked}) FROM history.t_known",
        "SELECT * FROM history.t_versions",
        "SELECT * FROM history.t_current",
        "SELECT * FROM metadata.loaded",
        "SELECT delivery_sqn, status, reason, inserted, updated, deleted, unchanged FROM metadata.delivery",
    ]
    return [site.read("sql", f"{query} ORDER BY ALL") for query in queries]


def feed(site):
    numbered = "SELECT * REPLACE (dense_rank() OVER (ORDER BY change_sqn) AS change_sqn) FROM history.t_changes"
    return site.read("sql", f"{numbered} ORDER BY ALL")


def decisions(site):
    """Return each delivery's events."""
    manifests = (json.loads(site.stores.read_lake(key)) for key in site.stores.lake_keys() if "/manifests/" in key)
    return {
        manifest["sqn"]: [(e["step"], e["rule"], e["admission"]) for e in manifest["events"]] for manifest in manifests
    }


def backfill(site, name):
    """Load a series in two runs. Held deltas are accepted, so that those behind them load too."""
    site.config(columns=COLUMNS, **CONFIGS[name])
    files, seen = list(series(random.Random(name), 13, HELD)), []
    for part in files[:3], files[3:]:
        for file in part:
            site.put(*file)
        site.cli("run", code=None)
    seen.append(site.read("sql", "SELECT name, status, reason, rows, rejected FROM metadata.delivery ORDER BY ALL"))
    for place in HELD if "delta" in name else ():
        site.cli("accept", "t", files[place][0], code=None)
    return [*seen, told(site), feed(site), decisions(site)]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (" " in n or n == "scoped")) for n in CONFIGS]
)
def test_batches_give_the_result_of_single_loads(name, embedded, tmp_path_factory, monkeypatch, transactions):
    together = backfill(embedded, name)
    assert max(transactions) > 1
    assert "held" in [entry["status"] for entry in together[0]]
    embedded.stores.drop("warehouse")
    embedded.cli("run", code=None)
    assert told(embedded) == together[1]

    transactions.clear()
    monkeypatch.setattr("tallybook.model.batches.SMALL_BYTES", 0)
    root = tmp_path_factory.mktemp("single")
    assert backfill(Site(root, Embedded(root)), name) == together
    assert set(transactions) == {1}


def test_a_long_backfill_commits_as_it_goes_and_is_restored_in_batches(site, monkeypatch, transactions):
    monkeypatch.setattr("tallybook.model.batches.MAX_DELIVERIES", 3)
    monkeypatch.setattr(SequentialReplay, "_compare", None)  # no delivery is compared by itself
    for day in range(1, 9):
        site.day(day, ids(day, day + 1))
    site.run()
    assert transactions == [3, 3, 2]
    history = site.history()
    assert [row[1:3] for row in history if row[0] == "2024-01-04"] == [("D", 3), ("I", 5)]

    site.stores.drop("warehouse")
    site.run()
    assert site.history() == history


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_lost_raw_file_does_not_keep_the_files_before_it_from_loading(embedded, is_staged):
    names = [embedded.day(day, ids(1, day)) for day in range(1, 5)]
    project = Project(embedded.root)
    with open_source(project, project.source("t")) as run:
        run.fetch()
        if is_staged:
            run.stager.stage_due(run.log.timeline.waiting())
            run.log.lake.staged.local(run.log.source.fingerprint, run.log.timeline.by_sqn[3].manifest, "rows")[
                0
            ].unlink()
        run.log.raw_file(run.log.timeline.by_sqn[3]).unlink()
    (embedded.root / "inbox" / names[2]).unlink()
    assert "The lake has lost" in embedded.run(code=1)
    assert [embedded.status(name) for name in names] == ["loaded", "loaded", "pending", "pending"]


def test_an_orchestrated_run_of_several_files_loads_them_together(embedded, transactions):
    names, project = [embedded.day(day, ids(1, day)) for day in range(1, 4)], Project(embedded.root)
    with open_stepwise(project, project.source("t")) as run:
        run.advance({"raw", "staged", "history"}, names)
        assert [entry.status for entry in run.entries] == ["loaded"] * 3
    assert transactions == [3]


def test_a_run_that_stops_between_two_admissions_is_finished_by_the_next(embedded, monkeypatch):
    for day in range(1, 5):
        embedded.day(day, ids(day, day + 1))
    write = FolderStore.write

    def cut_short(store, files, *expecting, **options):
        if b'"admitted"' not in next(iter(files.values())):
            return write(store, files, *expecting, **options)
        write(store, dict(list(files.items())[:2]), **options)
        raise StoreError("The lake is out of reach.")

    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "write", cut_short)
        embedded.run(code=1)
    assert embedded.show() == []
    embedded.run()
    known = "SELECT DISTINCT known_from, delivery_sqn FROM history.t_known ORDER BY ALL"
    assert [row["delivery_sqn"] for row in embedded.read("sql", known)] == [1, 2, 3, 4]
    assert embedded.show() == [(4, "v4"), (5, "v5")]
    embedded.cli("verify")


def test_a_file_that_the_warehouse_refuses_stops_only_later_files_and_can_be_retracted(embedded):
    site = embedded
    names = [site.day(1, ids(1, 2))]
    site.run()
    with duckdb.connect(next(site.root.rglob("warehouse.duckdb"))) as warehouse:
        warehouse.execute("CREATE UNIQUE INDEX ours ON history.t (v)")
    names += [site.day(day, ids(1, day + 1) + "8,secret\n9,secret\n" * (day == 4)) for day in range(2, 7)]
    for _ in range(2):
        output = site.run(code=1)
        assert f"tallybook retract t {names[3]} --sqn 4" in output and "secret" not in output
        assert [site.status(name) for name in names] == ["loaded"] * 3 + ["pending"] * 3
    site.cli("retract", "t", names[3], "--sqn", 4)
    assert site.show() == [(key, f"v{key}") for key in range(1, 8)]
    site.cli("verify")
    loaded = told(site)
    site.stores.drop("warehouse")
    site.run()
    assert told(site) == loaded


@pytest.mark.parametrize("is_together", [True, False])
def test_the_files_after_one_that_the_warehouse_refuses_are_judged_without_it(embedded, is_together):
    site = embedded
    site.day(1, ids(1, 100))
    site.run()
    site.stores.alter_warehouse("CREATE UNIQUE INDEX ours ON history.t (v)")
    refused = site.day(2, ids(1, 82) + "500,v1\n")
    if not is_together:
        site.run(code=1)
    stump = site.day(3, ids(1, 67))
    site.run(code=1)
    site.cli("retract", "t", refused)
    assert (site.status(stump), len(site.show())) == ("held", 100)
    site.cli("accept", "t", stump)
    site.cli("verify")


def test_files_whose_staging_could_not_be_recorded_are_staged_again(embedded, monkeypatch):
    embedded.config(as_of={"column": "day"})
    for day in 1, 2:
        embedded.put(f"{day}.csv", f"id,v,day\n1,v{day},2024-01-0{day}\n")
    write, outages = FolderStore.write, [UnavailableError("The lake is out of reach.")]

    def failing_once(store, files, *expecting, **options):
        if outages and b'"step": "staged"' in next(iter(files.values())):
            raise outages.pop()
        return write(store, files, *expecting, **options)

    monkeypatch.setattr(FolderStore, "write", failing_once)
    embedded.run()
    assert not outages
    assert embedded.history() == [("2024-01-01", "I", 1, "v1"), ("2024-01-02", "U", 1, "v2")]


def test_a_batch_of_a_wide_table_has_fewer_rows(embedded, monkeypatch, transactions):
    monkeypatch.setattr("tallybook.model.batches.MAX_BYTES", 1_000)
    absent = {f"c{number}": {"type": "text", "optional": True} for number in range(48)}
    embedded.config(columns={"id": "integer", "v": "text"} | absent)
    for day in range(1, 5):
        embedded.day(day, ids(1, 10))
    embedded.run()
    assert transactions == [2, 2]
