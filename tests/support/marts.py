"""Marts for a site, over the first days of January 2024."""

import yaml

EVENTS = {"load": "append", "key": None, "columns": {"happened": "timestamp", "n": "integer"}}
DAILY = "SELECT '{{ ds }}' AS date, count(*) AS n FROM history.t WHERE CAST(happened AS DATE) = '{{ ds }}'"
SUMS = """
    SELECT DATE '{{ ds }}' AS date, sum(n) AS n FROM marts.daily
    WHERE date BETWEEN '{{ ds_add(ds, -1) }}' AND '{{ ds }}'
"""


def events(*days):
    return "happened,n\n" + "".join(f"2024-01-{day:02} 23:59:59,1\n" for day in days)


def mart(site, name, sql, **entries):
    config = {"start": "2024-01-01", "end": "2024-01-06", "sql": sql} | entries
    if config.get("every") == "change":
        config = {"sql": sql} | entries
    (site.root / "configs/marts").mkdir(exist_ok=True)
    (site.root / f"configs/marts/{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def rows(site, name):
    """Tuples with the day of the month first, in order."""
    found = site.read("sql", f'SELECT * FROM marts."{name}"')
    return sorted((int(row.pop("date")[-2:]), *row.values()) for row in found)


def days(site, name, field="status"):
    found = site.read("sql", f"SELECT * FROM metadata.mart_day WHERE mart = '{name}' ORDER BY date")
    return {int(day["date"][-2:]): day[field] for day in found}


def rebuilt_by(site, action, *names):
    """For each mart, the days that an action builds."""
    before = [days(site, name, "built_at") for name in names]
    action()
    after = [days(site, name, "built_at") for name in names]
    return [[day for day in new if new[day] != old.get(day)] for old, new in zip(before, after, strict=True)]
