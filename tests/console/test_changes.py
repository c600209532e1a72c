"""Changed rows: a source's, a delivery's and a decision's."""

import html
import re
from datetime import UTC, datetime

import pytest

from support.console import cells, serving
from support.site import ids
from tallybook.ui.console.contrast import contrast
from tallybook.ui.console.drawing import outlines
from tallybook.ui.report.templating import when

LONG = "x" * 3000
BY_VALUE = "id,change_indicator,column,old,new"


def follow(console, path, words):
    """Return the address of a page's last link with these words."""
    return html.unescape(re.findall(rf'href="([^"#]*)[^"]*"[^>]*>{words}', console.get(path).text)[-1])


def test_every_page_of_changes_is_searched_sorted_and_exported_as_chosen(site):
    site.config(columns={"id": "integer", "v": "text", "n": "decimal(4,1)"})
    site.day(1, "id,v,n\n1,a,1\n2,gone,2\n3,c,3\n4,d,4\n5,e,5\n")
    site.day(2, "id,v,n\n1,z,1\n3,c,9\n4,d,4\n5,e,5\n6,f,0\n")
    site.run()
    with serving(site.root) as console:
        for path in "/sources/t/diff", "/sources/t/deliveries/2":
            for query, keys in {
                "sort=-n": [3, 2, 1, 6],
                "q=a": [1],  # an old value
                "change=deleted&q=GONE": [2],
                "column=n": [3],
                "filter=n < 2&sort=-v": [1, 6],
                "change=inserted&filter=id = 1": [],
            }.items():
                shown = [row for row in cells(console.get(f"{path}?{query}")) if row[0].endswith(("ed", " v", " n"))]
                assert [int(row[1]) for row in shown if row[1].isdigit()] == keys
                exported = console.get(f"{path}?{query}&format=json").json()
                assert list(dict.fromkeys(row["id"] for row in exported)) == keys
            assert cells(console.get(f"{path}?column=n"))[0] == ["updated n", "3", "3.0 9.0", "c"]
            assert "Values of v c 1 f 1 gone 1 z 1" in console.text(f"{path}?values=v")
        for address, lines in {
            "deliveries/2?sort=id": "change_indicator,id,old_v,new_v,old_n,new_n "
            "U,1,a,z,1.0,1.0 D,2,gone,,2.0, U,3,c,c,3.0,9.0 I,6,,f,,0.0",
            "diff?sort=-id": f"{BY_VALUE} 6,I,v,,f 6,I,n,,0.0 3,U,n,3.0,9.0 2,D,v,gone, 2,D,n,2.0, 1,U,v,a,z",
            "diff?change=deleted": f"{BY_VALUE} 2,D,v,gone, 2,D,n,2.0,",
        }.items():
            assert console.get(f"/sources/t/{address}&format=csv").text.split() == lines.split()
        assert console.get("/sources/t/deliveries/2/retract?change=deleted&format=json").json()[0]["old_v"] == "f"
        assert "is not a date" in console.text("/sources/t/diff?to_known_at=soon", 400)


@pytest.mark.parametrize(
    ("config", "revised"),
    [
        ({}, [("U", "wrong", "right")]),
        pytest.param({"load": "delta", "valid_from": "at"}, [("U", "wrong", "right")], marks=pytest.mark.extended),
        pytest.param(
            {"load": "append", "key": None}, [("I", None, "right"), ("D", "wrong", None)], marks=pytest.mark.extended
        ),
    ],
    ids=["snapshots", "timed deltas", "no key"],
)
def test_a_correction_and_its_retraction_link_to_the_table_on_each_side(site, config, revised):
    site.config(columns={"id": "integer", "v": "text", "at": "date"}, **config)
    for value in "wrong", "right":
        name = site.day(1, f"id,v,at\n1,{value},2024-01-01\n2,same,2024-01-01\n")
        site.run()
    page = "/sources/t/deliveries/2"
    with serving(site.root) as console:

        def rows(words):
            return console.get(follow(console, page, words) + "&format=json").json()

        def differing():
            old, new = ("old", "new") if "key" in site.source else ("old_v", "new_v")
            return [(row["change_indicator"], row[old], row[new]) for row in rows("What differs")]

        assert [rows(f"The table {side}")[0]["v"] for side in ("before", "after")] == ["wrong", "right"]
        assert differing() == revised
        site.cli("retract", "t", name)
        assert [rows(f"The table {side}")[0]["v"] for side in ("before", "after")] == ["right", "wrong"]
        assert {new for *_, new in differing()} - {None} == {"wrong"}


def test_a_key_opens_its_file_at_that_key_and_the_bar_shows_deletes(embedded):
    embedded.day(1, ids(1, 200))
    embedded.day(2, ids(1, 50))
    embedded.run(code=1)
    with serving(embedded.root) as console:
        opened = console.get(follow(console, "/sources/t/key?id=170", "t_2024"))
        assert cells(opened)[0] == ["inserted", "170", "v170"]
        assert '<rect class="fate-deleted" x="25.0%" width="75.0%"' in console.get("/sources/t/deliveries/2").text


@pytest.mark.parametrize(
    ("old", "new", "marked"),
    [
        ("10.5", "11.5", None),
        ("New York", "Los Angeles", None),
        ("a b", "a b ", ("", "␣")),
        ("a b", "a\u00a0b", ("␣", "<U+00A0>")),
        ("", "\u200b", ("", "<U+200B>")),
        ("caf\u00e9", "cafe\u0301", ("\u00e9", "e<U+0301>")),
        ("bank", "b\u0430nk", ("a", "\u0430")),
        (f"{LONG}1{LONG}", f"{LONG}22{LONG}", ("1", "22")),
        (f"a{LONG}b", f"c{LONG}d", (f"a{'x' * 39}…{'x' * 39}b", f"c{'x' * 39}…{'x' * 39}d")),
    ],
    ids=range(9),
)
def test_the_part_that_differs_is_marked_unless_it_is_plain(old, new, marked):
    excerpts = contrast(old, new)
    assert (excerpts and tuple(excerpt.differing for excerpt in excerpts)) == marked


def test_shapes_and_far_differences_are_drawn_on_every_page(embedded):
    embedded.config(columns={"id": "integer", "v": "text", "shape": "geometry"})
    embedded.day(1, f'id,v,shape\n1,{LONG}<a,"POLYGON ((0 0, 1 0, 1 1, 0 0))"\n')
    embedded.day(2, f"id,v,shape\n1,{LONG}<b,POINT (2 2)\n")
    embedded.run()
    with serving(embedded.root) as console:
        for path in "key?id=1", "diff", "deliveries/2":
            drawn = console.get(f"/sources/t/{path}").text
            assert '<path class="was area" d="M8.0 112.0L60.0 112.0L60.0 60.0L8.0 112.0Z"/>' in drawn
            assert '<path class="point" d="M112.0 8.0h0"/>' in drawn
            assert re.search(r'd="M8 123v4h52.0v-4"/><text[^>]*>1<', drawn)
            assert f"…{'x' * 19}&lt;<mark>b</mark>" in drawn
        assert "1 changed" in console.text("/sources/t/columns")
    assert outlines(["POINT EMPTY", None]).paths == {}


@pytest.mark.parametrize(
    ("time", "shown"),
    [("09:30:00", "09:30:00"), ("09:30:59.000001", "09:31:00"), ("23:59:59.5", "23:59:59.500000")],
)
def test_a_shown_time_is_never_before_what_it_labels(time, shown):
    assert when(datetime.fromisoformat(f"2024-01-31T{time}").replace(tzinfo=UTC)) == f"2024-01-31 {shown}"
