"""An erasure destroys only what is surely the key's, and never passes for finished while the key may be stored."""

import pytest

import tallybook
from support.erasing import ERASE, MARKER, holders
from support.site import Site
from support.stores import Embedded
from tallybook.errors import TallybookError
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention

ACCOUNTS = f"id,v,account\n1,Ann,70707\n2,Bob,1\n3,Cy,2\n70707,{MARKER},3\n"
OTHERS = [(1, "Ann"), (2, "Bob"), (3, "Cy")]


def reading_id_from(site, *headers):
    site.config(columns={"id": {"type": "integer", "from": list(headers)}, "v": "text"})


def raw(site, name):
    return site.cli("raw", "t", name).stdout


def concerns(site):
    return sorted(concern.state for concern in needs_attention(Project(site.root)).concerns)


@pytest.fixture
def erased(embedded):
    embedded.day(1, ACCOUNTS)
    embedded.run()
    embedded.cli(*ERASE)
    return embedded


def test_a_config_that_reads_the_key_elsewhere_destroys_nothing(erased):
    reading_id_from(erased, "account")
    assert "tallybook rebuild t --confirm" in erased.run(code=1)
    later = erased.day(2, ACCOUNTS)
    erased.run(code=1)
    assert (erased.show(), holders(erased)) == ([(1, "Bob"), (2, "Cy")], [])
    assert erased.status(later, "rows", "erased") == (4, 2)
    erased.cli("verify")
    reading_id_from(erased, "id")
    erased.run()
    assert (erased.show(), erased.status(later, "rows", "erased")) == (OTHERS, (4, 1))
    erased.cli("verify")


def test_a_config_is_judged_without_the_rows_in_which_it_reads_an_erased_key(embedded):
    embedded.day(1, "id,v,account\n1,Ann,70707\n2,Bob,70707\n3,Cy,2\n4,Di,3\n")  # Ann and Bob would be rivals
    embedded.run()
    embedded.cli(*ERASE)
    reading_id_from(embedded, "account")
    assert "keeps 2 rows" in embedded.run(code=1)
    assert embedded.show() == [(2, "Cy"), (3, "Di")]


def test_a_config_that_would_withhold_most_rows_is_refused_until_the_erasure_is_lifted(embedded):
    embedded.day(1, "id,v,account\n1,Ann,70707\n")
    embedded.run()
    embedded.cli(*ERASE)
    reading_id_from(embedded, "account")
    assert "t_current would have 0 rows" in embedded.run(code=1)
    assert embedded.show() == [(1, "Ann")]
    embedded.cli("erasures", "t", "--lift", "1")
    embedded.run()
    assert embedded.show() == [(70707, "Ann")]
    embedded.cli("verify")


def test_confirming_moves_the_place_where_an_erasure_reads_its_key(erased):
    reading_id_from(erased, "account")
    erased.cli("rebuild", "t", "--confirm")
    later = erased.day(2, ACCOUNTS.replace(MARKER, "Di"))
    erased.run()
    assert "Ann" not in raw(erased, "t_2024-01-01.csv") + raw(erased, later)
    assert erased.show() == [(1, "Bob"), (2, "Cy"), (3, "Di")]


def test_a_file_with_a_renamed_header_is_stored_whole_until_the_config_has_that_name(erased):
    later = erased.day(2, text := ACCOUNTS.replace("id,", "cust_no,"))
    assert f"{later} has an erased key's text where it may not be the key: lines 2, 5" in erased.run(code=1)
    assert raw(erased, later) == text
    assert "unerased" in concerns(erased)
    reading_id_from(erased, "id", "cust_no")
    erased.run()
    assert (erased.show(), holders(erased)) == (OTHERS, [])
    erased.cli("verify")


def test_a_further_name_counts_only_in_files_that_lack_the_recorded_one(erased):
    reading_id_from(erased, "account", "id")
    erased.cli("retract", "t", "t_2024-01-01.csv")
    erased.put(both := "t_2024-01-02.json", '[{"id": 1, "v": "Ann", "account": 70707}, {"id": 2, "account": 2}]')
    erased.put(one := "t_2024-01-03.json", f'[{{"v": "{MARKER}", "account": 70707}}, {{"v": "Bob", "account": 2}}]')
    assert f"The raw file of {both} keeps 1 row" in erased.run(code=1)
    assert "Ann" in raw(erased, both) and MARKER not in raw(erased, one)


@pytest.mark.parametrize("keys", [ERASE[2:4], ()], ids=["with the key", "alone"])
@pytest.mark.parametrize("answer", ["erase", "keep"])
def test_a_doubtful_line_stays_until_a_person_decides(embedded, answer, keys):
    name = embedded.day(1, f"id,v\n1,70707\n#70707,{MARKER}\n")
    embedded.run()
    assert f"{name} has an erased key's text where it may not be the key: line 3" in embedded.cli(*ERASE, code=1).output
    embedded.run(code=1)
    assert holders(embedded)
    embedded.cli("erase", "t", *keys, "--doubtful", answer, "--confirm")
    embedded.run()
    assert (bool(holders(embedded)), embedded.show()) == (answer == "keep", [(1, "70707")])
    assert [record["doubtful"] for record in embedded.read("erasures", "t")] == [None, answer]
    later = embedded.day(2, "id,v\n1,70707\n#70707,another\n")
    assert later in embedded.run(code=1)
    assert "another" in raw(embedded, later)


def test_doubtful_lines_are_erased_once_and_not_again_under_a_mistaken_separator(embedded):
    name = embedded.day(1, "id,v\n1,70707\n")
    embedded.run()
    embedded.cli(*ERASE, "--doubtful", "erase")
    embedded.config(format={"delimiter": ";"})
    embedded.cli("rebuild", "t", "--confirm")
    assert "1,70707" in raw(embedded, name)


def test_a_line_that_another_erasure_takes_out_is_no_longer_doubtful(embedded):
    embedded.day(1, "id,v\n1,a\n#70707,b\n")
    embedded.run()
    embedded.cli(*ERASE, code=1)
    embedded.cli("erase", "t", "--where", "v=b", "--confirm")
    embedded.run()


def test_lifting_an_erasure_ends_its_doubts(embedded):
    embedded.day(1, "id,v\n1,a\n#70707,b\n")
    embedded.run()
    embedded.cli(*ERASE, code=1)
    assert concerns(embedded) == ["rejects", "unerased"]
    embedded.read("erasures", "t", "--lift", 1)
    assert concerns(embedded) == ["rejects"]
    embedded.run()


def test_a_later_erasure_is_recorded_though_the_warehouse_is_out_of_reach(embedded):
    embedded.day(1, f"id,v\n1,a\n2,b\n70707,{MARKER}\n")
    embedded.run()
    embedded.cli("erase", "t", "--key", 1, "--confirm")
    warehouse = embedded.root / "data/warehouse.duckdb"
    stored = warehouse.read_bytes()
    warehouse.write_text("damaged")
    output = embedded.cli(*ERASE, code=1).output
    assert (holders(embedded), output.count("Cannot open the warehouse")) == ([], 1)
    warehouse.write_bytes(stored)
    embedded.run()
    assert (holders(embedded), embedded.show()) == ([], [(2, "b")])


def test_python_raises_for_an_erasure_that_is_not_finished(embedded):
    embedded.day(1, "id,v\n1,a\n70707,b\n#70707,c\n")
    embedded.run()
    project = tallybook.open(embedded.root)
    assert not project.erase("t", 70707).ok
    with pytest.raises(TallybookError, match="line 4") as raised:
        project.erase("t", 70707, confirm=True)
    assert raised.value.result.rows == [("t_2024-01-01.csv", 1)]
    assert project.erase("t", doubtful="erase", confirm=True).rows == [("t_2024-01-01.csv", 1)]


def test_erasing_a_key_that_no_file_has_leaves_the_change_feed_alone(erased):
    feed = "SELECT change_sqn FROM history.t_changes WHERE change_type = 'reload'"
    before = erased.read("sql", feed)
    erased.cli("erase", "t", "--key", 404, "--confirm")
    erased.run()
    assert erased.read("sql", feed) == before


@pytest.mark.parametrize("last", ["U,1,b", "D,1,b"])
def test_erasing_by_a_value_revives_no_older_version(embedded, last):
    embedded.config(load="delta", change_column="op")
    embedded.day(1, "op,id,v\nI,1,a\nI,2,c\n")
    embedded.day(2, f"op,id,v\n{last}\n")
    embedded.run()
    before = embedded.history()
    for confirm in [], ["--confirm"]:
        assert "use --key" in embedded.cli("erase", "t", "--where", "v=b", *confirm, code=2).output
    assert (embedded.history(), embedded.read("erasures", "t")) == (before, [])
    embedded.cli("erase", "t", "--where", "v=a", "--confirm")


def test_a_window_keeps_the_bound_that_an_erased_key_gave_it(embedded):
    embedded.config(scope={"between": "id"})
    embedded.day(1, "id,v\n1,a\n5,e\n70707,x\n")
    embedded.day(2, "id,v\n1,a\n70707,x\n")
    embedded.run()
    embedded.cli(*ERASE)
    embedded.stores.drop("warehouse")
    embedded.run()
    assert embedded.show() == [(1, "a")]


def test_a_scope_value_that_only_erased_rows_had_is_kept_as_a_hash(site):
    site.config(key=["v", "id"], scope=["v"])
    site.day(3, f"id,v\n1,ann\n1,{MARKER}\n")
    site.run()
    site.cli("erase", "t", "--key", f"{MARKER},1", "--confirm")
    assert holders(site) == []
    site.day(1, f"id,v\n2,{MARKER}\n2,bob\n")
    site.run()
    assert sorted(site.show()) == [(1, "ann"), (2, "bob")]
    site.cli("retract", "t", "t_2024-01-03.csv")
    site.cli("accept", "t", "t_2024-01-03.csv")
    assert sorted(site.show()) == [(1, "ann"), (2, "bob")]
    site.put("t_2024-01-03_b.csv", f"id,v\n3,{MARKER}\n")
    assert "t_2024-01-03_b.csv is held" in site.run(code=1)
    site.cli("verify")


def test_a_held_snapshot_keeps_its_scope_for_the_config_that_loads_it(embedded):
    columns = {"id": "integer", "zone": "text", "v": "text"}
    embedded.config(scope=["zone"], columns=columns)
    embedded.day(1, "id,zone,v\n1,north,a\n2,south,b\n")
    embedded.day(2, "id,zone,w\n70707,north,c\n2,south,b\n")
    embedded.run(code=1)
    embedded.cli(*ERASE)
    embedded.config(columns=columns | {"v": {"type": "text", "from": ["v", "w"]}})
    embedded.run()
    assert embedded.show() == [(2, "south", "b")]


@pytest.mark.parametrize("command", [ERASE, ("purge", "t", "t_2024-01-01.csv", "--confirm")])
def test_an_environment_is_cleaned_with_its_base(embedded, command):
    embedded.settings(environments={"dev": {"based_on": "default"}, "never_run": {"based_on": "default"}})
    embedded.day(1, ACCOUNTS)
    embedded.run()
    embedded.cli("run", "--env", "dev")
    embedded.cli(*command)
    assert holders(embedded) == []
    assert not (embedded.root / "data/environments/never_run").exists()
    embedded.cli("verify", "--env", "dev")


def test_an_environment_that_is_out_of_reach_is_named_and_cleaned_by_a_later_run(embedded, monkeypatch):
    embedded.settings(environments={"dev": {"based_on": "default", "warehouse": "${DEV}"}})
    embedded.day(1, ACCOUNTS)
    embedded.run()
    with monkeypatch.context() as patch:
        patch.setenv("DEV", "data/dev.duckdb")
        embedded.cli("run", "--env", "dev")
    assert "The environment dev may still hold" in embedded.cli(*ERASE, code=1).output
    assert "The environment dev may still hold" in embedded.run()
    monkeypatch.setenv("DEV", "data/dev.duckdb")
    assert "environment" not in embedded.run()
    assert holders(embedded) == []


def test_an_environment_with_no_base_is_erased_from_only_if_its_lake_is_the_default_one(embedded):
    embedded.settings(environments={"scratch": {}, "live": {"lake": "data/live"}})
    embedded.day(1, ACCOUNTS)
    for env in "default", "scratch", "live":
        embedded.cli("run", "--env", env)
    assert "Erase again with `--env live`" in embedded.cli(*ERASE, code=1).output
    assert holders(embedded) and all("live" in name for name in holders(embedded))
    embedded.cli(*ERASE, "--env", "live")
    assert holders(embedded) == []
    embedded.cli(*ERASE)


def test_a_trial_under_another_key_loses_the_same_person(embedded):
    embedded.settings(environments={"scratch": {}})
    name, columns = embedded.day(1, ACCOUNTS), {"id": "integer", "v": "text"}
    embedded.run()
    embedded.config(key=["account"], columns={"account": "integer", "v": "text"})
    embedded.cli("run", "--env", "scratch")
    assert "Run it first" in embedded.cli(*ERASE, code=2).output
    embedded.config(key=["id"], columns=columns)
    embedded.cli(*ERASE)
    assert holders(embedded) == [] and "Ann" in embedded.cli("raw", "t", name, "--env", "scratch").stdout
    embedded.read("erasures", "t", "--lift", 1)
    assert [record["state"] for record in embedded.read("erasures", "t", "--env", "scratch")] == ["lifted"]


@pytest.mark.parametrize("environment", [{}, {"based_on": "default"}])
def test_an_environment_is_renamed_with_its_source_and_its_doubts_are_settled_there(embedded, environment):
    embedded.settings(environments={"dev": environment})
    embedded.day(1, ACCOUNTS)
    embedded.run()
    own = embedded.day(2, f"{ACCOUNTS}#70707,{MARKER},4\n")
    embedded.cli("run", "--env", "dev")
    (embedded.root / "inbox" / own).unlink()
    embedded.cli("rename", "t", "u")
    settle = "erase u --doubtful erase --confirm --env dev"
    assert f"`tallybook {settle}`" in embedded.cli("erase", "u", *ERASE[2:], code=1).output
    embedded.cli(*settle.split())
    assert "environment" not in embedded.run()
    assert holders(embedded) == []


def test_an_environment_that_has_the_files_under_a_former_name_is_named(embedded):
    embedded.settings(environments={"dev": {}})
    embedded.day(1, ACCOUNTS)
    for env in "default", "dev":
        embedded.cli("run", "--env", env)
    embedded.settings()
    embedded.cli("rename", "t", "u")
    embedded.settings(environments={"dev": {}})
    assert "`tallybook rename t u --env dev`" in embedded.cli("erase", "u", *ERASE[2:], code=1).output
    embedded.cli("rename", "t", "u", "--env", "dev")
    embedded.run()
    assert holders(embedded) == []


def test_an_environment_that_another_project_writes_is_clean_after_its_own_run(embedded, tmp_path_factory):
    settings = {"lake": str(embedded.root / "data/lake")}
    settings["environments"] = {"dev": {"based_on": "default", "lake": str(tmp_path_factory.mktemp("dev"))}}
    colleague = Site(root := tmp_path_factory.mktemp("colleague"), Embedded(root))
    for site in embedded, colleague:
        site.settings(**settings)
    embedded.day(1, ACCOUNTS)
    embedded.run()
    colleague.cli("run", "--env", "dev")
    assert "`tallybook run --env dev` there" in embedded.cli(*ERASE, code=1).output
    colleague.cli("run", "--env", "dev")
    assert "environment" not in embedded.run()


BOTH = {"type": "integer", "from": ["id", "account"]}


@pytest.mark.parametrize(
    ("text", "right", "mistaken"),
    [
        (ACCOUNTS, (BOTH | {"prefer": "id"}, {}), (BOTH | {"prefer": "account"}, {})),
        ("id,v\n70707,Ann\nid,v\n1,a\n70707,b\n", ("text", {"header_row": 3}), ("text", {"header_row": 1})),
        ("id,v\n70.707,Ann\n70707,b\n", ("decimal(9,3)", {"decimal": "."}), ("decimal(9,3)", {"decimal": ","})),
    ],
    ids=["prefer", "header_row", "decimal"],
)
def test_any_entry_that_can_make_another_cell_the_key_moves_the_place(embedded, text, right, mistaken):
    embedded.config(columns={"id": right[0], "v": "text"}, format=right[1])
    name = embedded.day(1, text)
    embedded.run()
    embedded.cli(*ERASE, "--doubtful", "keep")  # a line above the header that has the key's text is doubtful
    embedded.config(columns={"id": mistaken[0], "v": "text"}, format=mistaken[1])
    assert "from another place" in embedded.cli("plan", code=1).output
    embedded.run(code=1)
    assert "Ann" in raw(embedded, name)


def test_a_mart_that_no_longer_reads_the_source_is_cleaned_too(embedded):
    (mart := embedded.root / "configs/marts/m.yaml").parent.mkdir()
    mart.write_text("every: change\nsql: SELECT v FROM history.t_current\n")
    embedded.day(1, ACCOUNTS)
    embedded.run()
    mart.write_text("every: change\nsql: SELECT 'nobody' AS v\n")
    embedded.cli(*ERASE)
    assert holders(embedded) == []


def test_a_warehouse_from_before_a_rename_is_cleaned_under_the_former_name(embedded):
    embedded.day(1, ACCOUNTS)
    embedded.run()
    restore = embedded.stores.back_up("warehouse")
    embedded.cli("rename", "t", "u")
    embedded.cli("erase", "u", *ERASE[2:])
    restore()
    embedded.run()
    assert holders(embedded) == []


def test_a_part_that_is_named_after_the_key_is_listed_without_it(embedded):
    embedded.config(format={"records": "people"})
    people = '"people": [{"id": 1, "v": "a"}]'
    embedded.put("t_2024-01-01.json", f'{{{people}, "notes": {{"70707": [{{"id": 70707, "v": "b"}}]}}}}')
    embedded.run()
    assert "line 1 of notes.***" in embedded.cli(*ERASE, code=1).output
    assert b"notes.70707" not in embedded.stores.read_lake("t/manifests/000001.json")


def test_lifting_a_bases_erasure_in_an_environment_changes_nothing(erased):
    erased.settings(environments={"dev": {"based_on": "default"}})
    reading_id_from(erased, "account")
    erased.cli("run", "--env", "dev", code=1)
    lake = erased.root / "data/environments/dev/lake"
    before = {path: path.read_bytes() for path in lake.rglob("*") if path.is_file()}
    assert "only there" in erased.cli("erasures", "t", "--lift", 1, "--env", "dev", code=2).output
    assert {path: path.read_bytes() for path in lake.rglob("*") if path.is_file()} == before
