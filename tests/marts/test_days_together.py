"""Days that share a transaction end as they would with a transaction each."""

from datetime import date

from support.marts import EVENTS, days, events, mart, rows
from tallybook.errors import UnavailableError
from tallybook.marts import build

# A day's query fails on three events, its check fails on two, and it is not ready with none.
ON_DAY = "FROM history.t WHERE CAST(happened AS DATE) = '{{ ds }}'"
COUNT = "SELECT DATE '{{ ds }}' AS date, CAST(CASE WHEN count(*) = 3 THEN 'x' ELSE '' END || count(*) AS INTEGER) AS n"
END = {"end": "2024-01-09"}


def add_marts(site, name, more=""):
    # The second check shows that a day's checks run before any later day is built.
    checks = {"not_two": f"SELECT n <> 2 FROM marts.{name} WHERE date = '{{{{ ds }}}}'"}
    checks["is_last"] = f"SELECT max(date) = '{{{{ ds }}}}' FROM marts.{name}"
    mart(site, name, f"{COUNT}{more} {ON_DAY}", ready={"some": f"SELECT count(*) {ON_DAY}"}, checks=checks, **END)
    total = f"{COUNT} {ON_DAY}".replace(" AS n", f" + (SELECT count(*) FROM marts.{name}_total) AS n")
    mart(site, f"{name}_total", total, columns={"date": "date", "n": "integer"}, **END)


def state(site, name):
    fields = '"date", status, reason, "rows", failed_checks'
    records = site.read("sql", f"SELECT {fields} FROM metadata.mart_day WHERE mart = '{name}' ORDER BY 1")
    return str(records).replace(name, "NAME"), rows(site, name)


def test_days_end_as_they_would_one_by_one(site, monkeypatch):
    site.config(**EVENTS)
    monkeypatch.setattr(build, "LONGEST_TRANSACTION", 600)
    build_some, sizes = build.Builder._build_some, {"alone": set(), "shared": set()}

    def counted(builder, days):
        name, taken = builder.plan.name.removesuffix("_total"), []
        monkeypatch.setattr(build, "DAYS_IN_A_TRANSACTION", 1 if name == "alone" else 4)
        changed = build_some(builder, (taken.append(day) or day for day in days))
        sizes[name].add(len(taken))
        return changed

    monkeypatch.setattr(build.Builder, "_build_some", counted)
    # The second file mends a check, breaks a built day and readies another. The third comes with a new shape.
    steps = [(events(1, 2, 3, 3, 5, 6, 6, 6, 7, 8), ""), (events(2, 2, 3, 3, 4, 6), ""), (events(1, 1), ", 1 AS more")]
    for number, (file, more) in enumerate(steps, 1):
        site.day(number, file)
        add_marts(site, "alone", more)
        add_marts(site, "shared", more)
        site.run(code=1)
        assert state(site, "shared") == state(site, "alone")
        assert state(site, "shared_total") == state(site, "alone_total")
        if number == 1:
            unbuilt = {day: status for day, status in days(site, "shared").items() if status != "built"}
            assert unbuilt == {3: "failed", 4: "waiting", 6: "failed", 9: "waiting"}
    assert (max(sizes["alone"]), max(sizes["shared"])) == (1, 4)


def test_the_days_before_an_outage_are_kept(embedded, monkeypatch):
    embedded.config(**EVENTS)
    embedded.day(1, events(1))
    mart(embedded, "m", f"{COUNT} {ON_DAY}", retries={"count": 0})
    rows_query = build.Review.rows_query

    def unless_fourth(review, day):
        if day == date(2024, 1, 4):
            raise UnavailableError("The engine ran out of memory.")
        return rows_query(review, day)

    monkeypatch.setattr(build, "LONGEST_TRANSACTION", 600)
    monkeypatch.setattr(build.Review, "rows_query", unless_fourth)
    assert "out of memory" in embedded.cli("run", code=None).output
    assert rows(embedded, "m") == [(1, 1), (2, 0), (3, 0)]


def test_an_interrupt_takes_back_the_rows_and_the_records_of_its_transaction(embedded, monkeypatch):
    embedded.config(**EVENTS)
    embedded.day(1, events(1))
    mart(embedded, "m", f"{COUNT} {ON_DAY}", **END)
    rows_query = build.Review.rows_query

    def unless_fourth(review, day):
        if day == date(2024, 1, 4):
            raise KeyboardInterrupt
        return rows_query(review, day)

    monkeypatch.setattr(build, "LONGEST_TRANSACTION", 600)
    monkeypatch.setattr(build, "DAYS_IN_A_TRANSACTION", 2)
    with monkeypatch.context() as patch:
        patch.setattr(build.Review, "rows_query", unless_fourth)
        assert embedded.cli("run", code=None).exit_code
    assert rows(embedded, "m") == [(1, 1), (2, 0)]
    assert [day for day, status in days(embedded, "m").items() if status == "built"] == [1, 2]
    embedded.run()
    assert len(rows(embedded, "m")) == 9
