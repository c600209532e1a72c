"""What the entries of an Iceberg output may be, and where they lead."""

from pathlib import Path

import pytest
from pydantic import ValidationError

from tallybook.adapters.outputs.iceberg.entries import IcebergPlugin


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ({"iceberg": "s3://acme/open"}, "give a folder, or a catalog's properties"),
        ({"iceberg": {"warehouse": "open"}}, "needs its `type`"),
        ({"iceberg": {"type": "hive"}}, "not a type of catalog"),
        ({"iceberg": {"type": "rest"}}, "needs its `uri`"),
        ({"iceberg": {"type": "glue", "s3": {"region": "x"}}}, "takes one value"),
        ({"iceberg": {"type": "glue", "s3.role-arn": "x"}}, "is not supported"),
        ({"iceberg": "open", "schema": "../other"}, "a namespace is a name"),
    ],
)
def test_a_mistake_is_named(entries, problem):
    with pytest.raises(ValidationError, match=problem):
        IcebergPlugin(**entries)


def test_an_address_tells_places_apart_and_holds_no_secret():
    catalogs = [
        "open",
        {"uri": "sqlite:///open/catalog.db", "warehouse": "open", "name": "other"},
        {"uri": "sqlite:///open/catalog.db", "warehouse": "elsewhere"},
        {"uri": "postgresql://us:hunter2@db/a?password=hunter2"},
        {"uri": "postgresql://us:hunter2/?@db/b"},
        {"uri": "https://catalog", "warehouse": "a", "credential": "us:hunter2"},
        {"type": "glue", "s3.secret-access-key": "hunter2"},
        {"type": "glue", "glue.id": 123},
        {"uri": "${CATALOG}"},
    ]
    addresses = {IcebergPlugin(iceberg=c, schema=schema).address() for c in catalogs for schema in ("a", "b")}
    assert len(addresses) == 2 * len(catalogs) and "hunter2" not in str(addresses)
    spelled_out = {"type": "sql", "name": "default", "uri": "sqlite:///open/catalog.db", "warehouse": "open/"}
    assert IcebergPlugin(iceberg=spelled_out).address() == IcebergPlugin(iceberg="open").address()


@pytest.mark.parametrize(
    ("catalog", "path"),
    [
        ("open", "/project/open"),
        ({"uri": "sqlite:///catalog.db", "warehouse": "file:///tables"}, "/tables"),
        ({"uri": "sqlite:////catalog.db", "warehouse": "open"}, "/catalog.db"),
        ({"uri": "sqlite:///catalog.db", "warehouse": "s3://acme"}, None),
        ({"uri": "postgresql://db/a", "warehouse": "open"}, None),
    ],
)
def test_tables_are_in_a_project_only_with_their_catalog(catalog, path):
    assert IcebergPlugin(iceberg=catalog).local_path(Path("/project")) == (path and Path(path))
