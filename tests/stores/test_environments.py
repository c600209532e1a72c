"""Environments: other stores for the same configs, which may follow a base."""

import shutil

import pytest

import tallybook
from support.site import ids
from tallybook.project import Project

DEV = {"dev": {"based_on": "default"}}


@pytest.fixture
def prod(embedded):
    embedded.settings(environments=DEV)
    embedded.config(files="${INBOX:-inbox}/*.csv")
    embedded.day(1, ids(1, 2) + "3,secret\n")
    embedded.run()
    (embedded.root / "trials").mkdir()
    return embedded


@pytest.fixture
def dev(prod, monkeypatch):
    """Run a command in the environment, which has an inbox of its own, and check that the base is unchanged."""

    def command(*arguments, code=0):
        before = files(prod.root / "data/lake")
        with monkeypatch.context() as patch:
            patch.setenv("INBOX", "trials")
            result = prod.cli(*arguments, "--env", "dev", code=code)
        assert files(prod.root / "data/lake") == before
        return result.output

    return command


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def live(site):
    return tallybook.open(site.root, env="dev").sql("SELECT id FROM history.t_current ORDER BY id")["id"].tolist()


def test_the_base_keeps_arriving_beside_own_files_and_decisions(prod, dev):
    dev("run")
    assert live(prod) == [1, 2, 3]
    assert not list((prod.root / "data/environments").rglob("*.csv"))
    (prod.root / "trials/t_2024-01-02.csv").write_text(ids(1, 4))
    dev("run")
    assert (live(prod), len(prod.show())) == ([1, 2, 3, 4], 3)
    name = prod.day(3, "id,v\n")
    prod.run(code=1)
    dev("run", code=1)
    prod.cli("accept", "t", name)
    dev("run")
    assert live(prod) == []
    dev("retract", "t", name)
    dev("run")
    assert (live(prod), prod.show()) == ([1, 2, 3, 4], [])
    dev("verify")


def test_erasures_and_purges_reach_the_environment(prod, dev):
    name = prod.day(3, ids(1, 5))
    prod.run()
    (prod.root / "trials/t_2024-01-02.csv").write_text(ids(1, 2) + "3,secret\n4,v4\n")
    dev("run")
    prod.cli("erase", "t", "--key", "3", "--confirm")
    prod.cli("purge", "t", name, "--confirm")
    dev("run")
    assert live(prod) == [1, 2, 4]
    stored = files(prod.root / "data/environments")
    assert not [path for path, data in stored.items() if b"3,secret" in data]
    assert "secret" not in dev("history", "t")
    dev("verify")


def test_destroying_in_the_environment_leaves_the_base(prod, dev):
    dev("run")
    dev("erase", "t", "--key", "3", "--confirm")
    dev("run")
    assert live(prod) == [1, 2]
    dev("rename", "t", "u")
    dev("rebuild", "u")
    dev("purge", "u", "t_2024-01-01.csv", "--confirm")
    dev("remove", "u", "--confirm")


def test_an_old_copy_does_not_undo_a_correction_in_the_base(prod, dev):
    shutil.copy(prod.root / "inbox/t_2024-01-01.csv", prod.root / "trials")
    prod.day(1, ids(1, 4))
    prod.run()
    dev("run")
    assert live(prod) == [1, 2, 3, 4]


def test_a_base_on_any_store_is_read_under_other_configs(site):
    site.settings(environments=DEV)
    site.day(1, ids(1, 2))
    site.run()
    (site.root / "inbox/t_2024-01-01.csv").unlink()
    site.config(columns={"id": "text"})
    site.cli("--env", "dev", "run")
    assert live(site) == ["1", "2"]


@pytest.mark.parametrize(
    ("environments", "message"),
    [
        ({"devel": None}, "no environment 'dev'"),
        ({"dev": {"based_on": "prod"}}, "'prod' is not an environment"),
        ({"prod": None, "dev": {"based_on": "prod"}}, "cannot read its base, prod"),
        ({"dev": {"based_on": "default", "warehouse": "./data/warehouse.duckdb"}}, "write to the warehouse of default"),
    ],
)
def test_a_mistake_changes_nothing(embedded, environments, message):
    embedded.settings(environments=environments)
    result = embedded.cli("run", "--env", "dev", code=None)
    assert result.exit_code and message in result.output
    assert not (embedded.root / "data").exists()


def test_a_source_that_is_removed_in_the_base_loses_its_rows(prod, dev):
    dev("run")
    prod.cli("remove", "t", "--confirm")
    prod.config()
    assert "no longer has 1 file" in dev("run")
    assert live(prod) == []


def test_an_environment_has_no_alerts_or_stores_of_the_top_level(embedded):
    embedded.settings(environments=DEV, alerts={"webhook": "${HOOK}"}, ledger="shared.sqlite", wait=3)
    settings = Project(embedded.root, "dev").settings
    assert (settings.alerts.are_on, settings.wait) == (False, 3)
    assert settings.location("ledger") == "data/environments/dev/ledger.sqlite"


@pytest.mark.parametrize("pattern", ["missing/*.csv", "${NOT_SET}/*.csv"])
def test_an_environment_needs_no_access_to_the_origin(prod, dev, pattern):
    prod.config(files=pattern)
    dev("run")
    assert live(prod) == [1, 2, 3]
