"""The Iceberg output in each type of catalog, in a folder and on S3."""

import shutil
from contextlib import closing

import boto3
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import tallybook
from support.iceberg_rest import TOKEN, RestCatalogServer
from support.lakehouse import clickhouse
from support.servers import free_port
from support.web import Reply, Web
from tallybook.adapters.outputs.base import Change, Found, OutputContext, OutputError
from tallybook.adapters.outputs.iceberg.entries import IcebergPlugin
from tallybook.testing import OutputSuite
from tallybook.testing.outputs import TABLE, files_in, records_in, records_of, rows_of, versions, write

pytestmark = pytest.mark.slow

ROWS = versions(("a", "1", 2), ("a", "2", None))


def opened(root, catalog, **entries):
    return closing(IcebergPlugin(iceberg=catalog, **entries).open(OutputContext(root, root)))


def make_table(catalog, name):
    catalog.create_namespace_if_not_exists("history")
    catalog.create_table(("history", name), pa.schema({"id": pa.int64()}))


class TestInSqlite(OutputSuite):
    @pytest.fixture
    def entries(self):
        return {"iceberg": "open é %41"}

    @pytest.fixture
    def make_foreign_table(self, project, entries):
        def make(name):
            (folder := project / entries["iceberg"]).mkdir()
            uri = f"sqlite:///{folder}/catalog.db".replace("%", "%25")
            make_table(SqlCatalog("default", uri=uri, warehouse=str(folder)), name)

        return make

    @pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
    def test_a_copied_or_moved_project_makes_the_table_anew(self, project, entries, carry):
        (project / "inbox/t_2024-01-01.csv").write_text("id,v\n1,Zebedee\n2,b\n")
        assert tallybook.open(project).run().ok
        carry(project, copy := project.with_name("copy"))
        original = files_in(project)

        assert tallybook.open(copy).run().ok
        folder = copy / entries["iceberg"] / "history" / TABLE
        assert len(list(folder.glob("data/*"))) == 1
        tallybook.open(copy).erase("t", 1, confirm=True)
        assert clickhouse("iceberg", folder)["v"].to_pylist() == ["b"]
        assert not any(b"Zebedee" in data for data in files_in(folder).values())
        assert files_in(project) == original


class TestInRest(OutputSuite):
    test_values_are_exact_or_their_column_is_refused = None  # the catalog has no part in that

    @pytest.fixture
    def server(self, tmp_path):
        with RestCatalogServer(tmp_path) as server:
            yield server

    @pytest.fixture
    def entries(self, server, monkeypatch):
        monkeypatch.setenv("CATALOG_LOGIN", TOKEN)
        return {"iceberg": {"uri": server.url, "token": "${CATALOG_LOGIN}"}}

    @pytest.fixture
    def make_foreign_table(self, server):
        return lambda name: make_table(server.catalog, name)

    def test_a_catalog_need_not_stage_tables(self, server, output):
        server.can_stage = False
        write(output, ROWS, "first", None)
        output.probe()
        assert (output.find(TABLE), records_in(output, ROWS)) == (Found("first"), records_of(ROWS))
        assert server.catalog.list_tables("history") == [("history", TABLE)]

    def test_a_wrong_token_is_a_lasting_error(self, server, tmp_path):
        with opened(tmp_path, {"uri": server.url, "token": "wrong-token"}) as output:
            with pytest.raises(OutputError, match="refused the login") as raised:
                write(output, ROWS, "first", None)
            assert raised.value.permanent and "wrong-token" not in str(raised.value)


class TestInGlue(OutputSuite):
    test_values_are_exact_or_their_column_is_refused = None

    @pytest.fixture
    def bucket(self, s3):
        s3.client.put_bucket_versioning(Bucket=(name := s3.new_bucket()), VersioningConfiguration={"Status": "Enabled"})
        return name

    @pytest.fixture
    def entries(self, bucket):
        return {"iceberg": {"type": "glue", "warehouse": f"s3://{bucket}/open"}, "schema": bucket.upper()}

    @pytest.fixture
    def make_foreign_table(self, bucket):
        def make(name):
            (glue := boto3.client("glue")).create_database(DatabaseInput={"Name": bucket})
            glue.create_table(DatabaseName=bucket, TableInput={"Name": name, "Parameters": {"classification": "csv"}})

        return make

    def test_no_version_is_left_of_the_past_and_lost_files_are_written_again(self, output, s3, bucket):
        def stored():
            return s3.client.list_object_versions(Bucket=bucket).get("Versions", [])

        def write_whole(position, previous):
            output.write("T_versions", Change(rows_of(ROWS), None, position, previous, ("id",), "valid_to"))

        write_whole("first", None)
        write_whole("second", "first")
        assert output.forget_past("T_versions") == []
        assert (
            sorted(found["Key"].rpartition(".")[2] for found in stored()) == ["avro"] * 2 + ["json"] + ["parquet"] * 2
        )
        assert len(clickhouse("iceberg", f"s3://{bucket}/open/{bucket}.db/t_versions")) == 2

        for key in s3.keys(bucket):
            s3.client.delete_object(Bucket=bucket, Key=key)
        assert output.find("T_versions") is None
        write_whole("third", None)
        assert output.find("T_versions") == Found("third")
        assert (output.drop("T_versions"), stored()) == ([], [])


def test_a_rest_catalog_hands_out_the_way_to_its_bucket(tmp_path, s3, monkeypatch):
    storage = {"s3.endpoint": s3.endpoint, "s3.region": "us-east-1"}
    storage |= {"s3.access-key-id": "handed-out-id", "s3.secret-access-key": "handed-out-secret"}
    bucket = s3.new_bucket()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with (
        RestCatalogServer(tmp_path, f"s3://{bucket}", storage) as server,
        opened(tmp_path, {"uri": server.url, "token": TOKEN}) as output,
    ):
        write(output, ROWS, "first", None)
        assert records_of(server.catalog.load_table(("history", TABLE)).scan().to_arrow()) == records_of(ROWS)
        assert (output.drop(TABLE), s3.keys(bucket)) == ([], [])


@pytest.mark.parametrize("missing", ["iceberg_tables", "iceberg_namespace_properties"])
def test_a_catalog_that_a_kill_has_left_half_made_is_finished(tmp_path, missing):
    uri = f"sqlite:///{tmp_path}/catalog.db"
    with closing(SqlCatalog("default", uri=uri)) as catalog, catalog.engine.begin() as connection:
        connection.exec_driver_sql(f"DROP TABLE {missing}")
    with opened(tmp_path, {"uri": uri, "warehouse": "open"}) as output:
        assert (output.find(TABLE), output.forget_past(TABLE)) == (None, [])
        write(output, ROWS, "first", None)
        assert output.find(TABLE) == Found("first")


def test_a_bucket_that_cannot_be_used_leaves_the_catalog_unmade(tmp_path, s3):
    with opened(tmp_path, {"uri": "sqlite:///catalog.db", "warehouse": "s3://no-such-bucket"}) as output:
        with pytest.raises(OutputError, match="NoSuchBucket") as raised:
            write(output, ROWS, "first", None)
        assert raised.value.permanent and not any(tmp_path.iterdir())


def test_a_login_that_glue_refuses_is_a_lasting_error_at_once(tmp_path):
    with Web() as glue, opened(tmp_path, {"type": "glue", "glue.endpoint": glue.url}) as output:
        glue.routes["/"] = Reply({"__type": "UnrecognizedClientException", "Message": "made-up-key-id"}, 400)
        with pytest.raises(OutputError, match="answered UnrecognizedClientException") as raised:
            output.find(TABLE)
        assert raised.value.permanent and "made-up" not in str(raised.value) and len(glue.requests) == 1


def test_a_catalog_in_postgres(tmp_path, postgres):
    uri = postgres.new_database()
    with opened(tmp_path, {"uri": uri, "warehouse": "open", "name": "acme"}, schema="a.b") as output:
        assert output.find(TABLE) is None
        write(output, ROWS, "first", None)
    with closing(SqlCatalog("acme", uri=uri)) as catalog:
        assert records_of(catalog.load_table(f"a.b.{TABLE}").scan().to_arrow()) == records_of(ROWS)
    with opened(tmp_path, {"uri": uri.replace(postgres.PASSWORD, "wrong-password"), "warehouse": "open"}) as output:
        with pytest.raises(OutputError, match="refused the login") as raised:
            output.find(TABLE)
        assert raised.value.permanent and "wrong-password" not in str(raised.value)
