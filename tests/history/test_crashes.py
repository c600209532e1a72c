"""Real processes that are killed, interrupted, short of disk, or in each other's way."""

import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from support.crashes import run_until
from support.site import Site, ids
from tallybook.project import Project

POINTS = int(os.environ.get("CRASH_POINTS", 4))  # for each scenario; a large number tries them all
FIRST, SECOND, THIRD = "id,v\n1,a\n2,b\n", "id,v\n1,x\n2,b,ragged\n3,c\n", "id,v\n1,a\n3,c\n"


def loaded(site, *days):
    for day in days:
        site.day(day, [FIRST, SECOND, THIRD][day - 1])
    site.run()


def first_load(site):
    site.day(1, FIRST)
    site.day(2, SECOND)
    return ["run"]


def backfill(site):
    """The two new files are admitted one by one, and loaded in one transaction."""
    loaded(site, 1)
    site.day(2, SECOND)
    site.day(3, THIRD)
    return ["run"]


def late_file(site):
    loaded(site, 1, 3)
    site.day(2, SECOND)
    return ["run"]


def correction(site):
    loaded(site, 2, 3)
    site.day(2, FIRST)
    return ["run"]


def retraction(site):
    loaded(site, 2, 3)
    return ["retract", "t", "t_2024-01-02.csv"]


def new_config(site):
    loaded(site, 1, 2)
    site.config(columns={"id": "integer", "v": {"type": "text", "case": "upper"}})
    return ["run"]


def late_region(site):
    """The late file restates rows of a later snapshot, and of a timed delta."""
    columns = {"id": "integer", "v": "text", "region": "text", "at": {"type": "date", "track": False}}
    site.config(load={"snapshot": "full*", "delta": "changes*"}, scope=["region"], valid_from="at", columns=columns)
    site.put("changes_2024-01-02.csv", "id,v,region,at\n1,a,n,2024-01-02\n3,c,s,\n")
    site.put("full_2024-01-03.csv", "id,v,region,at\n1,x,n,\n")
    site.run()
    site.put("full_2024-01-01.csv", "id,v,region,at\n1,a,n,2023-12-01\n2,b,n,\n")
    return ["run"]


def outcome(site):
    listed = [{k: v for k, v in entry.items() if not k.endswith("_at")} for entry in site.read("status", "t")]
    # A table that is staged by itself has the same rows as one that is staged among others, but not the same bytes.
    keys = sorted(re.sub(r"/\w{8}(\.\w+\.parquet)$", r"/\1", key) for key in site.stores.lake_keys())
    return site.history(), listed, keys


def manifests(site):
    return [json.loads(site.stores.read_lake(key)) for key in site.stores.lake_keys() if "/manifests/" in key]


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [first_load, backfill, late_file, correction, retraction, new_config, late_region])
def test_the_next_run_finishes_what_a_killed_one_began(scenario, site, make_stores, tmp_path_factory, work):
    command = scenario(site)
    before = site.history()
    points = range(1, run_until(site, command) + 1)
    expected = outcome(site)
    after = expected[0]
    whole = [before, after]
    assert before != after

    for point in sorted(random.Random(scenario.__name__).sample(points, min(POINTS, len(points)))):
        root = tmp_path_factory.mktemp(f"point{point}-")
        with closing(make_stores(root)) as stores:
            victim = Site(root, stores)
            run_until(victim, scenario(victim), point)
            seen, finished = victim.history(), manifests(victim)
            assert seen in whole, point

            work.forget()
            undecided = scenario is retraction and "retracted" not in (e["step"] for m in finished for e in m["events"])
            victim.cli(*command if undecided else ["run"])
            assert outcome(victim) == expected, point
            assert len(work.fetched) == len(expected[1]) - len(finished), point
            assert not {(m["sqn"], config) for m in finished for config in m["staged"]} & set(work.staged), point
            assert seen != after or not work.written, point
            victim.cli("verify")


def test_a_config_change_that_is_killed_and_then_taken_back_leaves_no_litter(site):
    loaded(site, 1, 2)
    expected, columns = outcome(site), site.source["columns"]
    for point in range(3, 7):  # around the first table staged under it
        site.config(columns={"id": "text", "v": "text"})
        run_until(site, ["run"], point)
        site.config(columns=columns)
        site.run()
        assert outcome(site) == expected, point


def assert_plain(process, saying):
    output = process.communicate()[0]
    assert (process.returncode, "Traceback" in output, saying in output) == (1, False, True), output


@pytest.mark.parametrize(("kilobytes", "rows"), [(1, 10), (100, 30_000), (300, 5_000)])
def test_a_full_disk_ends_in_a_plain_message(embedded, kilobytes, rows):
    """The ledger, a raw file and the warehouse are, in turn, the first to find no room."""
    embedded.day(1, ids(1, rows))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (kilobytes * 1024,) * 2)

    assert_plain(embedded.spawn("run", preexec_fn=limit), "run again")
    embedded.run()
    assert embedded.status("t_2024-01-01.csv", "delivery_sqn", "inserted") == (1, rows)
    embedded.cli("verify")
    assert {path.name for path in (embedded.root / "data").glob("warehouse*")} <= {
        "warehouse.duckdb",
        "warehouse.duckdb.lock",
    }


INTERRUPTED_IN_A_QUERY = """
import os, signal, threading
from tallybook.ui.cli import main
from tallybook.adapters.warehouse.duckdb import DuckDBWarehouse

def endless(warehouse, table, rows):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    while True:  # DuckDB looks for signals between a query's tasks, so this one has many
        warehouse.execute(" UNION ALL ".join(["SELECT max(hash(range)) FROM range(10_000_000)"] * 50))

signal.signal(signal.SIGINT, signal.default_int_handler)
DuckDBWarehouse.append = endless
main(["run"])
"""


def test_ctrl_c_in_the_middle_of_a_transaction_ends_in_a_plain_message(embedded):
    embedded.day(1, FIRST)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    assert_plain(
        subprocess.Popen([sys.executable, "-c", INTERRUPTED_IN_A_QUERY], cwd=embedded.root, **pipes), "Aborted"
    )
    assert embedded.history() == []
    embedded.run()
    assert embedded.show() == [(1, "a"), (2, "b")]


def test_two_runs_at_once_write_each_version_once(site):
    site.settings(wait=120)
    for day in range(1, 6):
        site.day(day, ids(1, day))
    for process in [site.spawn("run"), site.spawn("run")]:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    assert site.history() == [(f"2024-01-0{n}", "I", n, f"v{n}") for n in range(1, 6)]
    assert len(site.read("status", "t")) == 5
    site.cli("verify")


def test_a_source_that_is_being_loaded_is_left_alone(site):
    loaded(site, 1)
    site.settings(wait=0.1)
    with Project(site.root).ledger() as ledger, ledger.lock("t"):
        assert_plain(site.spawn("run"), "The source t is in use by another process")


@pytest.mark.parametrize("read_only", [True, False])
def test_a_warehouse_file_that_someone_has_open_is_waited_for_and_named(embedded, read_only):
    loaded(embedded, 1)
    embedded.settings(wait=0.1)
    name = embedded.day(3, THIRD)
    script = f"import duckdb; db = duckdb.connect('data/warehouse.duckdb', {read_only}); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=embedded.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as analyst:
        analyst.stdout.readline()
        assert "warehouse.duckdb is in use by another process" in embedded.run(code=1)
        assert embedded.status(name) == "pending"
        analyst.send_signal(signal.SIGKILL)
    embedded.run()
    assert embedded.show() == [(1, "a"), (3, "c")]
