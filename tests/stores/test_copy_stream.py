"""Rows reach Postgres's COPY while the engine is still writing them."""

from contextlib import closing

import duckdb
import pytest

from tallybook.adapters.warehouse.postgres.copy import _as_text
from tallybook.core.engine import Engine

ROWS = 300_000


@pytest.fixture
def engine(tmp_path):
    with closing(Engine(tmp_path)) as engine:
        engine.execute(f"CREATE TABLE t AS SELECT n, repeat('x', 100) AS text FROM range({ROWS}) AS numbers(n)")
        yield engine


def test_each_row_arrives_whole_and_once(engine):
    lines = b"".join(_as_text(engine, "FROM t")).splitlines()
    assert sorted(lines) == sorted(b"%d\t%b" % (n, b"x" * 100) for n in range(ROWS))


def test_a_reader_that_gives_up_leaves_the_engine_usable(engine):
    with closing(_as_text(engine, "FROM t")) as chunks:
        next(chunks)
    assert engine.count("t") == ROWS


def test_an_error_in_the_engine_is_not_taken_for_the_end_of_the_rows(engine):
    with pytest.raises(duckdb.Error, match="broken"):
        list(_as_text(engine, f"SELECT if(n = {ROWS - 1}, error('broken'), n) FROM t"))
