"""Files in, and the same history, counts and rejects out as from the default engine."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.site import ids
from tallybook.staging import patches

COLUMNS = {"id": "integer", "v": "text", "amount": "decimal(38,2)"}
EVERY_TYPE = {"at": "timestamp", "on": "date", "x": "float", "ok": "boolean", "doc": "json"}


def records(day):
    """Each day drops a key, adds one and changes some. The second has a bad value, a duplicate and a conflict."""
    rows = [{"id": n, "v": f'a\n"{n}",\r\nb{day * (n % 9 == 0)}', "amount": f"{n}.5"} for n in range(day, 70 + day)]
    if day == 2:
        rows[40]["amount"] = "much"
        rows += [rows[3], rows[5] | {"v": "other"}]
    return rows


def as_csv(rows):
    quoted = (",".join('"' + str(cell).replace('"', '""') + '"' for cell in row.values()) for row in rows)
    return "\r\n".join([",".join(rows[0]), *quoted, ""]).encode()


def as_jsonl(rows):
    return "\n\n".join(map(json.dumps, rows)).encode()


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=25)
    return file.getvalue()


def days(write, ending, *numbers):
    return {f"t_2024-01-0{day}.{ending}": write(records(day)) for day in numbers}


def test_snapshots_in_csv_cut_within_quotes(twins):
    twins.config(columns=COLUMNS)
    twins.load(days(as_csv, "csv", 1, 2, 3))
    assert len(twins.pieces(2)) > 1
    assert twins.spark.rejects("line") == [(17,), (122,), (215,)]
    assert twins.spark.status("t_2024-01-02.csv", "duplicates", "inserted", "deleted") == (1, 1, 1)


@pytest.mark.parametrize(("write", "ending"), [(as_jsonl, "jsonl"), (as_parquet, "parquet")])
def test_snapshots_in_other_formats(twins, write, ending):
    twins.config(columns=COLUMNS)
    twins.load(days(write, ending, 1, 2))
    assert len(twins.pieces(2)) > 1


def test_a_lake_on_s3_and_postgres(twins_on_s3):
    twins_on_s3.config(columns=COLUMNS)
    twins_on_s3.load(days(as_csv, "csv", 1) | days(as_parquet, "parquet", 2))
    assert len(twins_on_s3.pieces(2)) > 1


def test_files_that_cannot_be_split(twins):
    twins.config(columns=COLUMNS)
    packed = days(lambda rows: gzip.compress(as_csv(rows)), "csv.gz", 1)
    twins.load(packed | days(lambda rows: as_csv(rows).decode().encode("utf-16"), "csv", 3))
    assert len(twins.pieces(2)) > 1


def test_a_late_file_and_a_correction(twins):
    twins.load({"t_2024-01-01.csv": ids(1, 60), "t_2024-01-03.csv": ids(3, 63)})
    twins.load({"t_2024-01-02.csv": ids(2, 61), "t_2024-01-03.csv": ids(3, 64)})


def test_deltas_with_values_of_every_type(twins):
    twins.config(load="delta", change_column="op", columns={"id": "integer"} | EVERY_TYPE)

    def row(n, op="U", x="0.1"):
        moments = {"at": "0001-02-03T04:05:06.789012Z", "on": "1582-10-10"}
        return {"id": n, "op": op, **moments, "x": x, "ok": "yes", "doc": '{"b": 1, "a": [12345678901234567890]}'}

    second = [*(row(n, "DU"[n % 2], x=n % 3 / 10) for n in range(10, 30)), row(11, "D"), row(12, "?"), row(99, "D")]
    twins.load({"t_2024-01-01.csv": as_csv([row(n) for n in range(20)]), "t_2024-01-02.csv": as_csv(second)})
    assert twins.spark.status("t_2024-01-02.csv", "rejected", "duplicates", "deleted") == (1, 2, 5)  # 12 stays


def test_an_append_with_a_title_a_ragged_row_and_a_total(twins):
    twins.config(load="append", key=None, columns={"name": "text", "n": "integer"})
    rows = "".join(f"same name,{n % 2}\n" for n in range(80))
    twins.load(
        {"t_2024-01-01.csv": f"\ufeffA report\n\nname;n\n{rows}a,1,2\nname,n\n{rows}Total,80\n".replace(";", ",")}
    )
    assert twins.spark.status("t_2024-01-01.csv", "rows", "inserted") == (162, 160)


def test_a_json_key_that_only_one_slice_has(twins):
    twins.config(columns={"id": "integer", "v": {"type": "text", "from": "a.v"}})
    rows = [{"id": n, "a": None, "padding": "x" * 20} for n in range(40)]
    twins.load({"t_2024-01-01.jsonl": as_jsonl([*rows, {"id": 40, "a": {"V": "late"}}]) + b'\n{"id": 41, "a'})
    assert twins.spark.show()[-1] == (40, "late")


def test_files_that_are_held_or_fail(twins):
    body = ids(1, 250)
    files = ["id,w\n" + body[5:], body.replace("200,v", '200,"v'), body.encode().replace(b"v240", b"\xff"), "id,v\n"]
    twins.load({f"t_2024-01-0{day}.csv": content for day, content in enumerate([ids(1, 5), *files], 1)}, code=1)
    assert [d["status"] for d in twins.spark.read("status", "t")] == ["loaded", "held", "failed", "failed", "held"]


def test_switching_engines_leaves_no_trace(twins, monkeypatch):
    monkeypatch.setattr(patches, "MIN_BYTES", 0)
    for day, engine in enumerate(["duckdb", "duckdb", "spark", "duckdb"], 1):
        twins.spark.config(engine=engine)
        twins.load({f"t_2024-01-0{day}.csv": ids(day, 250 + day)})
    assert any("/000002/" in key and key.endswith("added.parquet") for key in twins.spark.stores.lake_keys())
    assert len(twins.pieces(3)) > 1


def test_two_conventions_in_different_slices(twins):
    twins.config(columns={"id": "integer", "n": "decimal(8,2)", "day": "date"})
    middle = "".join(f"{n},1,2024-01-01\n" for n in range(2, 100))
    twins.load({"t_2024-01-01.csv": f'id,n,day\n1,12.000,13/01/2024\n{middle}100,"3,50",01/14/2024\n'}, code=1)
    [reason] = twins.spark.status("t_2024-01-01.csv", "reason")
    assert "n on line 101" in reason and "day on line 2 " in reason


def test_a_ragged_winner_whose_key_is_shifted(twins):
    twins.config(winner="last")
    rows = "v,id\n" + "".join(f"name {n},{n}\n" for n in range(1, 100))
    twins.load({"t_2024-01-01.csv": rows, "t_2024-01-02.csv": rows + "a,500,7\n100,100\n"})
    assert twins.spark.rejects("line") == [(8,), (101,)]


def test_regions_with_full_files_changes_and_row_times(twins):
    region = {"type": "text", "from_name": "^([a-z]+)_"}
    twins.config(
        load={"snapshot": "*_full_*", "delta": "*_changes_*"},
        scope=["region"],
        key=["region", "id"],
        valid_from="at",
        change_column="op",
        as_of={"column": "day"},
        columns={"region": region, "id": "integer", "v": "text", "at": "date"},
    )

    def file(day, *rows):
        return "op,id,v,at,day\n" + "".join(f"{row},2024-01-{day}\n" for row in rows)

    full = [f",{n},a,2024-01-01" for n in range(200)]
    changes = [f"U,{n},v{day},2024-01-0{day}" for day in (5, 3) for n in range(100)]
    twins.load(
        {
            "t_full_a.csv": file("02", *full),
            "u_full_a.csv": file("02", *full),
            "t_changes_a.csv": file("06", *changes, changes[0], "D,199,,2024-01-04", "U,7,far,2030-01-01"),
            "u_full_b.csv": file("08", *full[1:]),
        }
    )
    assert len(twins.pieces(1)) > 1
    assert twins.spark.status("t_changes_a.csv", "updated", "deleted", "duplicates", "rejected") == (200, 1, 1, 1)
    assert twins.spark.status("u_full_b.csv", "deleted", "unchanged") == (1, 199)


def test_shaping(twins):
    twins.config(
        key=["id", "month"],
        scope=["month"],
        unpivot={"match": "^m", "name": "month", "value": "v"},
        where="v > 0",
        columns={"id": {"type": "integer", "sql": "ltrim(code, '#')"}, "month": "text", "v": "integer"},
    )
    first = "".join(f"#{n},1,{int(n < 5)}\n" for n in range(300))
    second = "".join(f"#{n},1,0\n" for n in range(300)).replace("#2,1,0", "#2,1,0,0").replace("#290,1", "#290,x")
    twins.load({"t_2024-01-01.csv": "code,m1,m2\n" + first, "t_2024-01-02.csv": "code,m1,m2\n" + second})
    # The ragged row's key is 2 or, counted from its end, 1. Neither is deleted.
    assert twins.spark.status("t_2024-01-02.csv", "rows", "rejected", "filtered", "deleted") == (600, 3, 299, 3)


def test_wrong_values_are_held_alike(twins):
    twins.config(columns={"id": "integer", "amount": "decimal(38,2)", "doc": "json"})
    rows = ["#,#.5,[#]", "#,#50,[#]", "#,#.5,[]"]
    files = ("id,amount,doc\n" + "".join(row.replace("#", str(n)) + "\n" for n in range(1, 99)) for row in rows)
    twins.load({f"t_2024-01-0{day}.csv": content for day, content in enumerate(files, 1)}, code=1)
    assert [twins.spark.status(f"t_2024-01-0{day}.csv") for day in (2, 3)] == ["held", "held"]
