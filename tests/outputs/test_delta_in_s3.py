"""The Delta output in S3, on moto. `tests/stores/test_ceph.py` tries it on a server that checks signatures."""

from datetime import timedelta

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from support.lakehouse import clickhouse
from tallybook.adapters.outputs.delta import log
from tallybook.adapters.outputs.delta.output import DeltaOutput
from tallybook.adapters.outputs.s3_folder import S3Folder
from tallybook.plugins import OutputError
from tallybook.testing import OutputSuite
from tallybook.testing.outputs import TABLE, versions, write


class TestDeltaInS3(OutputSuite):
    @pytest.fixture
    def entries(self, s3):
        return {"delta": f"s3://{s3.new_bucket()}/tables é+#1?/"}

    @pytest.fixture
    def make_foreign_table(self, entries):
        def make(name):
            url, options = log.reach(S3Folder(entries["delta"] + name))
            write_deltalake(url, pa.table({"id": [1]}), storage_options=options)

        return make


def test_a_bucket_with_versioning_keeps_nothing_of_the_past(s3, tmp_path):
    def stored():
        found = s3.client.list_object_versions(Bucket=bucket).get("Versions", [])
        return [
            s3.client.get_object(Bucket=bucket, Key=v["Key"], VersionId=v["VersionId"])["Body"].read() for v in found
        ]

    s3.client.put_bucket_versioning(Bucket=(bucket := s3.new_bucket()), VersioningConfiguration={"Status": "Enabled"})
    output = DeltaOutput(S3Folder(f"s3://{bucket}"), tmp_path, timedelta(days=7))
    output.probe()
    write(output, versions(("a", "Zebedee", None)), "first", None)
    write(output, versions(("b", "kept", None)), "second", "first")
    assert b"Zebedee" in b"".join(stored())
    assert output.forget_past(TABLE) == []
    assert b"Zebedee" not in b"".join(stored())
    assert clickhouse("deltaLake", f"s3://{bucket}/{TABLE}")["v"].to_pylist() == ["kept"]
    assert (output.drop(TABLE), stored()) == ([], [])


def test_a_missing_bucket_is_a_permanent_error(s3, tmp_path):
    with pytest.raises(OutputError, match="s3://absent/t_versions/: S3 answered NoSuchBucket") as raised:
        DeltaOutput(S3Folder("s3://absent"), tmp_path, timedelta()).find(TABLE)
    assert raised.value.permanent


def test_a_profile_gives_the_credentials_the_region_and_the_endpoint(s3, tmp_path, monkeypatch):
    (tmp_path / "aws").write_text(
        f"[profile lake]\nregion = eu-west-1\nendpoint_url = {s3.endpoint}\n"
        "aws_access_key_id = profile-key\naws_secret_access_key = profile-secret\n"
    )
    for name in "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION", "ENDPOINT_URL":
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    options = log.reach(S3Folder("s3://any"))[1]
    assert {"profile-key", "profile-secret", "eu-west-1", s3.endpoint} <= {*options.values()}
