"""Erasing a key changes nothing that any config could read of another key: random files, read by later configs."""

import gzip
import json
import random

import pytest

from support.files import parquet, xlsx, zipped
from support.redacting import element, geopackage, redacted, shapefile, unpacked
from support.staging import stage

FLAT = {"columns": {"id": "integer", "v": "text", "n": "integer"}}
OBJECTS = {"columns": {"id": "integer", "address": "json", "items": "json"}}
ITEMS = {
    "key": ["id", "item"],
    "explode": "items",
    "columns": {"id": "integer", "item": {"type": "text", "from": "items.name"}},
}
PRICES = [["sku", "price"], ["A", 7], ["B", 250]]
PRICE_COLUMNS = {"price": [7, 250], "sku": ["A", "B"]}


def prices(**format):
    return {"key": "sku", "columns": {"sku": "text", "price": "integer"}, "format": format}


def people(chance):
    """Key 7 is Quill, anywhere among others whose cells are full of sevens."""
    keys = [7, *chance.sample([1, 2, 17, 70, 77], chance.randint(0, 5))]
    chance.shuffle(keys)
    return [
        {
            "id": key,
            "v": (name := "Quill" if key == 7 else chance.choice(["7", "no 7", "Ann"])),
            "n": chance.choice([7, 1200]),
            "address": {"id": 7, "street": name},
            "items": [{"name": f"{name}{n}", "id": 7} for n in range(chance.randint(2, 3))],
        }
        for key in keys
    ]


def files(chance, folder):
    """Yield a file's name and content, its `format`, and the later configs that read more of it."""
    records = people(chance)
    rows = [["id", "v", "n"], *([record["id"], record["v"], record["n"]] for record in records)]
    columns = {name: [record[name] for record in records] for name in records[0]}
    flat = {name: columns[name] for name in rows[0]}
    footer = chance.choice(["", f"TRL,{len(records)}\n", f"Total,,{sum(columns['n'])}\n", "\nPage 7 of 7\n"])
    lines = [",".join(map(str, row)) + chance.choice(["\n"] * 4 + [",7\n"] * (row[0] != "id")) for row in rows]
    text = chance.choice(["", "Week 7\n\n"]) + "".join(lines) + footer
    fixed = "".join("{:<4}{:<6}{:<5}\n".format(*row) for row in rows)
    envelope = {"page": 7, "prices": [{"sku": "A", "price": 7}], "data": records, "count": 7}
    shape = {"type": "Point", "coordinates": [7, 7]}
    features = [{"type": "Feature", "properties": record, "geometry": shape} for record in records]
    nested = [FLAT, OBJECTS, ITEMS]
    yield "t.csv.gz", gzip.compress(text.encode()), {}, [FLAT]
    yield "t.txt", fixed[: chance.choice([None, -1])], {"widths": [4, 6, 5]}, [FLAT]
    yield "t.json", json.dumps(envelope, indent=1), {"records": "data"}, [*nested, prices(records="prices")]
    yield "t.jsonl", "\n".join(map(json.dumps, records)), {}, nested
    yield "t.geojson", json.dumps({"type": "FeatureCollection", "features": features}), {}, [OBJECTS]
    yield "t.xml", element("a", {"page": 7, "rows": {"row": records}}), {"records": "row"}, nested
    yield "t.parquet", parquet(**columns), {}, nested
    yield "t.xlsx", xlsx(prices=PRICES, data=[*rows, ["T", len(records)]]), {}, [FLAT, prices(sheet="prices")]
    yield "t.zip", zipped({"p.xlsx": xlsx(PRICES), "t.csv": text}), {"member": "t.csv"}, [prices(member="p.xlsx")]
    yield "t.gpkg", geopackage(folder, t=flat, p=PRICE_COLUMNS), {"records": "t"}, [FLAT, prices(records="p")]
    maps = zipped(shapefile(folder, "t", flat) | shapefile(folder, "p", PRICE_COLUMNS))
    yield "maps.zip", maps, {"member": "t.shp"}, [FLAT, prices(member="p.shp")]


@pytest.mark.parametrize("seed", range(2))
def test_later_configs_read_the_other_keys_as_they_would_have(engine, tmp_path, seed):
    for name, content, format, later in files(random.Random(seed), tmp_path):
        result = redacted(engine, name, content, {"id": "7"}, format=format)
        assert (result.rows, result.unreadable) == (1, None), name
        new = result.file.read_bytes()
        result.file.unlink()
        assert b"Quill" not in unpacked(new), name
        for config in later:
            before, after = (stage(data, name, **{"format": format} | config) for data in (content, new))
            assert (before.summary.problem, after.summary.problem) == (None, None), name
            assert after.rows == [row for row in before.rows if row[0] != "7"], name
            assert after.rejects == [reject for reject in before.rejects if "Quill" not in str(reject)], name
