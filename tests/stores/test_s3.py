"""S3 as origin and as lake."""

import tempfile

import pytest

from support.site import ids
from tallybook.adapters.lake import objects
from tallybook.adapters.origins.s3 import S3Origin


@pytest.fixture
def upload(production, s3):
    production.config(files=f"s3://{production.stores.bucket}/in box/*.csv")
    return lambda name, content: s3.put(production.stores.bucket, f"in box/{name}", content)


def test_objects_are_delivered_corrected_and_never_fetched_twice(production, upload, monkeypatch):
    for name in "a+b é_2024-01-01.csv", "below/t_2024-01-02.csv", "t_2024-01-03.csv.part", "folder.csv/":
        upload(name, "id,v\n1,a\n")
    production.run()
    upload("a+b é_2024-01-01.csv", "id,v\n1,b\n")
    production.run()
    assert [d["status"] for d in production.read("status", "t")] == ["replaced", "loaded"]
    monkeypatch.delattr(S3Origin, "fetch")
    for store in "warehouse", "ledger":
        production.stores.drop(store)
    production.run()
    assert production.history() == [("2024-01-01", "I", 1, "b")]


def test_a_pattern_that_covers_the_lake_does_not_load_it(production, upload):
    production.config(files=f"s3://{production.stores.bucket}/**/*.csv")
    upload("t_2024-01-01.csv", ids(1, 2))
    production.run()
    production.run()
    assert [d["name"] for d in production.read("status", "t")] == ["in box/t_2024-01-01.csv"]


def test_an_object_that_changes_after_the_listing_waits_for_the_next_run(production, upload, monkeypatch):
    upload("t_2024-01-01.csv", ids(1, 2))
    listing = S3Origin.listing
    with monkeypatch.context() as patch:
        patch.setattr(S3Origin, "listing", lambda self: [listing(self), upload("t_2024-01-01.csv", ids(1, 3))][0])
        assert "changed" in production.run()
    assert production.read("status", "t") == []
    production.run()
    assert production.status("t_2024-01-01.csv", "delivery_sqn", "rows") == (1, 3)


def test_a_large_file_goes_up_in_parts_and_no_copy_stays(production, upload, s3, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    monkeypatch.setattr(objects, "MAX_KEPT_BYTES", 0)
    for day in 1, 2:
        upload(f"t_2024-01-0{day}.csv", "id,v\n" + "".join(f"{n},{'x' * 900}\n" for n in range(10_000 + day)))
    production.run()
    [key] = [key for key in production.stores.lake_keys() if "/raw/000001/" in key]
    raw = s3.client.head_object(Bucket=production.stores.bucket, Key=f"lake/{key}")
    assert raw["ETag"].endswith('-2"')
    assert production.status("t_2024-01-02.csv", "inserted", "unchanged") == (1, 10_001)
    assert not list(scratch.glob("tallybook-*"))


def test_a_missing_bucket_is_named_and_a_login_in_the_address_is_not(production):
    production.settings(retries={"count": 0})
    production.config(files="s3://no-such-bucket/*.csv")
    assert "NoSuchBucket" in production.run(code=1)
    production.config(files="s3://key:s3cret@bucket/*.csv")
    assert "s3cret" not in production.run(code=2)
