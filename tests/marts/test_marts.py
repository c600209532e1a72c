"""Marts stay right, and only the days that a change touches are built again."""

import pytest

from support.marts import DAILY, EVENTS, SUMS, days, events, mart, rebuilt_by, rows

LIVE = "SELECT DATE '{{ ds }}' AS date, min(v) AS v FROM {{ as_of('t') }}"


@pytest.fixture
def chain(site):
    site.config(**EVENTS)
    mart(site, "daily", DAILY)
    mart(site, "sums", SUMS, start="2024-01-02", look_back=1)
    for day in range(1, 7):
        site.day(day, events(day))
    site.run()
    return site


@pytest.mark.slow
def test_a_late_corrected_or_retracted_file_rebuilds_its_rows_days_and_their_look_backs(chain):
    assert rows(chain, "sums") == [(day, 2) for day in range(2, 7)]
    assert rebuilt_by(chain, chain.run, "daily", "sums") == [[], []]
    late = chain.day(20, events(3, 3))
    assert rebuilt_by(chain, chain.run, "daily", "sums") == [[3], [3, 4]]
    assert rows(chain, "sums") == [(2, 2), (3, 4), (4, 4), (5, 2), (6, 2)]
    chain.day(20, events(1, 6))
    assert rebuilt_by(chain, chain.run, "daily", "sums") == [[1, 3, 6], [2, 3, 4, 6]]
    assert rebuilt_by(chain, lambda: chain.cli("retract", "t", late), "daily") == [[1, 3, 6]]
    assert rows(chain, "daily") == [(1, 1), (2, 1), (3, 3), (4, 1), (5, 1), (6, 1)]


def test_a_lost_warehouse_or_table_comes_back(chain):
    expected = rows(chain, "sums")
    chain.stores.alter_warehouse("DROP TABLE marts.sums")
    chain.run()
    assert rows(chain, "sums") == expected
    chain.stores.drop("warehouse")
    chain.run()
    assert rows(chain, "sums") == expected


def test_backfill_builds_one_mart_unless_told_to_go_downstream(chain):
    def backfill(*options):
        arguments = "backfill", "daily", "--from", "2024-01-02", "--to", "2024-01-03", *options
        return rebuilt_by(chain, lambda: chain.cli(*arguments), "daily", "sums")

    assert backfill() == [[2, 3], []]
    assert backfill("--downstream") == [[2, 3], [2, 3, 4]]
    assert (
        "2024-01-01 to 2024-01-06"
        in chain.cli("backfill", "daily", "--from", "2023-12-31", "--to", "2024-01-02", code=2).output
    )


def test_a_mistake_in_the_sql_keeps_the_rows_and_a_new_column_replaces_them(chain):
    before = rows(chain, "daily"), rows(chain, "sums")
    mart(chain, "daily", DAILY.replace("count(*)", "count(typo)"))
    assert "typo" in chain.run(code=1)
    assert (rows(chain, "daily"), rows(chain, "sums")) == before
    mart(chain, "daily", DAILY.replace("AS n", "AS n, 7 / 2 AS half"))
    chain.run()
    assert rows(chain, "daily") == [(day, 1, 3.5) for day in range(1, 7)]


@pytest.mark.slow
def test_a_day_waits_until_ready_and_leaves_again_with_its_inputs(site):
    site.config(**EVENTS)
    mart(site, "daily", DAILY, ready="SELECT count(*) FROM metadata.loaded WHERE CAST(as_of AS DATE) = '{{ ds }}'")
    mart(site, "sums", SUMS, look_back=1)
    for day in 1, 2, 4:
        site.day(day, events(day))
    assert "starts only on 2024-01-01" in site.run()
    assert rows(site, "sums") == [(2, 2)]
    name = site.day(3, events(3))
    site.run()
    assert rows(site, "sums") == [(2, 2), (3, 2), (4, 2)]
    site.cli("retract", "t", name)
    assert (rows(site, "sums"), days(site, "daily")[3]) == ([(2, 2)], "waiting")


@pytest.mark.parametrize(
    "ready",
    [
        "SELECT count(*) FROM metadata.loaded WHERE source = 'go' AND CAST(as_of AS DATE) = '{{ ds }}'",
        "SELECT count(*) FROM history.go WHERE CAST(valid_from AS DATE) = '{{ ds }}'",
    ],
)
@pytest.mark.slow
def test_a_day_leaves_with_a_file_that_only_ready_reads(site, ready):
    site.config(files="inbox/t_*", **EVENTS)
    (site.root / "configs/go.yaml").write_text("files: inbox/go_*\nload: append\ncolumns: {n: integer}")
    mart(site, "daily", DAILY, ready=ready)
    site.day(1, events(1, 2, 3))
    for day in 1, 2, 3:
        site.put(f"go_2024-01-0{day}.csv", f"n\n{day}\n")
    site.run()
    assert rebuilt_by(site, lambda: site.cli("retract", "go", "go_2024-01-02.csv"), "daily") == [[2]]
    assert (rows(site, "daily"), days(site, "daily")[2]) == ([(1, 1), (3, 1)], "waiting")
    site.cli("accept", "go", "go_2024-01-02.csv")
    assert rows(site, "daily") == [(1, 1), (2, 1), (3, 1)]


@pytest.mark.slow
def test_a_day_waits_for_a_mart_that_only_ready_reads_and_follows_it_at_once(site):
    site.config(**EVENTS)
    mart(site, "daily", DAILY, ready="SELECT count(*) FROM history.t")
    mart(site, "after", "SELECT '{{ ds }}' AS date", ready="SELECT n FROM marts.daily WHERE date = '{{ ds }}'")
    assert "there is no marts.daily yet" in site.run()
    site.day(1, events(2))
    site.cli("run", "t")
    assert rows(site, "after") == [(2,)]
    site.cli("backfill", "daily", "--from", "2024-01-02", "--to", "2024-01-02", "--downstream")


def test_a_failed_check_is_named_and_holds_up_the_days_that_read_it(chain):
    mart(chain, "daily", DAILY, checks={"few": "SELECT max(n) < 2 FROM marts.daily WHERE date = '{{ ds }}'"})
    chain.day(20, events(3))
    assert "2024-01-03 failed. Failed checks: few" in chain.run(code=1)
    assert [day for day, status in days(chain, "sums").items() if status == "waiting"] == [3, 4]


def test_a_day_that_fails_on_a_value_stores_no_value_and_stops_no_other_day(site):
    mart(site, "m", LIVE.replace("min(v)", "min(CAST(v AS INTEGER))"))
    for day, value in (1, "1"), (2, "private"), (3, "3"):
        site.day(day, f"id,v\n1,{value}\n")
    assert "private" in site.run(code=1)
    assert [day for day, _ in rows(site, "m")] == [1, 3, 4, 5, 6]
    assert "private" not in days(site, "m", "reason")[2]


def test_a_type_that_the_warehouse_cannot_store_fails_only_its_mart(embedded):
    mart(embedded, "m", "SELECT (1, 2) AS pair", every="change")
    mart(embedded, "n", "SELECT 1 AS one", every="change")
    said = embedded.run(code=1)
    assert "TUPLE columns are not supported" in said and "marts.n: built" in said


def test_a_source_as_of_the_day_follows_a_late_snapshot_until_the_next(site):
    mart(site, "m", LIVE)
    site.day(2, "id,v\n1,a\n")
    site.day(5, "id,v\n1,c\n")
    site.run()
    site.put("t_2024-01-03T2359.csv", "id,v\n1,b\n")
    assert rebuilt_by(site, site.run, "m") == [[3, 4]]
    assert rows(site, "m") == [(1, None), (2, "a"), (3, "b"), (4, "b"), (5, "c"), (6, "c")]


def test_a_rejected_row_carries_a_late_snapshot_past_the_next(embedded):
    mart(embedded, "m", LIVE)
    embedded.day(2, "id,v\n1,a\n2,z\n")
    embedded.day(5, "id,v\n1,ragged,\n2,z\n")
    embedded.run()
    embedded.day(3, "id,v\n1,b\n2,z\n")
    embedded.run()
    assert rows(embedded, "m")[-1] == (6, "b")


@pytest.mark.parametrize(
    ("clauses", "touched"),
    [
        ("history.t WHERE happened >= '{{ ds }}' AND happened < '{{ ds_add(ds, 1) }}'", [3]),
        ("history.t_current AS e WHERE e.happened BETWEEN '{{ yesterday_ds }}' AND '{{ ds }} 23:59:59'", [3, 4]),
        ("history.t WHERE strftime(happened, '%Y%m%d') = '{{ yesterday_ds_nodash }}'", [4]),
        ("history.t WHERE left(CAST(happened AS TEXT), 10) = '{{ ds }}'", [3]),
        ("history.t WHERE happened < DATE '{{ ds }}' - INTERVAL 1 DAY", [5, 6]),
        ("history.t WHERE CAST(valid_from AS DATE) = '{{ ds }}'", [2]),
        ("(SELECT 1 AS n) AS one LEFT JOIN history.t AS e ON e.happened::DATE = '{{ ds }}'", [3]),
        (
            "(SELECT 1 AS n) AS one LEFT JOIN history.t USING (n) WHERE coalesce(happened, '{{ ds }}') = '{{ ds }}'",
            range(1, 7),
        ),
        ("history.t WHERE happened::DATE = '{{ ds }}' OR n = 1", range(1, 7)),
        ("history.t", range(1, 7)),
    ],
)
def test_the_days_that_rows_touch_are_read_from_the_query(embedded, clauses, touched):
    embedded.config(**EVENTS)
    mart(embedded, "m", f"SELECT DATE '{{{{ ds }}}}' AS date, count(*) AS n FROM {clauses}")
    embedded.run()
    embedded.day(2, events(3))
    assert rebuilt_by(embedded, embedded.run, "m") == [list(touched)]


def test_a_mart_that_reads_its_day_before_is_rebuilt_from_a_late_file_on(site):
    site.config(**EVENTS)
    before = "coalesce((SELECT n FROM marts.Total WHERE date = '{{ yesterday_ds }}'), 0)"
    mart(site, "Total", DAILY.replace("count(*)", f"count(*) + {before}"), columns={"date": "date", "n": "integer"})
    site.day(1, events(1))
    site.run()
    site.day(9, events(4))
    assert rebuilt_by(site, site.run, "Total") == [[4, 5, 6]]
    assert rows(site, "Total") == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2), (6, 2)]


def test_names_with_capitals_are_found_on_every_warehouse(site):
    site.config(columns={"id": "integer", "Value": "text"})
    mart(site, "m", "SELECT DATE '{{ ds }}' AS Date, t.value FROM {{ as_of('T', yesterday_ds) }}", end="2024-01-02")
    site.day(1, "id,value\n1,a\n")
    site.run()
    assert rows(site, "m") == [(2, "a")]


def test_rows_of_another_day_are_refused(embedded):
    mart(embedded, "m", "SELECT DATE '2024-01-01' AS date")
    assert "1 row whose date is not 2024-01-02" in embedded.run(code=1)


def test_preview_shows_sql_and_rows_and_writes_nothing(site):
    site.config(**EVENTS)
    site.day(1, events(1, 1))
    site.run()
    mart(site, "daily", "query.sql")
    (site.root / "configs/marts/query.sql").write_text(DAILY + ";\n-- the end\n")
    assert "'2024-01-01'" in site.cli("preview", "daily", "2024-01-01").stdout
    assert site.read("preview", "daily", "2024-01-01") == [{"date": "2024-01-01", "n": 2}]
    site.cli("sql", "SELECT * FROM metadata.mart_day", code=2)


@pytest.mark.parametrize(
    ("sql", "entries", "says"),
    [
        ("SELECT '{{ dss }}' AS date", {}, "Did you mean 'ds'?"),
        ("SELECT '{{ __import__(\"os\") }}' AS date", {}, "Write a day"),
        ("SELECT 1 AS n", {}, "needs a `date` column"),
        ("SELECT 1 AS date FROM history.tt", {}, "no source 'tt'. Did you mean 't'?"),
        ("SELECT 1 AS date FROM t", {}, "write history.t"),
        ("SELECT (1 AS date", {}, "line 3"),
        ("DELETE FROM history.t", {}, "one SELECT"),
        ("SELECT 1 AS date; SELECT 2", {}, "one SELECT"),
        ("gone.sql", {}, "cannot read gone.sql"),
        ("SELECT * FROM marts.m", {}, "list its columns"),
        (
            "SELECT * FROM marts.daily WHERE date > DATE '{{ ds }}' - 7 AND date <= '{{ ds }}'",
            {"look_back": 5},
            "should be 6",
        ),
        ("SELECT * FROM marts.daily WHERE date = '{{ ds_add(ds, 1) }}'", {}, "after the day"),
        (LIVE, {"lookback": 1}, "Did you mean 'look_back'?"),
        (LIVE, {"dialect": "postgresql"}, "Did you mean 'postgres'?"),
    ],
)
def test_a_mistake_names_its_file_and_stops_no_other_mart(embedded, sql, entries, says):
    mart(embedded, "daily", LIVE)
    mart(embedded, "m", sql, **entries)
    result = embedded.cli("check", code=2)
    assert "configs/marts/m.yaml" in result.stderr
    assert says in result.stderr
    assert "marts.daily: ok" in result.stdout


def test_marts_that_read_each_other_are_refused(embedded):
    mart(embedded, "a", "SELECT * FROM marts.b")
    mart(embedded, "b", "SELECT * FROM marts.a")
    mart(embedded, "c", LIVE)
    assert "a → b → a" in embedded.run(code=2)
    assert len(rows(embedded, "c")) == 6
