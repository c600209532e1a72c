"""SQL gives on Postgres what it gives on DuckDB, or an error. One line is one case."""

from datetime import datetime
from decimal import Decimal

import duckdb
import psycopg
import pytest
import sqlglot
from sqlglot.errors import SqlglotError

from tallybook.marts.translate import translate

TABLE = """
    CREATE TABLE x (i BIGINT, f DOUBLE PRECISION, n DECIMAL(8, 2), s TEXT, d DATE, t TIMESTAMP, j JSON);
    INSERT INTO x VALUES
        (7, 2.5, 2.55, 'ab-12', '2024-01-31', '2024-01-31 23:30:10.5', '{"a":1,"b":{"c":"x"}}'),
        (-3, 0.25, -0.5, 'Cd', '2024-02-29', '2024-02-29 00:00:00', '{}'),
        (2, -1.5, 10, '42', '2023-12-31', '2023-12-31 12:00:00', NULL),
        (NULL, NULL, NULL, NULL, NULL, NULL, NULL)
"""
SAME = r"""
regexp_extract(s, '([a-z]+)-([0-9]+)', 2)
regexp_extract(s, '[0-9]+')
regexp_extract(s, 'zz(z)', 1)
regexp_matches(s, '[0-9]')
regexp_matches(s, '\bab\b')
regexp_matches(s, 'AB', 'i')
regexp_full_match(s, 'ab')
s ~ 'ab'
regexp_replace(s, '[a-z]', 'x')
regexp_replace(s, '[a-z]', 'x', 'g')
count_if(i > 1)
count_if(i > 100)
count(*) FILTER (i > 1)
round(f, 1)
round(f)
round(avg(i), 2)
round(i / 3, 2)
round(n, 1)
f::INTEGER
n::INTEGER
(f / 3)::DECIMAL
i / 2
n / 3
i // 2
i % 2
d + 1
d - DATE '2024-01-01'
d + INTERVAL 1 MONTH
d - INTERVAL (i) DAY
date_add(d, INTERVAL 2 DAY)
date_diff('day', d, DATE '2024-03-01')
date_diff('day', t, TIMESTAMP '2024-03-01 01:00:00')
date_diff('month', d, DATE '2024-03-01')
date_diff('year', d, DATE '2025-01-01')
date_diff('hour', t, TIMESTAMP '2024-03-01 01:00:00')
date_diff('week', d, DATE '2024-03-01')
date_trunc('month', d)
date_trunc('week', t)
year(d)
month(d)
day(d)
hour(t)
dayofweek(d)
isodow(d)
week(d)
quarter(d)
extract(dow FROM d)
extract(second FROM t)
epoch(t)
last_day(d)
strftime(d, '%Y-%m')
strftime(t, '%a %d %b %H:%M')
strftime(t, '%A %B')
strftime(t, '%Y-%m-%dT%H day')
strptime('31/01/2024', '%d/%m/%Y')
arg_max(s, i)
arg_min(s, i)
max_by(s, f)
median(i)
median(f)
median(n)
quantile_cont(i, 0.25)
quantile_disc(i, 0.5)
stddev(i)
avg(i)
bool_or(i > 1)
sum((i > 1)::INT)
greatest(i, NULL)
concat(s, NULL, i)
s || i
split_part(s, '-', 2)
substr(s, 2, 2)
left(s, -1)
contains(s, 'b')
starts_with(s, 'a')
ends_with(s, '2')
s ILIKE 'A%'
s LIKE 'ab\-12'
length(s)
if(i > 1, 'y', 'n')
ifnull(i, 0)
log(100)
log2(8)
i ** 2
f::TEXT
row_number() OVER (ORDER BY i DESC)
j->>'a'
j->>'$.b.c'
json_extract_string(j, '$.b.c')
SELECT i > 1 AS big, count(*) FROM x GROUP BY ALL
SELECT DATE '2024-01-01' AS date, 'k' AS k, i > 1 AS big, count(*) AS c FROM x GROUP BY ALL
SELECT i > 1 AS big, count(*) FROM x GROUP BY big
SELECT s FROM x QUALIFY row_number() OVER (ORDER BY i) = 1
SELECT s, rank() OVER (ORDER BY i) AS r FROM x QUALIFY r = 1
SELECT DISTINCT ON (i > 1) s FROM x ORDER BY i > 1, i
SELECT s FROM x ORDER BY i DESC LIMIT 1
SELECT c FROM (SELECT count(*) AS c FROM x)
regexp_extract(s, 'c(D)', 1, 'i')
round(1.005::DOUBLE, 2)
round(i * 100, -2)
s NOT LIKE 'ab\-12'
hour(t) + minute(t) + second(t)
date_diff('week', DATE '2024-03-01', d)
date_diff('quarter', d, DATE '2024-04-01')
date_diff('minute', t, TIMESTAMP '2024-03-01 01:00:00')
strftime(t, '%j %-d %y %S')
t - INTERVAL 1 DAY
SELECT s FROM x QUALIFY row_number() OVER (ORDER BY i) > 1 ORDER BY i
string_agg(s, ',' ORDER BY i)
SELECT i > 1 AS big, count_if(i > 2) FROM x GROUP BY ALL
count_if(i > 1) OVER (ORDER BY d)
count_if(i > 1) FILTER (f > 0)
date_part('second', t)
strptime('2024-01-31T09', '%Y-%m-%dT%H')
regexp_replace(s, 'a', '[\0]')
regexp_extract('a' || chr(10) || 'b', '.*')
regexp_extract('a' || chr(10) || 'b', '(?s).*')
regexp_replace('a' || chr(10) || 'b', 'a.b', 'x', 's')
regexp_extract('a.b-c', '[[:alpha:].]+\.?.')
regexp_extract('café', '\w+')
min(s), max(s), min(DISTINCT s), max(f), min(t), max(s) FILTER (i < 9)
s < 'a', s BETWEEN 'A' AND 'Z', s > lower(s), i > f, t > d, d > '2024-01-01', i > '2'
greatest(s, 'Z'), least(i, f)
rank() OVER (ORDER BY s), max(s) OVER (ORDER BY i), sum(i) OVER (ORDER BY i RANGE 5 PRECEDING)
string_agg(s, ',' ORDER BY s)
string_agg(DISTINCT s, ',' ORDER BY s)
arg_max(i, s)
upper(max(s) || 'é'), lower(min(s)) < max(s), max(s) || 'é' ILIKE '%É'
SELECT s AS name FROM x ORDER BY name LIMIT 2
SELECT s, count(*) AS c FROM x GROUP BY 1 ORDER BY c DESC, 1 LIMIT 2
SELECT DISTINCT s AS name FROM x ORDER BY s LIMIT 2
SELECT s FROM x UNION SELECT 'B' ORDER BY 1 LIMIT 3
SELECT DISTINCT ON (i < 9) s FROM x ORDER BY i < 9, s
SELECT s FROM x QUALIFY row_number() OVER (ORDER BY s) = 2
SELECT s < 'a' AS early, i::TEXT, count(*) FROM x GROUP BY s < 'a', i::TEXT
upper('straße'), lower('ΟΔΟΣ İ')
trim(chr(160) || s || ' '), ltrim(chr(8195) || s), rtrim(s, '2')
(f * 2)::TEXT, concat(f * 2, i > 1), concat_ws('/', f * 2, s), 'x' || f * 2 || '/' || f * 4
regexp_extract(s, 'ab|a'), regexp_extract(s, '(a|ab)-', 1), regexp_extract(s, 'a(.*?)[0-9]', 1)
"""
REFUSED = """
s SIMILAR TO 'a.*'
f // 2
i / 0
f % 2
date_sub('day', t, TIMESTAMP '2024-03-01 01:00:00')
string_agg(i, ',' ORDER BY i)
first(s ORDER BY i)
any_value(i > -100)
TRY_CAST(s AS INTEGER)
TRY_CAST(i AS TEXT)
sum(i > 1)
string_split(s, '-')[1]
s[1:2]
substr(s, -2)
lag(i IGNORE NULLS) OVER (ORDER BY d)
SELECT i > 1 AS big, count(*) AS c FROM x GROUP BY big HAVING c > 1
SELECT i + 1 AS a, a * 2 AS b FROM x WHERE a > 2
SELECT * FROM (SELECT i FROM x) AS y QUALIFY row_number() OVER (ORDER BY i) = 1
SELECT s FROM x QUALIFY row_number() OVER (ORDER BY i) > 1 ORDER BY i LIMIT 1
SELECT * EXCLUDE (j, t) FROM x
SELECT s FROM x ORDER BY ALL LIMIT 1
regexp_extract(s, 'a|ab')
regexp_replace(s, '(?:a|ab)', '')
regexp_extract(s, '.*?([0-9]+)', 1)
strftime(t, '%U')
strftime(t, '%w %u %V')
strftime(t, '%I %p')
"""


@pytest.fixture(scope="module")
def databases(postgres):
    url = postgres.new_database()
    with duckdb.connect() as duck, psycopg.connect(url, autocommit=True) as server:
        for database in duck, server:
            database.execute(f"SET TimeZone = 'UTC'; {TABLE}")
        yield {"duckdb": duck, "postgres": server}
    postgres.drop_database(url)


def plain(value):
    """The warehouses may choose different types for the same value."""
    if isinstance(value, int | float | Decimal):
        return round(float(value), 9) + 0
    return value.replace(tzinfo=None) if isinstance(value, datetime) else value


def result(databases, case, dialect=None):
    """Without a dialect, of the SQL as it was written."""
    query = case if case.startswith("SELECT") else f"SELECT {case} FROM x"
    text = translate(sqlglot.parse_one(query, "duckdb"), dialect) if dialect else query
    return sorted((tuple(map(plain, row)) for row in databases[dialect or "duckdb"].execute(text).fetchall()), key=repr)


@pytest.mark.parametrize("case", SAME.strip().splitlines())
def test_same_result(databases, case):
    assert result(databases, case, "postgres") == result(databases, case, "duckdb") == result(databases, case)


@pytest.mark.parametrize("case", REFUSED.strip().splitlines())
def test_error_on_postgres(databases, case):
    assert result(databases, case, "duckdb") == result(databases, case)
    with pytest.raises((SqlglotError, psycopg.Error)):
        result(databases, case, "postgres")


def test_sql_that_was_written_for_postgres_keeps_its_meaning(databases):
    query = sqlglot.parse_one(r"SELECT 'a_b' LIKE 'a\_b', max(s) FROM x", "postgres")
    assert databases["postgres"].execute(translate(query, "postgres", written_in="postgres")).fetchall() == [
        (True, "Cd")
    ]
