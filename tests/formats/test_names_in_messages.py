"""Messages name a file's unknown columns, but never a row's cells or keys that are data."""

import json

import pytest

from support.nested import opened
from support.staging import stage

PEOPLE = {"id": "text", "name": "text", "remark": "text"}


@pytest.mark.parametrize(
    "row",
    [
        "AB123456C,Some Secret,private matter",
        "AB123456C,name,secret",
        "x7,name,a secret matter",
        "id,Secretland,Big City",
        "secret,other,name",
        "17,secret,id,name,a@example.com",
    ],
)
def test_the_first_row_of_a_headerless_file_is_not_named(row):
    summary = stage(f"{row}\nZZ,Other,none\n", columns=PEOPLE).summary
    assert summary.problem.status == "held" and "secret" not in summary.model_dump_json().lower()


@pytest.mark.parametrize(
    ("header", "unknown"),
    [
        ("id,name,remark,Fee (2024),2025", ["Fee (2024)", "2025"]),
        ("id,name,Free Text", ["Free Text"]),
        ("id,full_name,comment", ["full_name", "comment"]),
        ("Id,Full Name,Comment", ["Full Name", "Comment"]),
    ],
)
def test_a_new_or_renamed_header_is_named(header, unknown):
    assert stage(f"{header}\n", columns=PEOPLE).summary.unknown_columns == unknown


@pytest.mark.parametrize(
    ("more", "unknown"),
    [
        ({"colour": "red", "addressLine2": "x"}, ["colour", "addressLine2"]),
        ({"shared_with": {"someone@example.com": "rw"}}, ["shared_with"]),
        ({"scores": {"ann": {"maths": 1}, "bo": {"maths": 2}}}, ["scores"]),
        (
            {"address": {"city": "a", "zip": 1, "A B": 2, "by": {"ann": 1}}},
            ["address.zip", "address.*", "address.by"],
        ),
        ({"someone@example.com": 1, "Ann Lee": 2, "Ann": 2, "u1234567": 3}, ["(not shown)"]),
    ],
)
def test_a_path_is_named_as_far_as_its_keys_are_fields(more, unknown):
    columns = {"id": "integer", "city": {"type": "text", "from": "address.city", "optional": True}}
    summary = stage(json.dumps([{"id": 1} | more]), "t.json", columns=columns).summary
    assert sorted(summary.unknown_columns) == sorted(unknown)


@pytest.mark.parametrize(
    ("file", "content", "records"),
    [
        ("t.json", '{"secret": {"id": 1, "v": "a"}, "bo": {"id": 2, "v": "b"}}', None),
        ("t.json", '{"secret": [{"id": 1}], "bo": [{"id": 2}]}', None),
        ("t.json", '{"secret": 1}', "items"),
        ("t.json", '[["A Secret", "v"], ["2", "b"]]', None),
        ("t.xml", "<r><secret><id>1</id></secret><bo><id>2</id></bo></r>", None),
        ("t.xml", "<r><secret>1</secret></r>", "row"),
        ("t.csv", "1,secret\n2,b\n", None),
    ],
)
def test_only_preview_shows_what_a_file_has_in_place_of_the_columns(embedded, tmp_path, file, content, records):
    assert "secret" not in stage(content, file, format={"records": records}).summary.model_dump_json().lower()
    embedded.config(format={"records": records})
    (tmp_path / file).write_text(content)
    assert "secret" in embedded.cli("preview", "t", str(tmp_path / file)).output.lower()


@pytest.mark.parametrize("optional", [True, False])
def test_a_rename_is_held_even_where_the_new_name_is_not_shown(embedded, optional):
    embedded.config(columns={"id": "integer", "fee": {"type": "integer", "optional": optional}})
    embedded.put("t_2024-01-01.json", json.dumps([{"id": n, "fee": n + 5} for n in range(20)]))
    embedded.put("t_2024-01-02.json", json.dumps([{"id": n, "by": {"secret": n + 5}} for n in range(20)]))
    said = embedded.run(code=1)
    assert ("whose values are now under" in said) == optional
    assert "secret" not in said + embedded.cli("status", "t").output


def test_add_makes_no_columns_of_keys_that_are_values():
    with opened('[{"id": 1, "shared_with": {"someone@example.com": "rw"}}]', "json") as table:
        assert (table.header, table.json_paths) == (["id", "shared_with"], {"shared_with"})


@pytest.mark.parametrize(
    ("keys", "unknown"),
    [
        (["MaryJones"], ["(not shown)"]),
        (["MaryJones", "JohnSmith"], ["(not shown)"]),
        (["mary_jones", "john_smith"], ["(not shown)"]),
        ([f"user{n}" for n in range(200)], ["(not shown)"]),
        (["note", "v", "v", "v"], ["note"]),
    ],
)
def test_keys_that_differ_from_record_to_record_are_not_named(keys, unknown):
    records = [{"id": n, "v": "a", "colour": "red", key: "3"} for n, key in enumerate(keys)]
    assert sorted(stage(json.dumps(records), "t.json").summary.unknown_columns) == sorted([*unknown, "colour"])
