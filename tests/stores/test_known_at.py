"""What was known when: the commands, the Python API and the view give what a reader saw at the time."""

from datetime import UTC, datetime

import pytest

from tallybook import api
from tallybook.project import Project

COVERING = {
    "load": {"snapshot": "full_*", "delta": "changes_*"},
    "scope": ["region"],
    "valid_from": "at",
    "change_column": "op",
    "columns": {"id": "integer", "region": "text", "at": {"type": "date", "track": False}, "v": "text"},
}
QUESTIONS = [("show", "t"), ("history", "t"), ("diff", "t", "2024-01-01", "2024-01-09")]


def now():
    return datetime.now(UTC).isoformat()


def known_at(site, moment):
    return [tuple(row.values()) for row in site.read("show", "t", "--known-at", moment)]


class Witness:
    """Notes the answers at several moments, to ask for them again later."""

    def __init__(self, site, questions=QUESTIONS):
        self.site, self.questions, self.seen = site, questions, {}

    def look(self):
        self.seen[now()] = [self.site.read(*question) for question in self.questions]

    def deliver(self, name, content):
        self.site.put(name, content)
        self.site.run()
        self.look()

    def check(self):
        for moment, answers in self.seen.items():
            assert [self.site.read(*question, "--known-at", moment) for question in self.questions] == answers


def test_the_past_outlasts_late_corrected_and_retracted_files_and_every_loss(site):
    witness = Witness(site)
    witness.deliver("t_2024-01-01.csv", "id,v\n1,a\n2,b\n")
    witness.deliver("t_2024-01-05.csv", "id,v\n1,c\n2,b\n")
    restore = site.stores.back_up("warehouse")
    witness.deliver("t_2024-01-03.csv", "id,v\n1,c\n2,late\n")
    witness.deliver("t_2024-01-05.csv", "id,v\n1,corrected\n2,b\n")
    site.cli("retract", "t", "t_2024-01-03.csv")
    witness.look()
    assert len({repr(answers) for answers in witness.seen.values()}) == 5
    witness.check()
    view = "SELECT * FROM history.t_known ORDER BY known_from, valid_from, id"
    rows = site.read("sql", view)

    for lose in (
        lambda: site.cli("rebuild", "t"),
        restore,
        lambda: [site.stores.drop(store) for store in ("warehouse", "ledger")],
    ):
        lose()
        site.run()
        assert site.read("sql", view) == rows
    witness.check()
    site.cli("verify")


def assert_every_loss_is_mended(site, restore_backup):
    """An older backup, a rebuild and a lost warehouse all give the past that the warehouse has now."""
    queries = ["history.t_known ORDER BY known_from, valid_from, id", "metadata.loaded_span ORDER BY known_from, as_of"]
    past = [site.read("sql", f"SELECT * FROM {query}") for query in queries]
    site.cli("verify")
    for lose in restore_backup, lambda: site.cli("rebuild", "t"), lambda: site.stores.drop("warehouse"):
        lose()
        site.run()
        assert [site.read("sql", f"SELECT * FROM {query}") for query in queries] == past
    feed = site.read("sql", "SELECT * FROM metadata.change_log")
    site.run()
    assert site.read("sql", "SELECT * FROM metadata.change_log") == feed  # a past that is whole is not made again


@pytest.mark.parametrize("config", [{}, {"scope": ["region"], "valid_from": "at"}], ids=["plain", "row times"])
def test_files_that_are_retracted_and_come_back_leave_the_same_past_after_every_loss(embedded, config):
    def deliver(day, at):
        name = embedded.day(day, f"id,region,at,v\n1,north,2024-01-0{at},v{day}\n")
        embedded.run()
        return name

    embedded.config(columns=COVERING["columns"], **config)
    first, newest = deliver(2, at=2), deliver(5, at=5)
    restore = embedded.stores.back_up("warehouse")
    for verb in "retract", "accept", "retract":
        embedded.cli(verb, "t", newest)
    between = deliver(4, at=1)
    for verb, name in ("retract", first), ("retract", between), ("accept", first), ("accept", newest):
        embedded.cli(verb, "t", name)
    assert [row[-1] for row in embedded.history()] == ["v2", "v5"]
    assert_every_loss_is_mended(embedded, restore)


def test_a_warehouse_that_skipped_a_retraction_and_its_acceptance_gets_them_back(embedded):
    for day in 1, 2:
        name = embedded.day(day, f"id,v\n1,v{day}\n")
    embedded.run()
    for verb in "retract", "accept":
        embedded.cli(verb, "t", name)
    embedded.day(3, "id,v\n1,v3\n")
    embedded.run()
    view = "SELECT * FROM history.t_known ORDER BY known_from"
    past = embedded.read("sql", view)
    embedded.stores.alter_warehouse("""
        DELETE FROM history._t_revised;
        DELETE FROM metadata.loaded_span WHERE delivery_sqn = 2 AND known_to IS NULL;
        UPDATE metadata.loaded_span SET known_to = NULL
    """)
    embedded.run()
    assert embedded.read("sql", view) == past


def test_a_file_that_the_warehouse_refused_is_known_only_since_it_was_accepted(embedded):
    embedded.day(1, "id,v\n1,a\n")
    embedded.run()
    restore = embedded.stores.back_up("warehouse")
    embedded.stores.alter_warehouse("CREATE UNIQUE INDEX one_version ON history.t (id)")
    name = embedded.day(2, "id,v\n1,b\n")
    assert "tallybook retract" in embedded.run(code=1)
    embedded.cli("retract", "t", name)
    embedded.stores.alter_warehouse("DROP INDEX history.one_version")
    before = now()
    embedded.cli("accept", "t", name)
    assert_every_loss_is_mended(embedded, restore)
    assert (known_at(embedded, before), embedded.show()) == ([(1, "a")], [(1, "b")])


def test_a_file_that_a_new_config_leaves_no_row_is_known_only_since_it_was_accepted(embedded):
    embedded.day(1, "id,v\n1,1\n")
    name = embedded.day(2, "id,v\n2,b\n")
    embedded.run()
    embedded.config(columns={"id": "integer", "v": "integer"})
    embedded.cli("rebuild", "t", "--confirm", code=None)
    assert embedded.status(name) == "held"
    restore = embedded.stores.back_up("warehouse")
    embedded.cli("accept", "t", name)
    assert_every_loss_is_mended(embedded, restore)


def test_a_late_file_withdraws_and_restates_single_rows_and_the_past_keeps_them(site):
    site.config(**COVERING)
    witness, head = Witness(site, [("history", "t")]), "id,region,at,v"
    witness.deliver("full_2024-01-02.csv", f"{head}\n1,north,2024-01-01,a\n2,south,2024-01-01,b\n")
    changes = "1,north,2024-01-05,c,U\n2,south,2024-01-05,b,U\n"
    witness.deliver("changes_2024-01-06.csv", f"{head},op\n{changes}")
    late = "1,north,2024-01-03,c\n2,south,2024-01-03,x\n"
    witness.deliver("full_2024-01-04.csv", f"{head}\n{late}")

    rows = site.read("sql", "SELECT * FROM history.t_known WHERE delivery_sqn = 2 ORDER BY id")
    assert [(row["id"], row["v"], row["known_to"]) for row in rows] == [(1, "c", rows[1]["known_from"]), (2, "b", None)]
    witness.check()
    site.cli("verify")


@pytest.mark.parametrize("config", [{"load": "append", "key": None}, {"load": "delta"}], ids=["append", "delta"])
def test_an_append_and_a_delta_keep_their_past(site, config):
    site.config(**config)
    witness = Witness(site, QUESTIONS[:2])
    witness.deliver("t_2024-01-03.csv", "id,v\n1,a\n")
    witness.deliver("t_2024-01-01.csv", "id,v\n1,a\n2,b\n")
    witness.deliver("t_2024-01-03.csv", "id,v\n1,c\n")
    witness.check()
    assert known_at(site, next(iter(witness.seen))) == [(1, "a")]


def test_the_python_api_answers_as_of_a_moment(embedded):
    embedded.day(1, "id,v\n1,a\n")
    embedded.day(2, "id,v\n1,wrong\n")
    embedded.run()
    before = datetime.now(UTC)
    embedded.day(2, "id,v\n1,right\n")
    embedded.run()
    book = api.Tallybook(Project(embedded.root))
    assert list(book.show("t", known_at=before).v) == ["wrong"]
    assert list(book.show("t", "2024-01-01", known_at=before).v) == ["a"]
    assert list(book.history("t", 1, known_at=before).v) == ["a", "wrong"]
    assert list(book.diff("t", "2024-01-01", "2024-01-02", known_at=before).new) == ["wrong"]
    assert book.show("t", known_at="2000-01-01").empty


def test_the_past_is_read_under_todays_config(site):
    site.day(1, "id,v\n1,01\n")
    site.run()
    before = now()
    site.day(1, "id,v\n1,02\n")
    site.run()
    site.config(columns={"id": "integer", "v": "integer"})
    site.run()
    assert (known_at(site, before), site.show()) == ([(1, 1)], [(1, 2)])


def test_a_new_kind_makes_the_views_again(site):
    site.put("a_2024-01-01.csv", "id,v\n1,a\n")
    site.run()
    site.config(load={"snapshot": "b_*", "delta": "a_*"})
    site.put("b_2024-01-01.csv", "id,v\n1,b\n")
    site.run()
    assert site.show() == [(1, "a")]  # at one as_of, the delta comes after the snapshot
    site.cli("verify")


def test_a_source_may_have_its_own_known_from(site):
    site.config(columns={"id": "integer", "known_from": "text", "known_from_": "text"})
    site.day(1, "id,known_from,known_from_\n1,a,b\n")
    site.run()
    assert site.read("show", "t", "--known-at", now()) == [{"id": 1, "known_from": "a", "known_from_": "b"}]
    [row] = site.read("sql", "SELECT * FROM history.t_known")
    assert (row["known_from__"], row["known_from_"], row["known_to"]) == ("a", "b", None)


def test_verify_finds_an_altered_past(site):
    for value in "ab":
        site.day(1, f"id,v\n1,{value}\n")
        site.run()
    site.stores.alter_warehouse("UPDATE history._t_revised SET v = 'forged' WHERE TRUE")
    assert "history._t_revised is not what the lake implies." in site.cli("verify", code=1).output
    site.cli("rebuild", "t")
    site.cli("verify")
