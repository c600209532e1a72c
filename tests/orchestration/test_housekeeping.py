"""Dagster compresses old raw files, without that looking like a change to a delivery."""

import dagster as dg

from support.site import ids
from tallybook.orchestration import housekeeping
from tallybook.orchestration.failures import sources_of


def test_old_files_are_compressed_once_the_source_is_idle(embedded, dagster, monkeypatch):
    def requests():
        context = dg.build_sensor_context(dagster.instance, definitions=dagster.defs)
        return dagster.defs.resolve_sensor_def("tallybook_compaction").evaluate_tick(context).run_requests

    assert requests() == []
    for day in 1, 2:
        embedded.day(day, ids(1, 600 + day))
    dagster.settle()
    assert dagster.job("tallybook_run", source="t").success
    with monkeypatch.context() as patch:
        patch.setattr(housekeeping, "busy_sources", lambda _: {"t"})
        assert requests() == []
    [request] = requests()
    assert int(request.tags["dagster/priority"]) < 0
    result = dagster.job("tallybook_compact", **request.run_config)
    assert result.success and sources_of(result.dagster_run) == set()
    assert [key[-6:] for key in embedded.stores.lake_keys() if "/raw/" in key] == ["sv.bz2", "02.csv"]
    assert (requests(), dagster.settle()) == ([], [])
    assert dagster.backfill().success
