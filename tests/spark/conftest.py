"""One cluster of two executors serves all of these tests. `make test-spark` runs them."""

import shlex

import pytest

from support.servers import free_port
from support.site import Site
from support.stores import Embedded, Production
from tallybook.load.spark import distributed_compare, slicing
from tallybook.load.spark.session import session
from tallybook.model.manifest import Manifest

MASTER = "local-cluster[2,1,1024]"


@pytest.fixture(scope="session")
def connect_port():
    return free_port()


@pytest.fixture(scope="session")
def cluster(s3, connect_port, tmp_path_factory):
    """It serves Spark Connect too. The executors inherit this environment, and with it the way to the S3 server."""
    options = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": connect_port,
        "spark.local.dir": tmp_path_factory.mktemp("spark"),
    }
    arguments = [f"--conf={name}={value}" for name, value in options.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_SUBMIT_ARGS", shlex.join([*arguments, "pyspark-shell"]))
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")  # for a quick start
        spark = session(MASTER)
    yield spark
    spark.stop()


@pytest.fixture(autouse=True)
def _small_shares(monkeypatch):
    """So that a file of two kilobytes is split, and its keys fall into several buckets."""
    monkeypatch.setenv("TALLYBOOK_SPARK", MASTER)
    monkeypatch.setattr(slicing, "SLICE_BYTES", 600)
    monkeypatch.setattr(distributed_compare, "BUCKET_ROWS", 40)


class Twins:
    """Two projects that get the same files: one is loaded by the default engine, and one by Spark."""

    def __init__(self, root, stores=None):
        self.plain = Site(root / "plain", Embedded(root / "plain"))
        self.spark = Site(root / "spark", stores or Embedded(root / "spark"))
        self.spark.config(engine="spark")

    def config(self, **entries):
        for site in self.plain, self.spark:
            site.config(**entries)

    def load(self, files, code=0):
        """Loads them in both, and requires the same outcome."""
        for site in self.plain, self.spark:
            for name, content in files.items():
                site.put(name, content)
            site.run(code)
        assert _statuses(self.spark) == _statuses(self.plain)
        for command in "history", "rejects":
            assert self.spark.read(command, "t") == self.plain.read(command, "t")
        assert _findings(self.spark) == _findings(self.plain)
        assert _unlisted(self.spark) == set()
        self.spark.cli("verify")

    def pieces(self, sqn):
        return [key for key in self.spark.stores.lake_keys() if f"/{sqn:06}/" in key and key.endswith("/rows.parquet")]


def _statuses(site):
    return [delivery | {"found_at": None, "replaced_at": None} for delivery in site.read("status", "t")]


def _staged(site):
    keys = [key for key in site.stores.lake_keys() if "/manifests/" in key]
    return [
        (m, *item)
        for m in map(Manifest.model_validate_json, map(site.stores.read_lake, keys))
        for item in m.staged.items()
    ]


def _findings(site):
    return [staged.model_dump(exclude={"checksums", "dialect", "base", "dropped"}) for _, _, staged in _staged(site)]


def _unlisted(site):
    """Parquet files in the lake that no manifest names."""
    named = {f"t/staged/{f}/{m.sqn:06}/{name}.parquet" for m, f, staged in _staged(site) for name in staged.checksums}
    return {key for key in site.stores.lake_keys() if key.endswith(".parquet") and "/raw/" not in key} - named


@pytest.fixture
def twins(tmp_path, cluster):
    return Twins(tmp_path)


@pytest.fixture
def twins_on_s3(tmp_path, cluster, postgres, s3):
    stores = Production(postgres, s3)
    yield Twins(tmp_path, stores)
    stores.close()
