"""The holds for a text that is read in another encoding, and for a key that comes back in another spelling."""

import re

import pytest
import yaml

from tallybook.core.misreadings import misreadings, telltale
from tallybook.history.holds.rows import SUGGEST_SCOPE

extended = [pytest.mark.slow, pytest.mark.extended]
TEXTS = {"key": ["id"], "columns": {"id": "text", "v": "text"}}
DELTAS = {"load": "delta", "change_column": "op"}


def file(*rows, header="id,v"):
    return "\n".join([header, *rows, ""])


def keys(pattern, count=11):
    return [f"{pattern.format(n)},a" for n in range(1, count + 1)]


def misread(text, written="utf-8", read="cp1252"):
    return text.encode(written).decode(read)


GARBLED = [
    *(("Köln", misread("Köln", read=page)) for page in ("cp1252", "latin-1", "cp1250", "cp1251", "cp850", "mac-roman")),
    ("Köln", misread(misread("Köln"))),
    ("Kate\u2019s", misread("Kate\u2019s")),
    ("Álvaro", "Ã\x81lvaro"),
    ("Álvaro", "Ã\ufffdlvaro"),
    *(("Köln", lost) for lost in ("K?ln", "K??ln", "K\ufffdln", "K\ufffd\ufffdln")),
    ("Łódź", "?ód?"),
    ("Kate\u2019s", "Kate?s"),
]
OTHER_PAGE = [("Köln", "cp850"), ("Köln", "mac-roman"), ("Łódź", "cp1250"), ("Москва", "cp1251")]
EDITS = [("café", "cafè"), ("Gdańsk", "Gdañsk"), ("Köln", "Koln"), ("是", "?"), ("Wait…", "Wait?"), ("č", "è")]


@pytest.mark.parametrize(("text", "form"), GARBLED)
def test_a_garbled_text_is_a_misreading_with_a_telltale_and_its_repair_is_none(text, form):
    read_as = dict(misreadings(text, None))[form]
    assert re.search(telltale(read_as), form)
    assert text not in dict(misreadings(form, None))


@pytest.mark.parametrize(("text", "page"), OTHER_PAGE)
def test_one_code_page_read_as_another_is_a_misreading_and_its_repair_is_none(text, page):
    assert (form := misread(text, page)) in dict(misreadings(text, "cp1252"))
    assert text not in dict(misreadings(form, "cp1252"))


@pytest.mark.parametrize(("text", "edited"), EDITS)
def test_an_edit_is_no_misreading(text, edited):
    assert edited not in dict(misreadings(text, None))


def hold_of(site, name):
    """Return the allowance that the reason for holding a file names, else the whole reason. None if it is loaded."""
    status, reason = site.status(name, "status", "reason")
    return None if status == "loaded" else re.sub(r".*`allow: (\w+)`.*", r"\1", reason)


def columns(**entries):
    return {"columns": {name: {"type": "text"} | entries.get(name, {}) for name in ("id", "v")}}


def case(name, config, first, second, rule, words="", marks=extended):
    return pytest.param(config, first, second, rule, words, id=name, marks=marks)


TOO_MANY = f"It would delete 11 of 11 keys, over the limit of 20%. Accepting it deletes them all. {SUGGEST_SCOPE}"
CASES = [
    case("one cell", {}, ["1,Köln", "2,é"], ["1,KÃ¶ln", "2,è"], "reencoded", "v turns into itself", ()),
    case("a repair", {}, ["1,KÃ¶ln", "KÃ¶ln,a"], ["1,Köln", "Köln,a"], None),
    case("a trimmed byte", {}, ["1,città"], ["1," + misread("città")], "reencoded"),
    case("lower case", columns(v={"case": "lower"}), ["1,KÖLN"], ["1," + misread("KÖLN")], "reencoded"),
    case("json", columns(v={"type": "json"}), ['1,"[""Köln""]"'], ['1,"[""K?ln""]"'], "reencoded"),
    case(
        "all keys garbled",
        {},
        keys("Москва{}"),
        keys(misread("Москва", read="cp1251") + "{}"),
        "reencoded",
        "11 keys",
        (),
    ),
    case(
        "beside an allowed column",
        columns(id={"allow": "reencoded"}),
        ["ö,a", "1,ö"],
        ["Ã¶,a", "1,Ã¶"],
        "reencoded",
        "give v",
    ),
    case("allowed", columns(v={"allow": "reencoded"}), ["1,Köln"], ["1,KÃ¶ln"], None),
    case("a no-break space", {}, ["A 1,a"], ["A\xa01,a"], "respelled", "invisible"),
    case("a ligature", {}, ["fin,a"], ["\ufb01n,a"], "respelled", "Unicode form"),
    case("another accent", {}, ["Zoë,a"], ["Zoé,a"], None),
    case("both spellings stay", {}, ["Zoë,a", "x,a"], ["Zoë,a", "Zoe\u0308,a"], None),
    case("the case of ten keys", {}, keys("a{}", 10), keys("A{}", 10), None, marks=()),
    case("deletes that are left", {"allow": "respelled"}, keys("a{}"), keys("A{}"), TOO_MANY, marks=()),
    case(
        "a compound key",
        {"key": ["id", "v"]} | columns(id={"allow": "respelled"}),
        ["é,é"],
        ["e\u0301,e\u0301"],
        "respelled",
        "give v",
    ),
    case("another part of the key", {"key": ["id", "v"]}, ["é,a", "ö,a"], ["e\u0301,b", "Ã¶,b"], None),
]


@pytest.mark.parametrize(("config", "first", "second", "rule", "words"), CASES)
def test_hold(embedded, config, first, second, rule, words):
    embedded.config(**TEXTS | config)
    embedded.day(1, file(*first))
    name = embedded.day(2, file(*second))
    output = embedded.run(code=int(bool(rule)))
    assert hold_of(embedded, name) == rule
    assert words in output
    assert not set("öéÃ") & set(output)


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("Zoë{}", "Zoe\u0308{}"),
        pytest.param("A {}", "\ufeffA\xa0\xad{}\u200e", marks=extended),
        pytest.param("a{}", "A{}", marks=extended),
        pytest.param("00{}", "{}", marks=extended),
        pytest.param("A-{}", "a-00{}", marks=extended),
    ],
)
def test_the_advice_makes_both_spellings_one_key(embedded, was, now):
    embedded.config(**TEXTS)
    embedded.day(1, file(*keys(was)))
    name = embedded.day(2, file(*keys(now)))
    embedded.run(code=1)
    rule, [reason] = hold_of(embedded, name), embedded.status(name, "reason")
    entry, value = re.search(r"one key, give id `(\w+): (.*?)`", reason).groups()
    embedded.config(**columns(id={entry: value}))
    embedded.cli("run")
    assert (rule, embedded.status(name, "status", "unchanged")) == ("respelled", ("loaded", 11))


@pytest.mark.slow
@pytest.mark.parametrize("as_of", [None, pytest.param({"lag": "36h"}, marks=extended)])
def test_the_advice_follows_a_vendor_to_another_encoding_and_changes_no_row(embedded, as_of):
    rules = {"counted": {"count_pattern": r"Größe (\d+)"}}
    embedded.config(**TEXTS, as_of=as_of, rules=rules, format={"encoding": "cp1252"})
    content = "Größe 2\n" + file("Zoë,Köln", "Jürg,Zürich")
    embedded.day(1, content.encode("cp1252"))
    embedded.run()
    before = embedded.history()
    embedded.config(rules=None)
    names = [embedded.day(day, content) for day in (2, 3)]
    embedded.run(code=1)
    entry = re.search(r"`(encoding_from: .*?)`", embedded.status(names[0], "reason")[0])[1]
    assert entry == "encoding_from: {2024-01-02: utf-8}"
    embedded.config(format={"encoding": "cp1252"} | yaml.safe_load(entry), rules=rules)
    embedded.run()
    assert [embedded.status(name, "status", "unchanged") for name in names] == [("loaded", 2)] * 2
    assert embedded.history() == before

    embedded.cli("erase", "t", "--key", "Zoë", "--confirm")
    embedded.day(4, content)
    embedded.run()
    embedded.cli("rebuild", "t")
    assert embedded.show() == [("Jürg", "Zürich")]
    stored = [path.read_bytes() for path in embedded.root.rglob("*.csv") if "inbox" not in path.parts]
    left = content.replace("Zoë,Köln", "")
    assert set(stored) == {left.encode("cp1252"), left.encode()}


def test_a_file_that_is_dated_by_its_content_cannot_have_its_encoding_by_date(embedded):
    embedded.config(**TEXTS, as_of={"column": "at"}, format={"encoding_from": {"2024-01-02": "cp1252"}})
    assert "cannot go with `as_of.column`" in embedded.cli("run", code=None).output


@pytest.mark.parametrize("together", [True, pytest.param(False, marks=extended)])
@pytest.mark.parametrize("config", [{}, pytest.param({"valid_from": "at"}, marks=extended)])
@pytest.mark.parametrize(
    ("last", "rule"),
    [
        (["1,KÃ¶ln,U"], "reencoded"),
        pytest.param(["3,M?nster,U"], "reencoded", marks=extended),
        pytest.param(["Zoë,,D", "ZoÃ«,a,I"], "reencoded", marks=extended),
        pytest.param(["Zoë,,D", "Zoe\u0308,a,I"], "respelled", marks=extended),
    ],
)
def test_deltas_are_held_in_a_batch_as_one_by_one(embedded, last, rule, config, together):
    embedded.config(**DELTAS, **config, key=["id"], columns=TEXTS["columns"] | {"at": "date"})
    days = [["1,Köln,I", "2,é,I", "Zoë,a,I"], ["2,è,U"], ["3,Münster,I"], last]
    for day, rows in enumerate(days, 1):
        name = embedded.day(day, file(*(f"{row},2024-01-0{day}" for row in rows), header="id,v,op,at"))
        if day in (1, 4) or not together:
            embedded.run(code=int(day == 4))
    assert hold_of(embedded, name) == rule


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize(
    ("row", "rule"), [("Zoë,K?ln", "reencoded"), ("ZoÃ«,Köln", "reencoded"), ("Zoë\u200b,Köln", "respelled")]
)
def test_a_correction_of_the_only_file_is_held_and_stays_loaded_once_accepted(embedded, row, rule):
    embedded.config(**TEXTS)
    embedded.day(1, file("Zoë,Köln", "Ann,Bonn"))
    embedded.run()
    name = embedded.day(1, file(row, "Ann,Bonn"))
    embedded.run(code=1)
    assert hold_of(embedded, name) == rule
    embedded.cli("accept", "t", name)
    embedded.cli("rebuild", "t")
    assert tuple(row.split(",")) in embedded.show()


@pytest.mark.parametrize(
    ("city", "note", "rule"), [("Köln", "Köln", None), ("KÃ¶ln", "Köln", "reencoded"), ("Köln", "KÃ¶ln", "reencoded")]
)
def test_a_sample_finds_a_garbled_column_and_hides_no_rare_cell(embedded, monkeypatch, city, note, rule):
    monkeypatch.setattr("tallybook.history.holds.reencoded.SAMPLE_ROWS", 20)
    embedded.config(columns={"id": "integer", "day": "integer", "city": "text", "note": "text"})
    for day, (common, rare) in enumerate([("Köln", "Köln"), (city, note)], 1):
        name = embedded.day(
            day, "id,day,city,note\n" + "".join(f"{n},{day},{common},{rare * (n == 7)}\n" for n in range(500))
        )
        embedded.run(code=int(day == 2 and bool(rule)))
    assert hold_of(embedded, name) == rule


@pytest.mark.slow
@pytest.mark.extended
def test_one_garbled_cell_is_found_among_more_edits_than_are_tried(embedded, monkeypatch):
    monkeypatch.setattr("tallybook.history.holds.reencoded.MAX_OLD", 2)
    embedded.config(**TEXTS)
    embedded.day(1, file("x,Köln", *(f"{n},café {n}" for n in range(500))))
    name = embedded.day(2, file("x,KÃ¶ln", *(f"{n},cafè {n}" for n in range(500))))
    embedded.run(code=1)
    assert hold_of(embedded, name) == "reencoded"


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize(("key", "rule"), [("ZoÃ«{}", "reencoded"), ("ZOË{}", "respelled")])
def test_a_correction_that_respells_its_keys_is_held_for_that_and_says_all_that_it_drops(embedded, key, rule):
    embedded.config(**TEXTS)
    embedded.day(1, file(*keys("Zoë{}", 30)))
    embedded.run()
    name = embedded.day(1, file(*keys(key, 12)))
    embedded.run(code=1)
    assert hold_of(embedded, name) == rule
    assert "It would delete 30 keys in all." in embedded.status(name, "reason")[0]


def test_a_correction_with_no_key_has_nothing_to_be_paired_with(embedded):
    embedded.config(key=None, load="append")
    for text in ("Köln", "Münster"):
        embedded.day(1, file(f"1,{text}"))
        embedded.run()
    assert embedded.show() == [(1, "Münster")]


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize(("row", "rule"), [("Zoë,KÃ¶ln", "reencoded"), ("Zoe\u0308,Köln", "respelled")])
def test_the_first_files_are_compared_with_an_imported_past(embedded, row, rule):
    embedded.config(**TEXTS)
    (embedded.root / "past.csv").write_bytes("id,v,start,end\nZoë,Köln,2020-01-01,\n".encode())
    embedded.cli("import", "t", "past.csv", "--from", "start", "--to", "end")
    wrong, right = embedded.day(1, file(row)), embedded.day(2, file("Zoë,Köln"))
    embedded.run(code=1)
    assert (hold_of(embedded, wrong), hold_of(embedded, right)) == (rule, None)
