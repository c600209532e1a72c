"""A server stops in the middle of a load. Afterwards the delivery arrives exactly once."""

import pytest

from tallybook.adapters.lake.s3 import S3Objects
from tallybook.adapters.ledger.base import Ledger
from tallybook.adapters.warehouse.postgres.adapter import PostgresWarehouse
from tallybook.load import stage

OUTAGES = {
    "Postgres, with the file copied": ("postgres", S3Objects, "upload"),
    "Postgres, with the file staged": ("postgres", stage.Stager, "stage"),
    "Postgres, with the rows written and not committed": ("postgres", PostgresWarehouse, "append"),
    "Postgres, with the rows committed": ("postgres", PostgresWarehouse, "commit"),
    "S3, with the file copied": ("s3", S3Objects, "upload"),
    "S3, with the file listed": ("s3", Ledger, "publish"),
    "S3, with the rows committed": ("s3", PostgresWarehouse, "commit"),
}


@pytest.mark.parametrize(("server", "owner", "method"), OUTAGES.values(), ids=OUTAGES)
def test_the_delivery_arrives_exactly_once(production, request, monkeypatch, server, owner, method):
    server, original = request.getfixturevalue(server), getattr(owner, method)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    production.settings(retries={"count": 0})
    production.day(1, "id,v\n1,a\n2,b\n")
    production.run()
    name = production.day(2, "id,v\n1,x\n3,c\n")

    def then_stop(*arguments):
        result = original(*arguments)
        monkeypatch.setattr(owner, method, original)
        server.stop()
        return result

    monkeypatch.setattr(owner, method, then_stop)
    try:
        output = production.run(code=1)
    finally:
        server.start()
    assert production.stores.postgres.PASSWORD not in output
    assert production.show() in ([(1, "a"), (2, "b")], [(1, "x"), (3, "c")])
    production.run()
    assert production.history()[2:] == [
        ("2024-01-02", "U", 1, "x"),
        ("2024-01-02", "D", 2, None),
        ("2024-01-02", "I", 3, "c"),
    ]
    assert production.status(name, "status", "delivery_sqn") == ("loaded", 2)
    production.cli("verify")
