"""What erasing, purging, renaming, removing, claiming and environments do to outputs."""

import shutil

import pytest
from deltalake import DeltaTable

from support.marts import mart
from support.site import Site
from support.stores import Embedded
from tallybook.adapters.ledger.sqlite import SQLiteLedger
from tallybook.testing.outputs import contents_of, files_in

pytestmark = pytest.mark.slow
MART = "every: change\nsql: SELECT id, v FROM history.{}_current\n"


@pytest.fixture
def tables(tmp_path_factory):
    """An output's folder, outside the project's."""
    return tmp_path_factory.mktemp("tables")


@pytest.fixture
def site(embedded, tables):
    embedded.settings(outputs={"out": {"delta": str(tables)}})
    embedded.day(1, "id,v\n1,Zebedee\n2,b\n")
    embedded.day(2, "id,v\n1,Zebedee\n2,c\n")
    return embedded


def add_mart(site, source="t"):
    (site.root / "configs/marts").mkdir(exist_ok=True)
    (site.root / "configs/marts/m.yaml").write_text(MART.format(source))


def values(table):
    return sorted(DeltaTable(table).to_pyarrow_table(engine="datafusion")["v"].to_pylist())


def holds(folder, value="Zebedee"):
    return any(value.encode() in contents_of(file) for file in files_in(folder))


def erase(site, code=0):
    return site.cli("erase", "t", "--key", 1, "--confirm", code=code).output


def test_an_erasure_reaches_a_table_that_is_left_out_and_a_mart_that_reads_the_source_no_more(site, tables):
    add_mart(site)
    site.run()
    (site.root / "configs/u.yaml").write_text("{files: other/*.csv, key: id, columns: {id: integer, v: text}}")
    (site.root / "other").mkdir()
    (site.root / "other/u_2024-01-01.csv").write_text("id,v\n9,z\n")
    add_mart(site, "u")
    site.settings(outputs={"out": {"delta": str(tables), "only": "marts.m"}})
    site.run()
    assert values(tables / "marts_m") == ["z"] and holds(tables / "marts_m")
    erase(site)
    assert not holds(tables)
    assert (values(tables / "t_versions"), values(tables / "marts_m")) == (["b", "c"], ["z"])


def test_a_purge_reaches_the_history_and_its_mart(site, tables):
    add_mart(site)
    name = site.day(3, "id,v\n1,Zebedee\n2,Quentin\n")
    site.run()
    site.cli("purge", "t", name, "--confirm")
    assert not holds(tables, "Quentin")
    assert values(tables / "marts_m") == ["Zebedee", "c"]


def test_an_erasure_is_unfinished_while_an_output_is_out_of_reach(site, tables, monkeypatch):
    site.settings(outputs={"out": {"delta": "${TABLES}"}})
    monkeypatch.setenv("TABLES", str(tables))
    site.run()
    monkeypatch.delenv("TABLES")
    said = erase(site, code=1)
    assert "The output out may still hold destroyed rows" in said and "any other place that ${TABLES} has" in said
    assert site.show() == [(2, "c")]
    monkeypatch.setenv("TABLES", str(tables))
    site.settings(outputs={"out": {"delta": "${TABLES}", "only": "t"}})
    site.run()
    assert not holds(tables)


def test_erasing_again_cleans_a_table_that_was_put_back(site, tables, tmp_path):
    site.run()
    shutil.copytree(tables, backup := tmp_path / "backup")
    erase(site)
    shutil.rmtree(tables)
    shutil.copytree(backup, tables)
    erase(site)
    assert not holds(tables)


def test_a_mart_without_a_config_is_named_with_advice_that_can_be_followed(site, tables):
    add_mart(site)
    site.run()
    (site.root / "configs/marts/m.yaml").unlink()
    site.stores.alter_warehouse("DROP TABLE marts.m")
    assert "To remove them, drop marts_m from the output" in erase(site, code=1)
    assert "marts_m in the output out may keep rows" in site.cli("remove", "t", "--confirm", code=1).output
    shutil.rmtree(tables / "marts_m")
    assert "marts_m" not in site.cli("remove", "t", "--confirm").output


def test_an_erasure_is_finished_once_a_table_that_the_warehouse_lacks_is_dropped(site, tables):
    add_mart(site)
    site.run()
    site.stores.alter_warehouse("DROP TABLE marts.m")
    mart(site, "m", "SELECT id, v FROM history.t_current", every="change", ready={"never": "SELECT false"})
    assert "run `tallybook run marts.m`, or drop marts_m" in erase(site, code=1)
    shutil.rmtree(tables / "marts_m/_delta_log")
    site.run()
    assert not holds(tables) and "agrees" in site.cli("verify", "outputs.out").output


def test_a_refused_column_holds_up_an_erasure_only_if_its_table_has_been_written(site, tables):
    add_mart(site)
    site.run()
    for name in "m", "never":
        mart(site, name, "SELECT v, INTERVAL 1 DAY AS span FROM history.t_current", every="change")
    site.run(code=1)
    said = erase(site, code=1)
    assert "drop marts_m with its files too" in said and "marts_never" not in said


def test_an_erasure_names_a_former_output_and_leaves_it(site, tables):
    site.run()
    site.settings()
    assert f"t_versions at {tables}, which is no longer an output" in erase(site)
    assert holds(tables)


def test_a_restored_warehouse_does_not_put_erased_rows_back(site, tables):
    site.run()
    restore = site.stores.back_up("warehouse")
    erase(site)
    restore()
    site.config(enabled=False)
    assert "t_versions waits" in site.run(code=1)
    assert not holds(tables)
    site.cli("run", "t")
    assert values(tables / "t_versions") == ["b", "c"] and not holds(tables)


def test_a_run_waits_for_an_erasure_that_has_begun_since_its_load(site, tables, monkeypatch):
    site.run()
    site.stores.write_lake("t/destroyed", b"begun")
    lock = SQLiteLedger.lock

    def after_the_erasure(ledger, name):
        """The erasure ends just as the run asks for the source's lock."""
        if name == "t":
            monkeypatch.undo()
            assert site.spawn("erase", "t", "--key", "1", "--confirm").wait() == 0
        return lock(ledger, name)

    monkeypatch.setattr(SQLiteLedger, "lock", after_the_erasure)
    site.cli("run", "outputs.out")
    assert values(tables / "t_versions") == ["b", "c"] and not holds(tables)


def test_an_environment_has_only_its_own_outputs_and_an_erasure_cleans_them(site, tables):
    own = {"based_on": "default", "outputs": {"out": {"delta": "dev-tables"}}}
    site.settings(outputs={"out": {"delta": str(tables)}}, environments={"dev": own, "bare": {"based_on": "default"}})
    site.run()
    before = files_in(tables)
    site.cli("run", "--env", "dev")
    assert "outputs" not in site.cli("run", "--env", "bare").output
    assert files_in(tables) == before and holds(site.root / "dev-tables")
    erase(site)
    assert not holds(site.root / "dev-tables")


def test_rename_and_remove_follow_through(site, tables):
    site.run()
    said = site.cli("rename", "t", "u").output
    assert "t_versions was dropped" in said and "u_versions was written whole" in said
    assert not files_in(tables / "t_versions") and values(tables / "u_versions") == ["Zebedee", "b", "c"]
    assert "It would drop u_versions in the output out" in site.cli("remove", "u").output
    assert holds(tables)
    site.cli("remove", "u", "--confirm")
    assert not files_in(tables)


def test_a_later_run_finishes_a_rename_that_could_not_reach_the_output(site, tables, monkeypatch):
    site.settings(outputs={"out": {"delta": "${TABLES}", "only": "t"}})
    monkeypatch.setenv("TABLES", str(tables))
    site.run()
    monkeypatch.delenv("TABLES")
    said = site.cli("rename", "t", "u").output
    assert "has not followed" in said and "needs an edit: `only` of the output out" in said
    monkeypatch.setenv("TABLES", str(tables))
    site.settings(outputs={"out": {"delta": "${TABLES}", "only": "u"}})
    site.run()
    assert not files_in(tables / "t_versions") and values(tables / "u_versions") == ["Zebedee", "b", "c"]


def test_another_project_writes_a_table_only_after_its_claim(site, tables, tmp_path_factory):
    add_mart(site)
    site.run()
    other = Site(root := tmp_path_factory.mktemp("other"), Embedded(root))
    other.settings(outputs={"out": {"delta": str(tables)}})
    other.day(1, "id,v\n7,x\n")
    add_mart(other)
    before = files_in(tables)
    assert "tallybook claim t" in other.run(code=1)
    assert other.show() == [(7, "x")] and files_in(tables) == before
    other.cli("claim", "t")
    other.run()
    assert values(tables / "t_versions") == values(tables / "marts_m") == ["x"]
    assert "Another project" in site.run(code=1)
    site.cli("erase", "t", "--key", 1, "--confirm", code=1)
    assert values(tables / "t_versions") == ["x"]


def test_a_project_that_only_reads_a_source_leaves_its_lost_table_and_its_record_to_the_writer(
    site, tables, tmp_path_factory
):
    site.run()
    other = Site(root := tmp_path_factory.mktemp("other"), Embedded(root))
    other.settings(lake=str(site.root / "data/lake"), outputs={"out": {"delta": str(tables)}})
    (root / "configs/own.yaml").write_text("{files: nowhere/*.csv, load: append, columns: {id: integer}}")
    shutil.rmtree(tables / "t_versions")
    assert "outputs" not in other.cli("retract", "t", "t_2024-01-02.csv", code=2).output
    assert "The project that writes the lake has the output of t_versions" in other.cli("run", "t", code=1).output
    assert not files_in(tables)
    assert [table["status"] for table in site.read("status", "--outputs")] == ["up to date"]


def test_a_project_that_has_lost_its_lake_leaves_the_only_copy_of_its_history(site, tables):
    site.run()
    shutil.rmtree(site.root / "data")
    (site.root / "inbox/t_2024-01-01.csv").unlink()
    assert "has a history of t that is not in this lake" in site.run(code=1)
    assert values(tables / "t_versions") == ["Zebedee", "b", "c"]


def test_a_copy_of_a_project_writes_the_tables_in_its_own_folder_and_no_others(site, tables, tmp_path_factory):
    site.settings(outputs={"out": {"delta": str(tables)}, "own": {"delta": "tables"}})
    site.run()
    before = files_in(tables), files_in(site.root / "tables")
    copy = Site(root := tmp_path_factory.mktemp("copy"), Embedded(root))
    shutil.copytree(site.root, root, dirs_exist_ok=True)
    copy.day(3, "id,v\n1,Zebedee\n2,d\n")
    assert "outputs.out: Another project" in copy.run(code=1)
    assert values(root / "tables/t_versions") == ["Zebedee", "b", "c", "d"]
    assert (files_in(tables), files_in(site.root / "tables")) == before
