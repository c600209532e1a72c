"""A destruction leaves nothing in a bucket: no old version, no delete marker and no part of an upload."""

from datetime import UTC, datetime, timedelta

import pytest

from support.site import ids
from tallybook.adapters.lake import open_store
from tallybook.adapters.warehouse.duckdb import DuckDBWarehouse

SECRET = b"Quillfeather"
ERASE = ("erase", "t", "--key", "7", "--confirm")


@pytest.fixture
def site(embedded, s3):
    """A lake in a bucket with versioning and Object Lock, with the secret in two files."""
    embedded.bucket = bucket = s3.new_bucket(ObjectLockEnabledForBucket=True)
    embedded.settings(lake=f"s3://{bucket}/lake")
    for day in 1, 2:
        embedded.day(day, f"{ids(1, day)}7,{SECRET.decode()}\n")
    embedded.run()
    return embedded


def versions(s3, bucket):
    listed = s3.client.list_object_versions(Bucket=bucket, Prefix="lake/t/").get("Versions", [])
    return [{"Bucket": bucket, "Key": found["Key"], "VersionId": found["VersionId"]} for found in listed]


def holders(s3, bucket):
    return [found for found in versions(s3, bucket) if SECRET in s3.client.get_object(**found)["Body"].read()]


def test_a_legal_hold_keeps_only_its_version_and_a_run_finishes_once_it_is_lifted(site, s3, monkeypatch):
    held = holders(s3, site.bucket)[0]
    s3.client.put_object_legal_hold(**held, LegalHold={"Status": "ON"})
    output = site.cli(*ERASE, code=1).output
    assert "legal hold under Object Lock" in output
    assert "s3:" not in output.replace("s3://", "")
    assert holders(s3, site.bucket) == [held]
    assert held["Key"] not in s3.keys(site.bucket)  # its delete marker stays

    monkeypatch.setattr(DuckDBWarehouse, "clear_free_space", None)  # that part is done
    assert "legal hold" in site.run(code=1)
    s3.client.put_object_legal_hold(**held, LegalHold={"Status": "OFF"})
    site.run()
    assert not holders(s3, site.bucket)
    site.cli("verify")


@pytest.mark.parametrize("command", [("remove", "t", "--confirm"), ("rename", "t", "u")], ids=lambda c: c[0])
def test_a_locked_version_is_not_forgotten_when_its_source_is_removed_or_renamed(site, s3, command):
    held = holders(s3, site.bucket)[0]
    s3.client.put_object_legal_hold(**held, LegalHold={"Status": "ON"})
    is_removed = command[0] == "remove"
    assert "legal hold" in site.cli(*command, code=int(is_removed)).output
    again = command if is_removed else ("erase", "u", *ERASE[2:])
    assert "legal hold" in site.cli(*again, code=1).output
    s3.client.put_object_legal_hold(**held, LegalHold={"Status": "OFF"})
    site.cli(*again)
    assert not holders(s3, site.bucket)


def test_a_key_that_is_only_in_a_copy_which_a_killed_fetch_left_is_erased(site, s3):
    s3.put(site.bucket, "lake/t/raw/000003/0123/t.csv", b"id,v\n8,Thistledown\n")
    site.cli("erase", "t", "--key", 8, "--confirm")
    assert not [found for found in versions(s3, site.bucket) if "000003" in found["Key"]]


def test_retention_is_named_with_its_end_unless_the_version_is_newer_than_the_destruction(site, s3):
    for content in b"1", b"2":
        s3.put(site.bucket, "lake/t/note", content)
    [_, old] = [found for found in versions(s3, site.bucket) if found["Key"] == "lake/t/note"]
    s3.client.put_object_retention(**old, Retention={"Mode": "COMPLIANCE", "RetainUntilDate": "2999-01-02T00:00:00Z"})
    store = open_store(f"s3://{site.bucket}/lake", site.root)
    assert store.remove_old_versions("t", datetime.now(UTC) - timedelta(hours=1)) == []
    [left] = store.remove_old_versions("t")
    assert "1 old version, of note. The cause is retention under Object Lock, until 2999-01-02" in left


@pytest.mark.parametrize(
    "command",
    [ERASE, ("purge", "t", "t_2024-01-02.csv", "--confirm"), ("remove", "t", "--confirm")],
    ids=lambda c: c[0],
)
def test_unfinished_uploads_and_delete_markers_go_but_not_those_of_another_source(site, s3, command):
    for key in "lake/t/raw/000003/t.csv", "lake/t2/raw/000001/t.csv":
        upload = s3.client.create_multipart_upload(Bucket=site.bucket, Key=key)["UploadId"]
        s3.client.upload_part(Bucket=site.bucket, Key=key, UploadId=upload, PartNumber=1, Body=SECRET)
    site.cli(*command)
    assert [upload["Key"] for upload in s3.client.list_multipart_uploads(Bucket=site.bucket)["Uploads"]] == [key]
    assert "DeleteMarkers" not in s3.client.list_object_versions(Bucket=site.bucket, Prefix="lake/t/")
    assert len(versions(s3, site.bucket)) == len(s3.keys(site.bucket, "lake/t/"))
