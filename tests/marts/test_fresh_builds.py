"""Marts that are built file by file equal marts that are built once, whatever their queries read."""

import random

import duckdb
import pytest

from support.marts import DAILY, EVENTS, events, mart, rebuilt_by, rows

DAY = "DATE '{{ ds }}' AS date"
ON_DAY = "date = '{{ ds }}'"
SHAPES = {
    "daily": f"SELECT {DAY}, sum(n) AS n FROM history.t WHERE happened::DATE = '{{{{ ds }}}}'",
    "total": f"SELECT {DAY}, sum(n) AS n FROM marts.daily WHERE date <= '{{{{ ds }}}}'",
    "to_come": f"SELECT {DAY}, sum(n) AS n FROM marts.total WHERE date > '{{{{ ds }}}}'",
    "week": f"SELECT {DAY}, sum(n) AS n FROM marts.daily WHERE week(date) = week(DATE '{{{{ ds }}}}')",
    "next": f"SELECT * FROM (SELECT date, lead(n) OVER (ORDER BY date) AS n FROM marts.daily) WHERE {ON_DAY}",
    "ranked": f"SELECT date, rank() OVER (ORDER BY n) AS n FROM marts.daily QUALIFY {ON_DAY}",
    "share": f"SELECT date, n / (SELECT sum(n) FROM marts.daily) AS n FROM marts.daily WHERE {ON_DAY}",
    "joined": f"SELECT a.date, b.n FROM marts.daily a LEFT JOIN marts.daily b ON b.date = a.date + 2 WHERE a.{ON_DAY}",
    "with_cte": f"WITH d AS (SELECT max(n) AS n FROM history.t) SELECT {DAY}, n FROM d",
    "in_values": f"SELECT {DAY}, n FROM (VALUES ((SELECT count(*) FROM history.t))) AS v(n)",
    "files": f"SELECT {DAY}, sum(rows) AS n FROM metadata.loaded WHERE as_of::DATE = '{{{{ ds }}}}'",
    "live": f"SELECT {DAY}, sum(n) AS n FROM {{{{ as_of('t') }}}}",
    "ended": f"SELECT {DAY}, count(valid_to) AS n FROM history.t_versions WHERE valid_from::DATE = '{{{{ ds }}}}'",
    "itself": f"SELECT date, n + (SELECT count(n) FROM marts.itself) AS n FROM marts.daily WHERE {ON_DAY}",
}
ENTRIES = {"total": {"look_back": 0}, "itself": {"columns": {"date": "date", "n": "integer"}}}
IN_PERIOD = "{0} >= '{{{{ period_start }}}}' AND {0} < '{{{{ period_end }}}}'"
WEEKS, MONTHS = {"every": "week", "end": "2024-01-28"}, {"every": "month", "start": "2023-11-01", "end": "2024-02-29"}
DAYS = {"end": "2024-01-04"}
# Each seed takes one chain of marts with other periods.
CHAINS = [
    {
        "monthly": (f"SELECT {DAY}, sum(n) AS n FROM {{{{ as_of('t') }}}}", MONTHS),
        "of_month": (f"SELECT {DAY}, sum(n) AS n FROM marts.monthly WHERE date <= '{{{{ ds }}}}'", DAYS),
    },
    {
        "whole": ("SELECT i, (SELECT sum(n) FROM marts.daily) AS n FROM range(4) AS r(i)", {"every": "change"}),
        "of_whole": (f"SELECT {DAY}, sum(n) AS n FROM marts.whole", WEEKS),
    },
    {"weekly": (f"SELECT {DAY}, sum(n) AS n FROM history.t WHERE {IN_PERIOD.format('happened')}", WEEKS)},
]


@pytest.mark.parametrize(("seed", "load"), [(1, "delta"), (2, "append"), (3, "snapshot")])
def test_any_order_of_late_corrected_and_retracted_files_gives_a_fresh_builds_rows(embedded, seed, load):
    chance, site = random.Random(seed), embedded
    columns = {"id": "integer", "happened": "timestamp", "n": "integer"}
    site.config(load=load, key=None if load == "append" else ["id"], columns=columns)
    shapes = ["daily", "total", *list(SHAPES)[1 + seed :: 3]]  # the three seeds share the other shapes
    for name in shapes:
        mart(site, name, SHAPES[name], end="2024-01-04", **ENTRIES.get(name, {}))
    for name, (query, entries) in CHAINS[seed - 1].items():
        mart(site, name, query, **entries)
        shapes.append(name)

    def deliver(day):
        lines = [
            f"{key},2024-01-0{chance.randint(1, 4)},{chance.randint(1, 99)}\n" for key in (1, chance.randint(2, 3))
        ]
        site.day(day, "id,happened,n\n" + "".join(lines))
        site.run()

    def tables():
        with duckdb.connect(site.root / "data/warehouse.duckdb", read_only=True) as db:
            return {name: db.execute(f'FROM marts."{name}" ORDER BY ALL').fetchall() for name in shapes}

    first, *later = chance.sample(range(1, 5), 3)
    for day in first, *chance.sample([*later, first], 3):
        deliver(day)
    site.cli("retract", "t", f"t_2024-01-0{chance.choice(later)}.csv")
    built = tables()
    site.cli("verify")
    site.stores.drop("warehouse")
    site.run()
    assert built == tables()
    assert all(len(found) == 4 for found in built.values())


COVERING = {
    "load": {"snapshot": "full_*", "delta": "changes_*"},
    "scope": ["region"],
    "valid_from": "happened",
    "columns": {"id": "integer", "region": "text", "happened": {"type": "timestamp", "track": False}, "n": "integer"},
}
HEADER = "id,region,happened,n\n"
KNOWN = f"SELECT {DAY}, count(known_to) AS n FROM history.t_known WHERE valid_from::DATE = '{{{{ ds }}}}'"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_scopes_kinds_and_row_times_give_a_fresh_builds_rows(embedded, seed):
    chance, site = random.Random(seed), embedded
    site.config(**COVERING)
    for name in "daily", "live", "ended":
        mart(site, name, SHAPES[name])
    mart(site, "known", KNOWN)
    names = [f"{kind}_2024-01-0{day}.csv" for kind, day in zip(["full", "changes"] * 2, range(3, 7), strict=True)]
    for name in *chance.sample(names, 4), chance.choice(names):
        lines = (f"{key},r{key % 2},2024-01-0{chance.randint(1, 6)},{chance.randint(1, 2)}\n" for key in range(4))
        site.put(name, HEADER + "".join(chance.sample(list(lines), 3)))
        site.run(code=None)
        assert site.cli("verify").output.count("agrees with a fresh build on 6 days") == 4
    site.cli("retract", "t", names[1])
    assert site.cli("verify").output.count("agrees with a fresh build on 6 days") == 4


def test_a_timed_row_rebuilds_the_days_that_it_and_the_rows_it_displaces_bear_on(site):
    site.config(**COVERING)
    for name in "daily", "live":
        mart(site, name, SHAPES[name])
    mart(site, "known", KNOWN)
    site.put("full_2024-01-01.csv", HEADER + "1,north,2024-01-01,1\n")
    site.put("changes_2024-01-06.csv", HEADER + "1,north,2024-01-03,2\n")
    site.run()
    site.put("changes_2024-01-07.csv", HEADER + "1,north,2024-01-05,4\n")
    assert rebuilt_by(site, site.run, "daily", "live") == [[5], [5, 6]]
    assert rows(site, "live") == [(1, 1), (2, 1), (3, 2), (4, 2), (5, 4), (6, 4)]
    site.put("changes_2024-01-08.csv", HEADER + "1,north,2024-01-04,4\n")
    assert rebuilt_by(site, site.run, "daily", "live") == [[4, 5], [4, 5, 6]]  # the row of the 5th is withdrawn
    site.cli("retract", "t", "changes_2024-01-06.csv")
    assert rows(site, "live") == [(1, 1), (2, 1), (3, 1), (4, 4), (5, 4), (6, 4)]
    assert rows(site, "known")[2] == (3, 1)
    site.cli("verify")


@pytest.mark.parametrize(
    ("clauses", "touched"),
    [
        ("marts.daily WHERE date <= '{{ ds }}'", [3, 4, 5, 6]),
        ("marts.daily WHERE date BETWEEN date_trunc('month', DATE '{{ ds }}') AND '{{ ds }}'", [3, 4, 5, 6]),
        ("marts.daily WHERE date >= '{{ ds }}'", [1, 2, 3]),
        ("marts.daily", [1, 2, 3, 4, 5, 6]),
        ("metadata.loaded WHERE source = 't' AND as_of::DATE = '{{ ds }}'", [2]),
        ("metadata.loaded WHERE source = 'other'", []),
    ],
)
def test_only_the_days_that_read_a_change_are_built_again(embedded, clauses, touched):
    embedded.config(**EVENTS)
    mart(embedded, "daily", DAILY)
    mart(embedded, "m", f"SELECT {DAY}, count(*) AS n FROM {clauses}")
    embedded.run()
    embedded.day(2, events(3))
    assert rebuilt_by(embedded, embedded.run, "m") == [touched]


def test_another_table_is_followed_unless_it_is_unwatched(site):
    site.run()
    site.stores.alter_warehouse("CREATE TABLE rates (d DATE, n INTEGER); INSERT INTO rates VALUES ('2024-01-02', 1)")
    query = f"SELECT {DAY}, n FROM rates WHERE d = '{{{{ ds }}}}'"
    mart(site, "m", query)
    mart(site, "kept", query, unwatched=["rat*"])
    site.run()
    site.stores.alter_warehouse("UPDATE rates SET n = 5")
    assert "marts.m: differs from a fresh build on 2024-01-02." in site.cli("verify", code=1).output
    assert rebuilt_by(site, site.run, "m", "kept") == [[2], []]
    assert (rows(site, "m"), rows(site, "kept")) == ([(2, 5)], [(2, 1)])
    assert "marts.kept: cannot be compared on 2024-01-02." in site.cli("verify").output


def test_a_file_that_is_named_for_the_day_is_followed(embedded):
    mart(embedded, "m", f"SELECT {DAY}, n FROM read_csv('{{{{ ds }}}}.csv')", end="2024-01-02")
    for day in 1, 2:
        (embedded.root / f"2024-01-0{day}.csv").write_text("n\n1\n")
    embedded.run()
    (embedded.root / "2024-01-02.csv").write_text("n\n7\n")
    assert rebuilt_by(embedded, embedded.run, "m") == [[2]]


def test_a_day_leaves_with_the_day_of_a_mart_that_only_ready_reads(embedded):
    embedded.config(**EVENTS)
    mart(embedded, "daily", DAILY)
    mart(embedded, "after", f"SELECT {DAY}", ready=f"SELECT n FROM marts.daily WHERE {ON_DAY}")
    embedded.day(1, events(1))
    name = embedded.day(2, events(2))
    embedded.run()
    embedded.cli("retract", "t", name)
    assert rows(embedded, "after") == [(1,)]


def test_verify_names_the_days_that_differ_and_the_command_that_mends_them(site):
    site.config(**EVENTS)
    mart(site, "daily", DAILY.replace("AS n", "AS n, count(*) / 3 AS third, avg(n) AS mean, now() AS made"))
    site.day(1, events(1, 2, 3))
    site.run()
    site.stores.alter_warehouse("UPDATE marts.daily SET third = third * 1.0000000000001")
    assert "marts.daily: agrees with a fresh build on 6 days." in site.cli("verify").output
    site.stores.alter_warehouse("""
        UPDATE marts.daily SET n = 9 WHERE date = '2024-01-01';
        UPDATE marts.daily SET third = 1 WHERE date = '2024-01-02';
        UPDATE marts.daily SET date = '2020-01-01' WHERE date = '2024-01-05'
    """)
    for _ in range(2):  # it mends nothing itself
        said = site.cli("verify", "daily", code=1).output
    assert "differs from a fresh build on 2024-01-01 to 2024-01-02, 2024-01-05." in said
    assert "1 row under a date that was not built" in said
    site.cli(*said.split("`")[1].split()[1:])
    site.cli("verify")
    site.stores.alter_warehouse("DROP TABLE marts.daily")
    assert "on 2024-01-01 to 2024-01-06." in site.cli("verify", "t", code=1).output


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT {DAY}, random() AS n",
        f"WITH r AS (SELECT uuid() AS u) SELECT {DAY}, u::TEXT AS n FROM r",
        f"SELECT {DAY}, n FROM range(100) AS r(n) ORDER BY random() LIMIT 5",
        f"SELECT {DAY}, n FROM range(100) AS r(n) USING SAMPLE 5",
        f"SELECT {DAY}, 'nan'::DOUBLE, [1, 2], {{'a': 1}}, NULL AS n, '{{}}'::JSON AS j, 1e308 AS \"Big\"",
    ],
)
def test_verify_raises_no_false_alarm(embedded, query):
    mart(embedded, "m", query, end="2024-01-01")
    embedded.run()
    embedded.cli("verify")
