"""What only has the key's text is left and listed, and goes only when a selector says so."""

import json

import pytest

from support.files import xlsx, zipped
from support.redacting import check, element, geopackage, in_parts, redacted
from support.staging import stage

ANN, QUILL = {"id": 1, "v": "a"}, {"id": 70707, "v": "Quill"}
MAIN, OLD = [["id", "v"], [1, "a"]], [["id", "v"], [2, "b"], [70707, "Quill"]]
MEMBER = {"format": {"member": "t.csv"}}
DATA = {"format": {"records": "data"}}
DOUBTFUL = {
    "ragged.csv": ("v,id\na,1\nQuill,Jr,70707\nb,2\n", None, [3], 1, {}),
    "ragged.json": ('[["v", "id"], ["a", 1], ["Quill", "Jr", 70707]]', None, [1], 1, {}),
    "renamed.csv": ("number,v\n1,a\n70707,Quill\n170707,b\n", None, [3], 1, {}),
    "garbled.csv": ("id,v\n1,a\n#70707,Quill\n", None, [3], 1, {}),
    "keyless.csv": ("id,v\n1,a\n,Quill (70707)\n2,b\n", None, [3], 1, {}),
    "caret.csv": ("id^v\n1^a\n70707^Quill\n", None, [3], 1, {}),
    "colon.csv": ("id:n:v\n1:10:a\n70707:10:Quill\n", None, [3], 1, {}),
    "one_cell.csv": ("id,v\n1,a\n70707^Quill\n2,b\n", None, [3], 1, {"columns": {"id": "text", "v": "text"}}),
    "headless.csv": ("70707,Quill\n1,a\n2,b\n", None, [1], 0, {}),
    "chance.csv": ("70707,v,Quill\n1,v,x\n", None, [1], 0, {}),
    "skipped.csv": ("70707,Quill\n1,a\n", None, [1], 0, {"format": {"names": ["id", "v"], "header_row": 2}}),
    "above.xlsx": (xlsx([[70707, "Quill"], [], *MAIN]), None, [1], 0, {}),
    "joined.csv": ("1,a\n70707,Quill\n2,b\n3,c\n", None, [2], 0, {"format": {"header_rows": 2}}),
    "grouped.csv": ('id,v\n1,a\n"70,707",Quill\n', None, [3], 1, {}),
    "by_id.json": (json.dumps({"data": [ANN], "users": {"70707": {"v": "Quill"}}}), "users.*", [1], 0, DATA),
    "lists.json": (json.dumps({"data": [ANN], "old": [[70707, "Quill"], [2, "b"]]}), "old", [1], 0, DATA),
    "pages.json": (f"{json.dumps({'data': [ANN], 'also': [QUILL]})} {json.dumps({'data': []})}", "also", [1], 0, DATA),
    "comment.csv": ("id,v\n1,a\n#70707,Quill\n2,b\n", None, [3], 0, {"format": {"comment": "#"}}),
    "footer.csv": ("id,v\n1,a\n2,b\n70707,Quill\n", None, [4], 0, {"format": {"footer": 1}}),
    "broken.jsonl": ('{"id": 1, "v": "a"}\n{"id": 70707, "v": "Quill\n{"id": 2, "v": "b"}\n', None, [2], 1, {}),
    "related.json": (json.dumps({"also": [ANN, QUILL], "data": [ANN]}), "also", [1], 0, DATA),
    "related.xml": (
        element("a", {"rows": {"row": [ANN, {"id": 2, "v": "b"}]}, "olds": {"old": QUILL}}),
        "a.olds.old",
        [1],
        0,
        {"format": {"records": "row"}},
    ),
    "sheet.xlsx": (xlsx(data=MAIN, old=[["who", "what"], ["Quill", 70707]]), "old", [2], 0, {}),
    "card.xlsx": (xlsx(data=MAIN, card=[["v", "x"], ["id", 70707], ["Name", "y"]]), "card", [2], 0, {}),
    "twins.xlsx": (xlsx(a=MAIN, b=OLD), "b", [3], 0, {}),
    "member.zip": (zipped({"t.csv": "id,v\n1,a\n", "old.csv": "id,v\n70707,Quill\n"}), "old.csv", [2], 0, MEMBER),
    "note.zip": (zipped({"t.csv": "id,v\n1,a\n", "a.txt": 'Café\n"Quill is 70707.\n'}), "a.txt", [2], 0, MEMBER),
    "book.zip": (zipped({"t.csv": "id,v\n1,a\n", "b.xlsx": xlsx(old=OLD)}), "b.xlsx/old", [3], 0, MEMBER),
    "parts.zip": (in_parts({"a.csv": "id,v\n1,a\n", "b.csv": "id,v\n2,b\n#70707,Quill\n"}), "b.csv", [3], 1, {}),
}


def listed(result):
    return [(doubtful.part, doubtful.lines, doubtful.is_removable) for doubtful in result.doubtful]


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubtful_line_is_listed_and_goes_only_when_that_is_decided(engine, name):
    content, part, lines, rows, changes = DOUBTFUL[name]
    result = redacted(engine, name, content, **changes)
    assert (result.file, result.unreadable, listed(result)) == (None, None, [(part, lines, True)])
    assert result.lacks_key == (name[:-4] in ("renamed", "caret", "colon", "headless", "chance", "joined"))
    if name == "renamed.csv":
        kept = redacted(engine, name, content, doubtful="keep")
        assert (kept.file, kept.doubtful) == (None, ())
        assert redacted(engine, name, content, doubtful="erase").file.read_text() == "number,v\n1,a\n\n170707,b\n"
    else:
        check(engine, name, content, rows, doubtful="erase", **changes)


@pytest.mark.parametrize(
    ("written", "configured", "is_searched"),
    [("utf-8", "cp1252", True), ("cp1252", "cp1252", True), ("cp1252", None, False)],
)
def test_a_note_is_searched_in_utf8_or_the_configs_encoding_and_else_reported(engine, written, configured, is_searched):
    content = zipped({"t.csv": "id,v\n1,a\n", "a.txt": 'Café\n"Quill is 70707.\n'.encode(written)})
    result = redacted(engine, "note.zip", content, format={"member": "t.csv", "encoding": configured})
    assert listed(result) == ([("a.txt", [2], True)] if is_searched else [])
    assert result.unreadable is None if is_searched else result.unreadable.startswith("In a.txt: Line 1 is not UTF-8")


NOT_DOUBTFUL = {
    "other_key.csv": ("id,v\n1,7\n2,b,7\n3,,7,x\n", {}),
    "other_key.json": ('[["id", "v"], [1, 7], [2, "b", 7]]', {}),
    "title.csv": ("Report for week 7\n\nid,v\n1,a\n", {}),
    "label.csv": ("Week,7\nid,v\n1,a\n", {"columns": {"id": "text", "v": "text"}, "format": {"header_row": 2}}),
    "paging.json": (json.dumps({"meta": {"this": {"page": 7}, "next": {"page": 8}}, "data": [ANN]}), {}),
    "remark.xml": ('<a><!-- week 7 --><row id="1" v="a"/></a>', {}),
    "trailer.csv": ("id,v\n" + "1,a\n" * 7 + "TRL,7\n", {}),
    "page.csv": ("id,v\n1,a\n\nPage 7 of 9\n", {}),
    "within.csv": ("number,v\n17,2024-01-07T07:00\n70,7.5\n", {}),
    "envelope.json": (json.dumps({"page": 7, "meta": {"id": 7}, "sizes": [7], "data": [ANN]}), {}),
    "envelope.xml": (element("a", {"meta": {"page": 7}, "rows": {"row": ANN}}), {}),
    "sheet.xlsx": (xlsx(data=MAIN, old=[["Week 7"], [], ["id", "n"], [2, 7]]), {}),
    "member.zip": (zipped({"t.csv": "id,v\n1,a\n", "old.csv": "n;id\n7;2\n"}), MEMBER),
}


@pytest.mark.parametrize("name", NOT_DOUBTFUL)
def test_another_key_a_title_or_an_envelope_is_never_doubtful(engine, name):
    content, changes = NOT_DOUBTFUL[name]
    result = redacted(engine, name, content, {"id": "7"}, **changes)
    assert (result.file, result.unreadable, result.doubtful) == (None, None, ())


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [("t.csv", "id,v\n1,a\n7", {}), ("t.txt", "id  v \n1   a \n7", {"widths": [4, 2]})],
)
def test_a_key_that_may_be_cut_off_is_doubtful(engine, name, content, format):
    result = redacted(engine, name, content, {"id": "7"}, format=format)
    assert (result.file, listed(result)) == (None, [(None, [3], True)])


@pytest.mark.parametrize(
    ("key", "type"),
    [
        ("eve.q+x@mail.example.com", "text"),
        ("AB-12", "text"),
        ("Quill, Eve M.", "text"),
        ("+47 555 01", "text"),
        ("2024-01-07", "date"),
    ],
)
def test_a_key_with_punctuation_is_found_beside_any_separator(engine, key, type):
    content = f"who\nx^{key}^y\nx~{key}\n1{key}1^y\n" + (f"see {key}: gone\n" if key[-1] != "." else "")
    result = redacted(engine, "t.csv", content, {"id": key}, columns={"id": type}, format={"delimiter": "|"})
    assert listed(result) == [(None, [2, 3, 5] if key[-1] != "." else [2, 3], True)]


def test_a_compound_key_is_doubtful_only_where_its_readable_columns_match(engine):
    changes = {"key": ["shop", "id"], "columns": {"shop": "text", "id": "integer", "v": "text"}}
    content = "shop,v,id\nnorth,a,Jr,7\nsouth,north,Jr,7\nnorth,7,8\nnorth,b,7\n"
    result = redacted(engine, "t.csv", content, {"shop": "north", "id": "7"}, **changes)
    assert (result.rows, listed(result)) == (1, [(None, [2], True)])


def test_a_line_with_too_many_words_for_a_compound_key_is_reported(engine):
    changes = {"key": ["id", "v"], "columns": {"id": "text", "v": "text"}}
    content = "text\n" + "^".join(f"w{n}" for n in range(600)) + "\n"
    assert "Line 2" in redacted(engine, "t.csv", content, {"id": "a", "v": "b"}, **changes).unreadable


def test_an_empty_cell_outside_the_key_is_read(engine):
    result = redacted(engine, "t.csv", "id,v,note\n1,,Quill\n2,x,Quill,y\n", {"v": "Quill"})
    assert (result.file, listed(result)) == (None, [(None, [3], True)])


def test_what_cannot_go_by_itself_stays_listed_and_the_rest_is_done(engine):
    members = {"t.csv": "id,v\n1,a\n70707,Quill\n", "a.html": "<html><p>1</p><p>70707</p></html>"}
    result = redacted(engine, "t.zip", zipped(members), doubtful="erase", **MEMBER)
    assert (result.rows, result.unreadable, listed(result)) == (1, None, [("a.html", [1], False)])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pages.jsonl", "\n".join(json.dumps({"data": page}) for page in ([ANN, QUILL], [ANN]))),
        ("headless.json", '[["70707", "Quill"], ["1", "a"]]'),
        ("comment.xml", '<a><row id="1" v="a"/><!-- <row id="70707" v="Quill"/> --></a>'),
    ],
    ids=["pages", "headless", "comment"],
)
def test_what_may_hold_other_rows_or_their_names_is_listed_but_never_removed(engine, name, content):
    for doubtful in "list", "erase":
        result = redacted(engine, name, content, doubtful=doubtful)
        assert (result.file, result.unreadable, listed(result)) == (None, None, [(None, [1], False)])


def test_another_layer_loses_only_its_doubtful_feature(engine, tmp_path):
    content = geopackage(tmp_path, t={"id": [1], "v": ["a"]}, old={"no": [70707, 2], "v": ["Quill", "b"]})
    result = redacted(engine, "t.gpkg", content, format={"records": "t"})
    assert (result.file, listed(result)) == (None, [("old", [1], True)])
    new = check(engine, "t.gpkg", content, 0, doubtful="erase", format={"records": "t"})
    assert stage(new, "t.gpkg", format={"records": "old"}, key="v", columns={"v": "text"}).rows == [("b",)]
