"""`verify` tells how each table of an output stands, writes nothing, and gives advice that works."""

import re
import shlex

import pyarrow as pa
import pytest

import tallybook
from support.marts import mart
from support.site import ids
from tallybook.plugins import Found, Keys, OutputError, Tail
from tallybook.testing.outputs import files_in

pytestmark = pytest.mark.slow
TABLE = "t_versions"


@pytest.fixture
def site(embedded, memory):
    embedded.settings(outputs={"copy": {"memory": "there"}}, wait=0, retries=0)
    embedded.day(1, "id,v\n1,Zebedee\n2,b\n")
    embedded.run()
    return embedded


def verdicts(site, *names):
    return {found.table: found.verdict for found in tallybook.open(site.root).verify(*names).outputs}


def follow_advice(site, memory, says):
    """Verify, and run the commands that it advises. Then all has to agree."""
    before = files_in(site.root / "data/lake"), dict(memory.tables), dict(memory.found)
    output = site.cli("verify", code=1).output
    assert says in " ".join(output.split()) and "Zebedee" not in output
    assert (files_in(site.root / "data/lake"), memory.tables, memory.found) == before
    for advice in re.findall("`tallybook ([^`]+)`", output):
        site.cli(*shlex.split(advice))
    assert set(verdicts(site).values()) == {"agrees"}


def unseen(site, memory, *arguments):
    """Run a command whose changes do not reach the output."""
    kept = dict(memory.tables), dict(memory.found)
    site.cli(*arguments)
    memory.tables, memory.found = kept


def test_a_table_that_differs_is_lost_or_keeps_erased_rows_is_mended(site, memory):
    memory.tables[TABLE] = pa.concat_tables([memory.tables[TABLE]] * 2)
    follow_advice(site, memory, "t_versions differs from the warehouse: it has 2 rows that it should not.")
    memory.tables[TABLE] = memory.tables[TABLE].slice(1)
    memory.found[TABLE] = Found(memory.found[TABLE].position, is_intact=False)
    follow_advice(site, memory, "differs from the warehouse: it lacks 1 row. `tallybook run t`")
    unseen(site, memory, "erase", "t", "--key", "1", "--confirm")
    follow_advice(site, memory, "t_versions may hold destroyed rows")
    del memory.tables[TABLE]
    follow_advice(site, memory, "t_versions is missing.")


def test_a_table_that_a_run_could_not_make_is_missing_for_that_reason(site):
    mart(site, "m", "SELECT 'infinity'::DATE AS never", every="change")
    site.run(code=1)
    assert "its last try failed. It cannot hold the column never" in site.cli("verify", code=1).output


@pytest.mark.parametrize("part", [Keys, Tail])
def test_a_table_is_only_behind_if_a_run_mends_it(site, memory, part):
    memory.replaces = part
    site.day(2, "id,v\n1,Zebedee\n2,c\n")
    unseen(site, memory, "run")
    follow_advice(site, memory, "t_versions is behind the warehouse: it lacks 2 rows; it has 1 row that it should not.")
    site.day(3, "id,v\n1,Zebedee\n2,c\n3,d\n")
    unseen(site, memory, "run")
    memory.tables[TABLE] = memory.tables[TABLE].filter(memory.tables[TABLE]["is_current"])
    follow_advice(site, memory, "t_versions differs")


def test_a_mart_is_mended_and_names_choose_the_tables(site, memory):
    mart(site, "n", "SELECT DATE '{{ ds }}' AS date, count(*) AS n FROM history.t", end="2024-01-01")
    site.run()
    memory.tables["marts_n"] = memory.tables["marts_n"].rename_columns(["date", "m"])
    assert verdicts(site, "marts.n") == {"marts_n": "differs"}
    follow_advice(site, memory, "it lacks the column n; it should not have the column m.")


def test_a_foreign_table_and_an_output_that_is_down(site, memory):
    del memory.found[TABLE]
    assert verdicts(site) == {TABLE: "is not ours"}

    def refuse():
        raise OutputError("The login was refused.")

    memory.on_open = refuse
    assert verdicts(site) == {None: "cannot be reached"}


def test_a_load_can_run_meanwhile_and_raises_no_alarm(site, memory):
    def load(hook, day, action):
        def once():
            setattr(memory, hook, lambda: None)
            site.day(day, ids(1, day))
            action()

        setattr(memory, hook, once)

    load("on_read", 2, site.run)
    assert verdicts(site) == {TABLE: "agrees"}
    load("on_open", 3, lambda: unseen(site, memory, "run"))
    assert verdicts(site) == {TABLE: "is being updated"}
    assert verdicts(site) == {TABLE: "is behind"}
