"""A folder as one delivery."""

import gzip
import io
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.site import ids

DAY = "2024-01-01"


@pytest.fixture
def site(embedded):
    embedded.config(files="inbox/*/*", parts=True)
    return embedded


def deliver(site, parts, folder=DAY, marker="_SUCCESS"):
    for name, content in (parts | ({marker: ""} if marker else {})).items():
        site.put(f"{folder}/{name}", content)


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def test_parts_of_any_format_are_one_table_once_the_marker_is_there(site):
    parts = {
        "0.csv": "id,v\n1,a\n2, \n",
        "1.csv.gz": gzip.compress(b"V;ID\nc;3\n"),
        "2.csv": "",
        "3.csv.gz": gzip.compress(b""),
        "4.csv": "id,v\n",
        "5.jsonl": '{"id": 4, "v": ""}\n',
        "6.jsonl": '{"id": 5}\n',
        "7.parquet": parquet(v=["f"], id=[6]),
    }
    deliver(site, parts | {".0.csv.crc": "x", "_started_1": "x"}, marker=None)
    site.run()
    assert site.read("status", "t") == []
    deliver(site, {})
    site.run()
    assert site.show() == [(1, "a"), (2, None), (3, "c"), (4, ""), (5, None), (6, "f")]
    with zipfile.ZipFile(next(site.root.glob(f"data/lake/t/raw/000001/*/{DAY}"))) as raw:
        kept = {name: raw.read(name) for name in raw.namelist()[1:]}
    assert kept == {name: data.encode() if isinstance(data, str) else data for name, data in parts.items()}
    site.cli("verify")


def test_rejects_duplicates_and_deletes_are_of_the_whole(site):
    deliver(site, {"a.csv": ids(1, 2), "b.csv": ids(3, 5)})
    deliver(site, {"a.csv": "id,v\n3,v3\n1,v1\n4,x\n", "b.csv": "id,v\n1,v1\n4,y\n5,v5,extra\n"}, "2024-01-02")
    site.run()
    assert site.status("2024-01-02", "rows", "rejected", "duplicates", "deleted") == (6, 3, 1, 1)
    found = {(line, reason.rpartition(" (")[2]) for line, reason in site.rejects("line", "reason")}
    assert found == {(4, "in the part a.csv)"), (3, "in the part b.csv)"), (4, "in the part b.csv)")}


def test_a_rewritten_folder_is_a_correction_only_under_a_new_marker(site):
    deliver(site, parts := {"a.csv": ids(1, 2), "b.csv": ids(3, 4)})
    site.run()
    deliver(site, parts)
    site.run()
    (site.root / "inbox" / DAY / "b.csv").unlink()
    site.run()
    site.put(f"{DAY}/a.csv", ids(1, 3))
    site.run()
    assert len(site.read("status", "t")) == 1
    deliver(site, {})
    assert "It lacks a part" in site.run(code=None)
    site.cli("accept", "t", DAY)
    assert [(d["status"], d["rows"]) for d in site.read("status", "t")] == [("replaced", 4), ("loaded", 3)]


def test_a_part_that_is_newer_than_the_marker_is_waited_for(site):
    site.put(f"{DAY}/_SUCCESS", "", "2024-01-01T00:00:00+00:00")
    site.put(f"{DAY}/a.csv", ids(1, 2))
    assert "a.csv is newer than its _SUCCESS" in site.run()
    assert site.read("status", "t") == []


@pytest.mark.parametrize(
    ("content", "status"), [("id,other\n3,x\n", "held"), (gzip.compress(b"id,v\n", mtime=0)[:-5], "failed")]
)
def test_a_bad_part_stops_the_whole_and_is_named(site, content, status):
    deliver(site, {"a.csv": ids(1, 2), "b.csv": content})
    site.run(code=1)
    assert site.status(DAY) == status
    assert site.status(DAY, "reason")[0].startswith("In the part b.csv: ")


@pytest.mark.parametrize(
    ("files", "folder", "part", "name"),
    [
        ("inbox/**", "2024/01/01", "b.csv", "2024/01/01"),
        ("inbox/**/*.csv", "2024/01/01", "b.csv", "2024/01/01"),
        ("inbox/*/**", DAY, "region=north/b.csv", DAY),
        ("inbox/export/*.csv", "export", "b.csv", "export"),
    ],
)
def test_which_folder_is_the_delivery(site, files, folder, part, name):
    site.config(files=files, parts="done.csv")
    deliver(site, {"a.csv": ids(1, 2), part: ids(3, 4)}, folder, marker="done.csv")
    site.run()
    assert site.status(name, "status", "rows") == ("loaded", 4)


def test_wrangle_gets_each_part(site):
    (site.root / "source_defs").mkdir()
    (site.root / "source_defs/t.py").write_text(
        "import pandas as pd\ndef wrangle(file):\n    return pd.DataFrame({'id': [file.read_text()], 'v': file.name})"
    )
    deliver(site, {"a.txt": "1", "b.txt": "2"})
    site.run()
    assert site.show() == [(1, "a.txt"), (2, "b.txt")]
