"""A mart's functions give on BigQuery what they give on DuckDB, or an error. One line is one case."""

import duckdb
import pytest
import sqlglot
from sqlglot.errors import SqlglotError

from tallybook.marts.translate import translate

ROWS = "(SELECT 'ab-12 (ab)' AS s, 3 AS i UNION ALL SELECT 'Cd', NULL UNION ALL SELECT NULL, 7) AS x"
SAME = r"""
regexp_extract(s, '[0-9]+')
regexp_extract(s, 'a(b)')
regexp_extract(s, '([a-z]+)-([0-9]+)', 2)
regexp_extract(s, '[(](a)(b)\)', 1)
regexp_extract(s, 'c(D)', 1, 'i')
regexp_replace(s, 'ab', '_')
regexp_replace(s, '(a)(b)|C', '\2\1')
regexp_replace(s, 'AB', '_', 'gi')
greatest(i, 5)
least(i, length(s), 4)
"""


@pytest.fixture(scope="module")
def jobs(bigquery, tmp_path_factory):
    return bigquery.stores(tmp_path_factory.mktemp("functions")).jobs


def translated(query):
    return translate(sqlglot.parse_one(query, "duckdb"), "bigquery")


@pytest.mark.parametrize("case", SAME.strip().splitlines())
def test_same_result(jobs, case):
    query = f"SELECT {case} FROM {ROWS}"
    assert sorted(map(tuple, jobs.run(translated(query))), key=repr) == sorted(duckdb.sql(query).fetchall(), key=repr)


@pytest.mark.parametrize("case", ["regexp_extract(s, s)", r"regexp_replace(s, 'a', '\0')", "substr(s, 0, 2)"])
def test_what_has_no_equal_is_refused(case):
    with pytest.raises(SqlglotError):
        translated(f"SELECT {case}")
