"""A connection string is never taken for a path, and never quoted."""

import pytest

from support.site import ids
from tallybook.config.settings import Settings
from tallybook.errors import ConfigError

MISTAKES = [
    "host=127.0.0.1 port=1 user=u password=s3cret dbname=x",
    "user = u password = 's3cret'",
    "dbname=s3cret",
    "jdbc:postgresql://127.0.0.1:1/x?user=u&password=s3cret",
    "Driver={PostgreSQL};Server=127.0.0.1;Uid=u;Pwd=s3cret",
    "Data Source=127.0.0.1;User ID=s3cret",
    "postgresql:/u:s3cret@127.0.0.1/x",
    "postgresql//u:s3cret@127.0.0.1/x",
    "postgresql//127.0.0.1/s3cret",
    "postgre-sql://u:s3cret@127.0.0.1/x",
    " postgresql://u:s3cret@127.0.0.1/x",
    '"postgresql://u:s3cret@127.0.0.1/x"',
    "//u:s3cret@127.0.0.1/x",
    "u:s3cret@127.0.0.1/x",
    "s3:/bucket/s3cret",
    "md:x?motherduck_token=s3cret",
    ":memory:",
]


@pytest.mark.parametrize("location", MISTAKES)
def test_a_connection_string_is_refused_with_the_right_form(location):
    with pytest.raises(ConfigError, match="postgresql://USER:PASSWORD@HOST/DATABASE") as refusal:
        Settings(warehouse=location).location("warehouse")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "path", ["w.duckdb", "my data/w.db", "env=prod/w.db", "data//w.db", "./a:b", "/srv/host=a/w", "~/a@b/w", r"C:\w.db"]
)
def test_a_path_is_a_path(path):
    assert Settings(warehouse=path).location("warehouse") == path


@pytest.mark.parametrize(
    ("store", "location"),
    [
        *((store, MISTAKES[0]) for store in ("lake", "warehouse", "ledger")),
        ("warehouse", "postgressql://u:s3cret@127.0.0.1:1/x"),
        ("warehouse", "postgresql://127.0.0.1:1/x;password=s3cret"),
        ("warehouse", "postgresql://127.0.0.1:s3cret/x"),
        ("warehouse", {"host": "127.0.0.1", "password": "s3cret"}),
    ],
)
def test_the_password_reaches_no_message_and_no_file_name(embedded, store, location):
    embedded.day(1, ids(1, 2))
    embedded.settings(**{store: location})
    assert "s3cret" not in embedded.run(code=2) + embedded.cli("doctor", code=None).output
    assert not list(embedded.root.rglob("*s3cret*"))
