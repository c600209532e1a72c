"""A fault shows where it is, leaves loaded partitions green, and is gone once it has been mended."""

from contextlib import suppress
from unittest.mock import patch

import dagster as dg
import pytest

from support.dagster import STAGES, as_the_ui_shows
from support.site import ids
from tallybook.errors import UnavailableError
from tallybook.orchestration.serving import reloading
from tallybook.orchestration.serving.stops import STOPS, definitions_with_stops
from tallybook.project import Project


def shown(dagster):
    return [as_the_ui_shows(dagster.instance, dagster.defs, dg.AssetKey([stage, "t"])) for stage in STAGES]


def outage(*_):
    raise UnavailableError("The warehouse refused the login.", permanent=True)


GREEN = [(1, 0, {})] * 3
STOPPED = [(1, 0, {"source_running": "FAILED"}), *GREEN[1:]]


@pytest.mark.slow
def test_a_fault_is_named_and_turns_no_loaded_partition_red(embedded, dagster, monkeypatch):
    embedded.day(1, ids(1, 2))
    dagster.settle()
    config, settings = embedded.root / "configs/t.yaml", embedded.root / "tallybook.yaml"
    good = {config: config.read_text(), settings: settings.read_text() if settings.exists() else ""}
    for cause, says in (
        (lambda: embedded.config(columns={"id": "integer", "vv": "text"}), "vv"),
        (lambda: settings.write_text("wait: 5\nwarehose: x\n"), "tallybook.yaml, line 2"),
        (lambda: monkeypatch.setattr("tallybook.project.open_warehouse", outage), "refused the login"),
    ):
        cause()
        assert not dagster.backfill().success
        assert says in dagster.problem("raw", "source_running")
        expected = STOPPED if "yaml" not in says else [*STOPPED[:2], (1, 0, {"nothing_held": "EXECUTION_FAILED"})]
        assert shown(dagster) == expected
        monkeypatch.undo()
        for path, text in good.items():
            path.write_text(text)
        dagster.cursor = None  # as if the wait before the next try had passed
        assert [result.success for result in dagster.settle()] == [True]
        assert shown(dagster) == GREEN


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["outage", pytest.param("refused change", marks=pytest.mark.extended)])
def test_a_stopped_source_is_not_tried_again_between_two_listings(embedded, dagster, monkeypatch, cause):
    def tick_without_listing():
        with patch("tallybook.orchestration.memory.Memory.should_list", return_value=False):
            return dagster.tick()

    embedded.day(1, ids(1, 2))
    if cause == "outage":
        monkeypatch.setattr("tallybook.project.open_warehouse", outage)
    else:
        dagster.settle()
        embedded.day(2, ids(1, 3))
        embedded.config(columns={"id": "integer", "vv": "text"})
    assert not any(result.success for result in dagster.settle())
    assert tick_without_listing() == dagster.tick() == []
    embedded.config(limits={"deletes": 100})
    assert len(tick_without_listing()) == 1, "an edited config ends the wait"


def test_a_typo_in_the_settings_stops_each_source_until_it_is_mended(embedded, dagster):
    settings = embedded.root / "tallybook.yaml"
    settings.write_text("wait: 5\nwarehose: x\n")
    with pytest.raises(dg.Failure, match="warehose"):
        dagster.tick()
    assert "tallybook.yaml, line 2" in dagster.problem("raw", "source_running")
    settings.unlink()
    embedded.day(1, ids(1, 2))
    dagster.settle()
    assert shown(dagster) == GREEN


def test_the_served_definitions_follow_a_typo_in_the_settings_and_its_mending(embedded, dagster, monkeypatch):
    def graphql(_, query):
        """Answer as the webserver does, which loads the definitions anew for each reload."""
        if query.startswith("mutation"):
            dagster.defs = definitions_with_stops(embedded.root)
        specs = dagster.defs.resolve_all_asset_specs()
        nodes = [
            {"assetKey": {"path": s.key.path}, "groupName": s.group_name, "description": s.description} for s in specs
        ]
        return {"assetNodes": nodes}

    def red_rows():
        with suppress(dg.Failure):
            dagster.tick()
        reloader.keep_current()
        checks = [key for key in dagster.defs.resolve_asset_graph().asset_check_keys if key.name == "not_stopped"]
        found = map(dagster.instance.get_latest_asset_check_evaluation_record, checks)
        return {record.key.asset_key.to_user_string(): record.evaluation.description for record in found}

    monkeypatch.setenv(STOPS, "")
    monkeypatch.setattr(reloading, "INTERVAL", 0)
    monkeypatch.setattr(reloading, "CALM", 0)
    monkeypatch.setattr(reloading.Reloader, "_graphql", graphql)
    reloader = reloading.Reloader(Project(embedded.root), dagster.instance, "127.0.0.1", 0)
    assert red_rows() == {}
    (embedded.root / "tallybook.yaml").write_text("wait: 5\nwarehose: x\n")
    rows = red_rows()
    assert rows.keys() == {"tallybook_yaml", "stopped/t"}
    assert all("tallybook.yaml, line 2" in why for why in rows.values())
    assert dagster.defs.resolve_asset_graph().get(dg.AssetKey(["history", "t"])).description.startswith("STOPPED")
    dg.Definitions.validate_loadable(dagster.defs)
    (embedded.root / "tallybook.yaml").write_text("outputs: {lake: {delt: tables}}")
    assert red_rows().keys() == {"outputs/lake/entries"}
    (embedded.root / "tallybook.yaml").unlink()
    assert red_rows() == {}
