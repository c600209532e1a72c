"""boto3's optional checksums are for AWS, since many other S3 servers lack them."""

import hashlib

import pytest
import trustme

from support.web import Reply, Web
from tallybook.core.s3_bucket import Bucket


def test_an_upload_to_another_server_is_plain_and_signed(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    (file := tmp_path / "file").write_text("rows")
    with Web(authority.issue_cert("127.0.0.1")) as web:
        web.routes["/lake/key"] = Reply(headers={"ETag": '"1"'})
        monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        Bucket("s3://lake").client.upload_file(str(file), "lake", "key")
    [request] = web.requests
    assert request.body == "rows"
    assert not [name for name in request.headers if "checksum" in name.lower() or "trailer" in name.lower()]
    assert request.headers["X-Amz-Content-SHA256"] == hashlib.sha256(b"rows").hexdigest()


@pytest.mark.parametrize("reason", ["aws", "variable", "profile"])
def test_checksums_stay_on_for_aws_and_where_they_are_asked_for(tmp_path, monkeypatch, reason):
    if reason == "aws":
        monkeypatch.delenv("AWS_ENDPOINT_URL")  # creating a client sends nothing
    elif reason == "variable":
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    else:
        (tmp_path / "config").write_text("[default]\nrequest_checksum_calculation = when_supported\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert Bucket("s3://lake").client.meta.config.request_checksum_calculation == "when_supported"
