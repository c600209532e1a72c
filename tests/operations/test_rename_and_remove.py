"""A source is renamed or removed as a whole, and one whose config has gone is named."""

import pytest

import tallybook
from support.site import ids
from tallybook.adapters.lake.moves import Move
from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.base import Ledger
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.errors import UsageError
from tallybook.project import Project
from tallybook.service.attention import outbox

MART = "start: 2024-01-01\nend: 2024-01-01\nsql: SELECT DATE '{{ ds }}' AS date, v FROM {{ as_of('t') }}\n"
RULE = "files: other/*\nkey: [id]\ncolumns: {id: integer}\nrules: {known: {column: id, references: t}}\n"


def load(site):
    """Load a history with a late file and a retraction, and leave its files only in the lake."""
    site.day(1, ids(1, 2))
    site.day(3, ids(1, 4))
    site.run()
    site.day(2, ids(1, 3))
    site.run()
    site.cli("retract", "t", "t_2024-01-03.csv")
    for file in (site.root / "inbox").iterdir():
        file.unlink()


def state(site, name):
    known = site.read("sql", f'SELECT * FROM history."{name}_known" ORDER BY known_from, id, delivery_sqn')
    return known, site.read("show", name), [row | {"source": None} for row in site.read("status", name)]


def write(site, path, text):
    (site.root / path).parent.mkdir(exist_ok=True)
    (site.root / path).write_text(text)


@pytest.mark.parametrize(("new", "by_hand"), [("u", False), ("T", True)])
def test_a_renamed_source_keeps_everything(site, new, by_hand):
    load(site)
    before = state(site, "t")
    if by_hand:
        (site.root / "configs/t.yaml").rename(site.root / f"configs/{new}.yaml")
        assert "tallybook rename t T" in site.run(code=2)
    site.cli("rename", "t", new)
    assert state(site, new) == before
    assert not [key for key in site.stores.lake_keys() if key.startswith("t/")]
    assert "nothing to rename" in site.cli("rename", "t", new).output
    site.day(4, ids(1, 5))
    site.run()
    site.cli("verify")
    assert [row["delivery_sqn"] for row in site.read("status")] == [1, 3, 2, 4]


def test_users_views_and_grants(site):
    load(site)
    site.stores.alter_warehouse("CREATE VIEW history.mine AS SELECT id FROM history.t_current")
    if not hasattr(site.stores, "query"):
        assert "the view history.mine" in site.cli("rename", "t", "u").output
        return
    site.stores.query("GRANT SELECT ON history.t_current TO PUBLIC")
    site.cli("rename", "t", "u")
    assert site.stores.query("SELECT count(*) FROM history.mine") == [(3,)]
    assert site.stores.query("SELECT has_table_privilege('public', 'history.u_current', 'SELECT')") == [(True,)]
    assert "mine" in site.cli("remove", "u", "--confirm", code=2).output


def test_marts_and_rules_stop_a_removal_and_are_named_by_a_rename(embedded):
    write(embedded, "configs/marts/m.yaml", MART)
    write(embedded, "configs/child.yaml", RULE)
    write(embedded, "source_defs/t.py", "def wrangle(file):\n    yield from ()\n")
    for command, code in ("remove t --confirm", 2), ("rename t u", 0):
        said = embedded.cli(*command.split(), code=code).output
        assert "the mart m" in said
        assert "the rule known in configs/child.yaml" in said
    assert [path.name for path in (embedded.root / "source_defs").iterdir()] == ["u.py"]


def test_a_name_that_is_taken_or_unusable_is_refused(embedded):
    write(embedded, "configs/other.yaml", (embedded.root / "configs/t.yaml").read_text())
    load(embedded)
    (embedded.root / "configs/other.yaml").unlink()
    keys = embedded.stores.lake_keys()
    for name in "OTHER", "other_current", "t_known", "../x", "":
        with pytest.raises(UsageError):
            tallybook.open(embedded.root).rename("t", name)
    assert embedded.stores.lake_keys() == keys


def interrupt(site, monkeypatch, owner, step, *command):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, stop)
        site.cli(*command, code=1)


def test_an_interrupted_rename_is_not_loaded_and_can_be_finished(site, monkeypatch):
    load(site)
    before, store = state(site, "t"), type(Project(site.root).store())
    steps = (Warehouse, "rename_source"), (store, "move"), (store, "remove"), (Ledger, "rename"), (Move, "end")
    for owner, step in steps:
        interrupt(site, monkeypatch, owner, step, "rename", "t", "u")
        assert "`tallybook rename t u` has not finished" in site.run(code=1)
    site.cli("rename", "t", "u")
    assert state(site, "u") == before
    site.cli("verify")


def test_a_run_that_waited_for_a_rename_does_not_start_the_old_source_again(embedded):
    from tallybook.service.source_actions import run

    load(embedded)
    project = Project(embedded.root)
    source = project.source("t")
    embedded.cli("rename", "t", "u")
    assert "renamed or removed" in str(run(project, source).errors[0])


def test_a_sent_alert_is_not_repeated_under_the_new_name():
    journal = outbox.Journal(sent={"t/2/deletes/0": ["email"], "tt/1/deletes/0": ["email"]})
    journal.move("t", "u")
    assert journal.sent.keys() == {"u/2/deletes/0", "tt/1/deletes/0"}


def test_remove_takes_everything_away_once_confirmed(site, monkeypatch):
    load(site)
    keys = site.stores.lake_keys()
    assert "Nothing was changed" in site.cli("remove", "t").output
    assert site.stores.lake_keys() == keys
    interrupt(site, monkeypatch, Ledger, "remove", "remove", "t", "--confirm")
    assert "has not finished" in site.run(code=1)
    site.cli("remove", "t", "--confirm")
    assert not [key for key in site.stores.lake_keys() if key.startswith("t/")]
    with Project(site.root).ledger() as ledger:
        for table in tables.delivery, tables.delivery_status, tables.source, tables.attribute:
            assert not ledger.read(table)
    for table in "loaded", "loaded_span", "meaning":
        assert site.read("sql", f"SELECT * FROM metadata.{table}") == []
    site.cli("sql", "SELECT * FROM history.t", code=2)
    (site.root / "configs/t.yaml.removed").rename(site.root / "configs/t.yaml")
    site.day(1, ids(7, 7))
    site.run()
    assert site.history() == [("2024-01-01", "I", 7, "v7")]


def test_a_source_whose_config_has_gone_is_named(embedded):
    load(embedded)
    (embedded.root / "configs/t.yaml").unlink()
    for command, code in ("check", 0), ("status", 0), ("status t", 0), ("doctor", 1):
        assert "t: It has deliveries but no config" in embedded.cli(*command.split(), code=code).output
    embedded.cli("remove", "t", "--confirm")
    embedded.cli("doctor")


def test_remove_clears_the_free_pages_of_the_warehouse_file(embedded):
    embedded.day(1, "id,v\n1,Quillfeather\n")
    embedded.run()
    file = embedded.root / "data/warehouse.duckdb"
    assert b"Quillfeather" in file.read_bytes()
    embedded.cli("remove", "t", "--confirm")
    assert b"Quillfeather" not in file.read_bytes()


def test_an_erased_key_stays_out_after_a_rename_and_a_purge(embedded):
    first = embedded.day(1, ids(1, 2))
    embedded.run()
    embedded.cli("erase", "t", "--key", "2", "--confirm")
    embedded.cli("rename", "t", "u")
    embedded.cli("purge", "u", first, "--confirm")
    embedded.day(2, ids(1, 3))
    embedded.run()
    assert [row["id"] for row in embedded.read("show", "u")] == [1, 3]
    embedded.cli("verify")
