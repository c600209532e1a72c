"""A sensor whose ticks bring no result."""

from contextlib import suppress

import pytest

from tallybook.orchestration import failures
from tallybook.project import Project


@pytest.mark.parametrize("fault", ["crash", "overrun"])
def test_each_stall_is_one_alert(embedded, dagster, hook, monkeypatch, fault):
    embedded.settings(alerts={"webhook": "${HOOK}"})

    def tick(fault=None):
        monkeypatch.setattr(failures, "DEADLINE", 0 if fault == "overrun" else 60)
        with suppress(KeyError), failures.watching_for_stalls(dagster.instance, Project(embedded.root), "s"):
            if fault == "crash":
                raise KeyError

    for lost, alerts in (2, 0), (5, 1), (2, 1), (5, 2):
        for _ in range(lost):
            tick(fault)
        tick()
        assert len(hook.texts) == alerts
    assert "The sensor s is making no progress" in hook.texts[0]
