"""Each check passes on a sound delivery, and fails when what it guards is broken."""

import pytest

from support.anomalies import ANOMALIES, hold_for
from support.dagster import failed_checks
from support.site import ids
from tallybook.load.asset_checks import CHECKS, Inspector, checks_of
from tallybook.load.run import open_source
from tallybook.project import Project

BAD_ROWS = "".join(f"x{n},v\n" for n in range(11))


def opened(site):
    project = Project(site.root)
    return open_source(project, project.source("t"))


def objections(site):
    """Of the newest delivery."""
    with opened(site) as run:
        inspector, entries = Inspector(Project(site.root), run.log.source, run), run.entries
        entry = entries[max(entries)]
        delivery = run.log.timeline.by_sqn[entry.delivery_sqn]
        verdicts = {check.name: check.judge(inspector, delivery, entry.status) for check in checks_of(run.log.source)}
    return {name: verdict.outcome for name, verdict in verdicts.items() if verdict and verdict.outcome != "pass"}


def lake_file(site, ending):
    [key] = [key for key in site.stores.lake_keys() if key.endswith(ending)]
    return site.root / "data/lake" / key


def restage(query):
    """As a fault in staging would: the wrong rows, under the right checksum."""

    def damage(site):
        with opened(site) as run:
            delivery, fingerprint = run.log.timeline.by_sqn[1], run.log.source.fingerprint
            file, _ = run.stores.engine.write(f"WITH rows AS (FROM {run.stager.scan(delivery)}) {query}")
            delivery.manifest.staged[fingerprint].checksums = run.log.lake.staged.put(fingerprint, {1: {"rows": file}})[
                1
            ]
            run.log.save(delivery.manifest)

    return damage


def alter(statement):
    return lambda site: site.stores.alter_warehouse(statement)


DAMAGE = [
    ("raw_file_intact", lambda site: lake_file(site, ".csv").write_text(ids(1, 3).upper())),
    ("rows_staged", restage("FROM rows WHERE id > 1")),
    ("keys_unique", restage("SELECT * REPLACE (1 AS id) FROM rows")),
    ("rows_loaded", alter("DELETE FROM history.t WHERE id = 1")),
    ("deliveries_known", alter("INSERT INTO history.t VALUES (9, 'v', 'I', now(), 99)")),
]
HOLDS = [
    ({"rejects_within_limit"}, ids(1, 20) + BAD_ROWS),
    ({"deletes_within_limit"}, ids(1, 2)),
    ({"no_schema_drift", "rows_staged"}, "id,w\n1,a\n"),
    ({"rows_staged"}, 'id,v\n1,"open\n'),
]


@pytest.mark.parametrize("rule", ANOMALIES)
def test_an_anomaly_fails_its_check_until_it_is_accepted(embedded, rule):
    name = hold_for(embedded, rule)
    assert objections(embedded) == {"not_held": "fail", f"not_{rule}": "fail"}
    embedded.cli("accept", "t", name)
    assert objections(embedded) == {}


def test_a_gap_fails_its_check_if_it_is_a_hold(embedded, dagster):
    embedded.config(load="delta", gaps="hold")
    dagster.reload()
    for day in 1, 2, 3, 5:
        embedded.day(day, ids(day, day))
    assert {name for result in dagster.settle() for _, name in failed_checks(result)} == {"no_gap", "not_held"}


def test_every_check_is_made_to_fail_here():
    covered = {"not_held", "no_gap", *(name for name, _ in DAMAGE), *(name for names, _ in HOLDS for name in names)}
    covered |= {f"not_{rule}" for rule in ANOMALIES}
    only_warn = {"no_change", "unusual_size"}  # see history/test_warnings.py
    assert covered | only_warn == {check.name for check in CHECKS}


@pytest.mark.parametrize(("check", "damage"), DAMAGE)
def test_damage_fails_its_check_alone(embedded, check, damage):
    embedded.day(1, ids(1, 3))
    embedded.run()
    assert objections(embedded) == {}
    damage(embedded)
    assert objections(embedded) == {check: "fail"}


@pytest.mark.parametrize(("checks", "content"), HOLDS)
def test_a_hold_fails_its_checks_until_it_is_retracted(site, checks, content):
    site.day(1, ids(1, 20))
    name = site.day(2, content)
    site.run(code=1)
    assert objections(site) == dict.fromkeys({"not_held", *checks}, "fail")
    site.cli("retract", "t", name)
    assert objections(site) == {}


@pytest.mark.parametrize("content", [ids(1, 20) + BAD_ROWS, ids(1, 2)])
def test_an_accepted_delivery_passes(site, content):
    site.day(1, ids(1, 20))
    name = site.day(2, content)
    site.run(code=1)
    site.cli("accept", "t", name)
    assert objections(site) == {}


def test_an_unknown_column_and_a_limit_lowered_since_are_warnings(site):
    site.config(limits={"deletes": 100})
    site.day(1, ids(1, 20))
    site.day(2, "id,v,extra\n1,v1,x\n")
    site.run()
    site.config(limits=None)
    assert objections(site) == {"no_schema_drift": "warn", "deletes_within_limit": "warn"}


def test_an_unchanged_cell_without_an_earlier_value_is_a_warning(embedded):
    embedded.config(load="delta", change_column="__op")
    embedded.day(1, "id,v,__op\n1,__debezium_unavailable_value,u\n")
    embedded.run()
    assert objections(embedded) == {"rows_loaded": "warn"}
