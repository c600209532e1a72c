"""What is particular to committing on BigQuery. `make test-bigquery` runs these."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from support.bigquery import emulator_only
from support.site import Site
from tallybook.adapters.warehouse.bigquery import adapter
from tallybook.adapters.warehouse.bigquery.client import Jobs
from tallybook.errors import QueryError, UnavailableError


@pytest.fixture
def site(tmp_path, bigquery):
    stores = bigquery.stores(tmp_path)
    yield Site(tmp_path, stores)
    stores.close()


@pytest.fixture
def loaded(site):
    site.settings(retries={"count": 0})
    site.day(1, "id,v\n1,a\n")
    site.run()
    return site


def test_a_late_file_goes_in_by_capped_jobs_and_tables_that_expire(site, monkeypatch):
    sent, request = [], requests.Session.request
    monkeypatch.setattr(requests.Session, "request", lambda *a, **o: sent.append(o.get("data")) or request(*a, **o))
    site.config(columns={"id": "integer", "t": "decimal(12,2)", "j": "json"})
    site.day(2, 'id,t,j\n1,1.5,"[123456789012345678901234567890.5]"\n')
    site.run()
    site.day(1, "id,t,j\n1,1,[]\n2,2,\n")
    site.run()
    assert [row[:4] for row in site.history()] == [
        ("2024-01-01", "I", 1, "1.00"),
        ("2024-01-01", "I", 2, "2.00"),
        ("2024-01-02", "U", 1, "1.50"),
        ("2024-01-02", "D", 2, None),
    ]
    queries = [body for body in sent if isinstance(body, str) and '"query"' in body]
    assert queries and all('"maximumBytesBilled": "100000000000"' in body for body in queries)
    stores = site.stores
    assert stores.query("SELECT j FROM history.t_current") == [("[123456789012345678901234567890.5]",)]
    assert stores.client.get_dataset(stores.names.dataset("tallybook_staging")).default_table_expiration_ms
    history = stores.table("history", "t")
    assert (history.time_partitioning.field, history.clustering_fields) == ("valid_from", ["delivery_sqn"])


def test_staging_tables_fail_an_erasure_once_and_are_noted_until_they_are_gone(loaded):
    assert "may hold the rows" in loaded.cli("erase", "t", "--key", "1", "--confirm", code=1).output
    assert "may hold the rows" in loaded.run()
    client = loaded.stores.client
    for table in client.list_tables(loaded.stores.names.dataset("tallybook_staging")):
        client.delete_table(table)
    assert "may hold the rows" not in loaded.run()


def test_the_analyzer_refuses_what_the_emulator_would_take(site):
    emulator_only()
    with pytest.raises(QueryError, match="ZetaSQL"):
        site.stores.jobs.run("SELECT x FROM (SELECT 1 AS x) WHERE x")


def test_a_commit_whose_answer_is_lost_does_not_double(loaded, monkeypatch):
    lost, request = [], requests.Session.request

    def losing(*arguments, **options):
        answer = request(*arguments, **options)
        if "COMMIT" in str(options.get("data")) and not lost:
            lost.append(answer)
            raise requests.ConnectionError
        return answer

    monkeypatch.setattr(requests.Session, "request", losing)
    loaded.day(2, "id,v\n1,b\n")
    loaded.run()
    assert lost and loaded.history() == [("2024-01-01", "I", 1, "a"), ("2024-01-02", "U", 1, "b")]


def test_a_commit_that_arrives_twice_is_stopped_by_its_guard(loaded, monkeypatch):
    run = Jobs.run
    monkeypatch.setattr(Jobs, "run", lambda jobs, text: [run(jobs, text) for _ in range(1 + ("COMMIT" in text))][-1])
    loaded.day(2, "id,v\n1,b\n")
    assert "Another process changed" in loaded.run(code=1)
    assert len(loaded.history()) == 2


def test_a_commit_that_meets_another_is_tried_again(loaded, monkeypatch):
    """The emulator's transactions do not conflict by table, so the first attempt is made to fail in Google's words."""
    conflicts, start = ["SELECT ERROR('Transaction is aborted due to concurrent update against table')"], Jobs._start

    def conflicting(jobs, text):
        return start(
            jobs, text.replace("COMMIT", f"{conflicts.pop()}; COMMIT") if "COMMIT" in text and conflicts else text
        )

    monkeypatch.setattr(Jobs, "_start", conflicting)
    loaded.day(2, "id,v\n1,b\n")
    loaded.run()
    assert not conflicts and len(loaded.history()) == 2


def test_two_sources_load_at_once(loaded):
    (loaded.root / "configs/u.yaml").write_text((loaded.root / "configs/t.yaml").read_text())
    loaded.day(2, "id,v\n1,b\n")
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda name: _exit_code(loaded, name), "tu")) == [0, 0]
    assert loaded.stores.query("SELECT count(*) FROM metadata.loaded") == [(4,)]


def _exit_code(site, source):
    with site.spawn("run", source) as process:
        print(process.communicate()[0])
    return process.returncode


@pytest.mark.parametrize("steps_done", range(7))
def test_a_change_of_shape_that_stops_at_any_step_is_finished(loaded, monkeypatch, steps_done):
    run = Jobs.run

    def cut_short(jobs, text):
        transaction, commit, afterwards = text.partition("COMMIT TRANSACTION")
        if not commit:
            return run(jobs, text)
        if steps_done:
            run(jobs, transaction + commit + ";\n".join(afterwards.split(";\n")[:steps_done]))
        raise UnavailableError("Cut short.")

    loaded.config(columns={"id": "integer", "w": {"type": "text", "from": "v", "case": "upper"}})
    with monkeypatch.context() as patch:
        patch.setattr(Jobs, "run", cut_short)
        loaded.run(code=1)
    for table in "t", "t_current", "t_versions":
        assert [row[:2] for row in loaded.stores.query(f"SELECT * FROM history.{table}")] in ([(1, "a")], [(1, "A")])
    loaded.run()
    assert loaded.read("show", "t") == [{"id": 1, "w": "A"}]
    assert not loaded.stores.table("history", "t-next")


def test_a_rebuild_takes_as_many_load_jobs_for_any_number_of_deliveries(site, monkeypatch):
    site.config(load="append", key=None)
    for day in 1, 2, 3:
        site.day(day, f"id,v\n{day},a\n")
    site.run()
    loads, load = [], Jobs.load
    monkeypatch.setattr(Jobs, "load", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.setattr(adapter, "MAX_ROWS_AS_TEXT", 2)
    site.cli("rebuild", "t")
    assert len(loads) == 2  # the history's rows, and those of metadata.loaded
    site.cli("verify")


@pytest.mark.parametrize(("most", "unit"), [(10_000, "DAY"), (1, "MONTH")])
def test_a_mart_is_partitioned_and_checked_before_it_is_seen(loaded, monkeypatch, most, unit):
    monkeypatch.setattr(adapter, "MAX_PARTITIONS", most)
    (loaded.root / "configs/marts").mkdir()
    (loaded.root / "configs/marts/m.yaml").write_text("""
        start: 2024-01-01
        end: 2024-01-02
        sql: SELECT DATE '{{ ds }}' AS date, count(*) AS n FROM {{ as_of('t') }}
        checks: {written: "SELECT count(*) = 1 FROM marts.m WHERE date = '{{ ds }}'"}
    """)
    loaded.run()
    assert loaded.read("sql", "SELECT SUM(n) AS n FROM marts.m") == [{"n": 2}]
    assert loaded.stores.table("marts", "m").time_partitioning.type_ == unit


def test_sql_only_reads(tmp_path, bigquery):
    emulator_only()
    site = Site(tmp_path, bigquery.stores(tmp_path, prefix=""))
    site.day(1, "id,v\n1,a\n")
    site.run()
    for statement in "DELETE FROM history.t WHERE TRUE", "SELECT 1; DROP TABLE history.t":
        assert "read-only" in site.cli("sql", statement, code=2).output
    assert site.read("sql", "SELECT `v` FROM history.t") == [{"v": "a"}]


@pytest.mark.parametrize("policy", ["column", "row"])
def test_a_table_with_policies_is_not_replaced(loaded, policy):
    emulator_only()
    client, table = loaded.stores.client, loaded.stores.table("history", "t")
    if policy == "column":
        tags = {"policyTags": {"names": ["projects/p/locations/us/taxonomies/1/policyTags/2"]}}
        table.schema = [column.to_api_repr() | (tags if column.name == "v" else {}) for column in table.schema]
        client.update_table(table, ["schema"])
    else:
        reference = table.reference.to_api_repr() | {"policyId": "all"}
        created = {"rowAccessPolicyReference": reference, "filterPredicate": "TRUE", "grantees": ["allUsers"]}
        client._call_api(None, method="POST", path=f"{table.path}/rowAccessPolicies", data=created)
    loaded.config(columns={"id": "text", "v": "text"})
    assert "would drop its policy tags and row access policies" in loaded.run(code=1)
    assert loaded.stores.table("history", "t").schema[0].field_type in ("INTEGER", "INT64")


def test_deltas_are_looked_up_by_key_and_revised_rows_are_kept_apart(loaded, monkeypatch):
    sent, run, stores = [], Jobs.run, loaded.stores
    monkeypatch.setattr(Jobs, "run", lambda jobs, text: sent.append(text) or run(jobs, text))
    loaded.config(load="delta", columns={"id": "text", "v": "text"})
    loaded.run()
    loaded.day(2, "id,v\n1,b\no'\\x,c\n")
    loaded.run()
    assert [row[1:3] for row in loaded.history()] == [("I", "1"), ("U", "1"), ("I", "o'\\x")]
    assert stores.table("history", "t").clustering_fields == ["id", "delivery_sqn"]
    assert any("`id` IN ('1', " in text for text in sent)
    for dataset, tables in {"history": set(), "history_private": {"_t_revised", "_t_silent"}}.items():
        names = {table.table_id for table in stores.client.list_tables(stores.names.dataset(dataset))}
        assert {name for name in names if name.startswith("_")} == tables
    stores.jobs.cluster(stores.table("history", "t"), ["delivery_sqn"])  # as 0.1.0 made it
    loaded.cli("rebuild", "t")
    assert stores.table("history", "t").clustering_fields == ["id", "delivery_sqn"]


def test_many_descriptions_take_one_update_of_each_table(site, monkeypatch):
    # The emulator refuses the table function, which is made before the descriptions.
    monkeypatch.setattr(adapter.BigQueryWarehouse, "_create_as_of", lambda *given: None)
    updated, describe = [], Jobs.describe
    monkeypatch.setattr(Jobs, "describe", lambda *given: updated.append(given[1].table_id) or describe(*given))
    columns = {f"c{n}": {"type": "text", "optional": True, "description": f"It's {n}"} for n in range(8)}
    site.config(description="All", columns={"id": "integer", **columns})
    site.day(1, "id\n1\n")
    site.run()
    table = site.stores.table("history", "t")
    assert [table.description, *(field.description for field in table.schema[1:9])] == [
        "All",
        *(c["description"] for c in columns.values()),
    ]
    assert "t" in updated and len(updated) == len(set(updated))
