"""Alerts, the inbox and Dagster tell of the same troubles."""

import json
import re

from support.inboxes import skip_ahead
from support.site import ids
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention

HELD, FAILED, UNERASED = (f"t_2024-01-0{day}.csv" for day in (2, 3, 4))
# By the key under which the releases have recorded an alert as sent: its subject, its state and its title.
TROUBLES = {
    "t/2/deletes/0": ("t", "held", f"{HELD} is held"),
    "t/3/unreadable/0": ("t", "failed", f"{FAILED} is failed"),
    "t/4/columns/0": ("t", "held", f"{UNERASED} is held"),
    "t/unerased/3": ("t", "unerased", f"{FAILED} may hold erased rows"),
    "t/unerased/4": ("t", "unerased", f"{UNERASED} may hold erased rows"),
    "late/overdue/4": ("late", "overdue", "a delivery is overdue"),
    "late/gap/d_5.csv": ("late", "gap", "a delta is missing"),
    "marts.bad/2024-01-01/failed": ("marts.bad", "failed", "2024-01-01 has failed"),
    "marts.slow/2024-01-01/waiting": ("marts.slow", "overdue", "2024-01-01 is still waiting"),
}


def make_trouble(site):
    deltas = "files: inbox/d_*\nload: delta\nas_of: modified\nkey: id\ncolumns: {id: integer, v: text}\nexpect: daily\n"
    query, days = "SELECT DATE '{{ ds }}' AS date, 1 AS n", "start: 2024-01-01\nend: 2024-01-01\n"
    (site.root / "configs/marts").mkdir()
    for name, text in {
        "late.yaml": deltas,
        "off.yaml": deltas.replace("d_*", "d_1*") + "enabled: false",  # nothing is overdue here
        "marts/bad.sql": query,
        "marts/bad.yaml": days + "checks: {never: SELECT false}",
        "marts/slow.sql": query,
        "marts/slow.yaml": days + "ready: {never: SELECT false}",
    }.items():
        (site.root / "configs" / name).write_text(text)
    site.config(files="inbox/t_*")
    for number in 1, 2, 3, 5:
        site.put(f"d_{number}.csv", ids(number, number), f"2024-01-0{number}T00:00Z")
    site.day(1, ids(70701, 70800))
    site.cli("run", "t", "off")
    site.cli("erase", "t", "--key", "70707", "--confirm")
    site.day(2, ids(70701, 70703))
    site.day(3, 'id,v\n1,"a')
    site.day(4, "number,v\n70707,a\n")
    site.run(code=1)


def undecided_in(dagster):
    return set(re.findall(r"^`(.+?)`( .+?)\.", dagster.problem("history", "nothing_held"), re.MULTILINE))


def test_all_three_agree_on_a_project_with_many_troubles(embedded, dagster, hook, monkeypatch):
    make_trouble(embedded)
    skip_ahead(monkeypatch, 2 * 86_400)
    embedded.settings(alerts={"webhook": "${HOOK}"})
    embedded.cli("run", "t", "late", "off", "marts.bad", "marts.slow", code=1)
    sent = list(hook.texts)
    assert json.loads(embedded.stores.read_lake("tallybook-alerts/journal.json"))["sent"].keys() == TROUBLES.keys()
    assert [title for subject, _, title in TROUBLES.values() if f"\n{subject}: {title}\n" not in "".join(sent)] == []

    inbox = needs_attention(Project(embedded.root)).concerns
    assert {c.key: (c.subject, c.state) for c in inbox} == {key: found[:2] for key, found in TROUBLES.items()}

    dagster.job("tallybook_run", source="t")
    dagster.tick()
    assert set(map("".join, undecided_in(dagster))) == {title for name, _, title in TROUBLES.values() if name == "t"}
    assert hook.texts == sent

    embedded.cli("erase", "t", "--doubtful", "keep", "--confirm")
    dagster.job("tallybook_run", source="t")
    assert (UNERASED, " may hold erased rows") not in undecided_in(dagster)
    assert "unerased" not in [concern.state for concern in needs_attention(Project(embedded.root)).concerns]
