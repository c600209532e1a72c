"""`check` finds the mistakes in a mart's SQL, and each is told with its file, its line and that line's text."""

import json
import socket

import pytest

from support.marts import days, mart
from tallybook.project import Project
from tallybook.service.whatif.check import check

HEAD = "start: 2024-01-01\nend: 2024-01-01\n"
SOURCE = "files: inbox/*\nkey: id\ncolumns: {id: integer, sector: text, price: float}\n"
QUERY = """\
SELECT DATE '{{ ds_add(
    ds, 0) }}' AS date, 'é日本語日本語' AS e, sum(price) AS total,
  max(id) AS last
FROM {{ as_of('t') }}
WHERE id > 0
"""
CHART = "charts:\n- {title: Total, y: total}\n"
POSTGRES, BIGQUERY = "postgresql://127.0.0.1:PORT/none", "bigquery://none"


def block(query, header="|"):
    return f"{HEAD}sql: {header}\n" + "".join(f"  {line}\n" for line in query.splitlines())


@pytest.fixture
def checked(tmp_path):
    """Checks a project that has these files in configs/marts, and returns what is said of each mart."""

    def checked(files, warehouse="data/warehouse.duckdb"):
        warehouse = warehouse.replace("PORT", str(refusing.getsockname()[1]))
        files = {f"configs/marts/{name}": text for name, text in files.items()}
        for name, text in (files | {"tallybook.yaml": f"warehouse: {warehouse}", "configs/t.yaml": SOURCE}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        project = Project(tmp_path)
        said = [str(one.error or one.verdict) for one in check(project, list(project.mart_files))]
        assert not (tmp_path / "data").exists()
        return said

    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        yield checked


@pytest.mark.parametrize("warehouse", ["data/warehouse.duckdb", pytest.param(POSTGRES, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("right", "wrong", "line", "says"),
    [
        ("max(id)", "max(idd)", 6, '"idd" not found'),
        ("sum(price) AS total", "max(prise)", 5, '"prise" not found'),
        ("max(id)", "max(year)", 6, '"year" not found'),
        ("max(id)", "sum(sector)", 6, "sum(VARCHAR)"),
        ("id > 0", "sector > 0", 8, "Cannot compare"),
        ("max(id)", "sector", 6, "aggregate function. The line reads"),
        ("id > 0", "sectr = ''", 8, '"sectr" not found'),
        ("id > 0", "id > 0 0", 8, "near '0'"),
        ("id > 0", "sector = 'a", 8, "not closed"),
        ("id > 0", "'{{ dz }}' > ''", 8, "Did you mean 'ds'?"),
        ("id > 0", "'{{ ds }' > ''", 8, "not closed"),
        ("as_of('t')", "as_of('tt')", 7, "no source 'tt'"),
        ("{{ as_of('t') }}", "history.t_as_of(DATE '{{ ds }}')", 7, "write {{ as_of('SOURCE') }}"),
    ],
)
def test_a_mistake_is_told_at_its_line_and_no_chart_is_blamed(checked, warehouse, right, wrong, line, says):
    config = block(QUERY.replace(right, wrong)) + CHART
    [said] = checked({"m.yaml": config}, warehouse)
    assert said.startswith(f"configs/marts/m.yaml, line {line}: sql: ")
    assert says in said
    assert said.endswith(f"`{config.splitlines()[line - 1].strip()}`")


WRONG = QUERY.replace("max(id)", "max(idd)")


@pytest.mark.parametrize(
    "files",
    [
        {"m.yaml": block(WRONG, "&query >- # a comment")},
        {"m.yaml": block(WRONG, "")},
        {"m.yaml": block(WRONG).replace("\n", "\r\n")},
        {"m.yaml": block("'" + WRONG.replace("'", "''") + "'", "")},
        {"m.yaml": block('"' + WRONG.replace("\n", "\\n\\\n").replace("0\\n\\", "0\\x20\\n") + '"', "")},
        {"m.json": json.dumps({"start": "2024-01-01", "sql": WRONG, "description": "x" * 300}, indent=2)},
        {"m.yaml": HEAD, "m.sql": f"-- A comment\n\n{WRONG}"},
        {"m.yaml": block(QUERY) + "checks:\n  one: |\n    SELECT true\n    FROM marts.m WHERE idd\n"},
        {"m.yaml": block(QUERY) + "ready: SELECT idd FROM metadata.loaded\n"},
        {"m.yaml": block(QUERY) + "look_back: idd\n"},
        {"m.yaml": block(QUERY) + "look_back: idd: 1\n"},
        {"m.yaml": block(QUERY) + "charts:\n- {title: A}\n- title: B\n  y:\n  - total\n  - idd\n"},
        {"m.yaml": block(QUERY) + "charts:\n- title: A\n  y: n\n  sql: |\n    SELECT date,\n    idd AS n FROM marts.m"},
        {"m.yaml": block("SELECT date,\nidd FROM marts.m") + "columns: {date: date, n: integer}"},
        {"a.yaml": block(QUERY), "m.yaml": block("SELECT date + 0 AS date,\nidd FROM marts.a")},
    ],
)
def test_every_way_to_write_a_mart_gives_the_line(checked, files):
    name, text = list(files.items())[-1]
    line = text[: text.index("idd")].count("\n") + 1
    said = checked(files)[-1]
    assert said.startswith(f"configs/marts/{name}, line {line}: ")
    assert "idd" in said.partition("The line reads")[2]


@pytest.mark.parametrize("wrong", ["idd", "id id"])
def test_a_mistake_upstream_is_told_once(checked, wrong):
    reader = block("SELECT date, last FROM marts.z")
    said = checked({"a.yaml": reader, "z.yaml": block(QUERY.replace("max(id)", f"max({wrong})"))})
    assert "not" in said[0].partition("checked")[0]
    assert ["The line reads" in one for one in said] == [False, True]


@pytest.mark.parametrize(
    ("warehouse", "dialect", "rest"),
    [
        ("data/w.duckdb", "duckdb", "x FROM public.own JOIN history.t USING (id)"),
        ("data/w.duckdb", "duckdb", "x FROM other.public.own"),
        ("data/w.duckdb", "duckdb", "x FROM read_csv('own.csv')"),
        ("data/w.duckdb", "duckdb", "sector::main.mood FROM history.t"),
        ("data/w.duckdb", "duckdb", "main.tax(price) FROM history.t"),
        ("data/w.duckdb", "duckdb", "own.round(price) FROM history.t"),
        ("data/w.duckdb", "duckdb", "own.tax(price) FROM history.t"),
        (POSTGRES, "postgres", "pg_catalog.lower(sector) FROM history.t"),
        ("data/w.duckdb", "duckdb", "energy FROM (PIVOT history.t ON sector USING sum(price))"),
        (POSTGRES, "postgres", "to_jsonb(sector) FROM history.t"),
        (POSTGRES, "postgres", "count FROM (SELECT count(*) FROM history.t) AS c"),
        (POSTGRES, "postgres", "price FROM (SELECT price::int FROM history.t) AS c"),
        (POSTGRES, "postgres", "key FROM history.t, json_each_text(sector::json)"),
        ("${NOT_SET_IN_CI}", "postgres", "sector::tsvector @@ 'a' FROM history.t"),
        (BIGQUERY, "bigquery", "NET.HOST(sector), FARM_FINGERPRINT(sector) FROM history.t"),
    ],
)
def test_what_only_the_warehouse_knows_is_no_mistake(checked, warehouse, dialect, rest):
    config = block(f"SELECT DATE '{{{{ ds }}}}' AS date, {rest}") + f"dialect: {dialect}"
    said = checked({"m.yaml": config, "reader.yaml": block("SELECT date, x FROM marts.m")}, warehouse)
    assert [one.partition(":")[0] for one in said] == ["ok, but not all its columns and types were checked"] * 2


@pytest.mark.parametrize(("name", "then"), [("frobnicate", "The warehouse"), ("roundd", "Did you mean 'round'?")])
def test_without_a_warehouse_an_unknown_function_fails_on_duckdb(checked, name, then):
    [said] = checked({"m.yaml": block(QUERY.replace("max(id)", f"{name}(id)"))})
    assert said.startswith(f"configs/marts/m.yaml, line 6: sql: there is no function '{name}'. {then}")
    assert f"write main.{name}." in said


def test_sql_that_has_no_translation_is_told_at_its_line(checked):
    [said] = checked({"m.yaml": block(QUERY.replace("id > 0", "substr(sector, -1) = ''"))}, POSTGRES)
    assert said.startswith("configs/marts/m.yaml, line 8: sql: it cannot be translated for postgres")


@pytest.mark.slow
def test_a_failed_day_has_the_place_and_no_value(site):
    (site.root / "configs/marts").mkdir()
    query = "SELECT DATE '{{ ds }}' AS date,\n%s AS n\nFROM (SELECT 'sec' || 'ret' AS word) AS words"
    for name, value in {"typo": "wrod", "value": "word::INT"}.items():
        (site.root / f"configs/marts/{name}.yaml").write_text(block(query % value))
    site.run(code=1)
    typo, value = (days(site, name, "reason")[1] for name in ("typo", "value"))
    assert typo.startswith("configs/marts/typo.yaml, line 5: sql: ")
    assert typo.endswith("`wrod AS n`")
    assert "typo.yaml, line 5" in site.cli("preview", "typo", "2024-01-01", code=2).stderr
    line = 4 if "warehouse" in site.stores.settings and "postgres" in site.stores.settings["warehouse"] else 5
    assert value.startswith(f"configs/marts/value.yaml, line {line}: ")  # Postgres does not say where a cast failed
    assert "failed on a value" in value
    assert "secret" not in value


@pytest.mark.slow
def test_a_function_is_a_mistake_unless_the_warehouse_has_it(site):
    if not (is_postgres := "postgres" in site.stores.settings.get("warehouse", "")) and site.stores.settings:
        pytest.skip("BigQuery has no list of its functions")
    site.day(1, "id,v\n1,a\n")
    site.run()
    own = "FUNCTION tax(n bigint) RETURNS bigint RETURN n" if is_postgres else "MACRO tax(n) AS n"
    site.stores.alter_warehouse(f"CREATE {own}")
    calls = {"own": "tax(id)", "wrong": "frobnicate(id)", "wrong_in_schema": "history.frobnicate(id)"}
    for name, call in calls.items():
        mart(site, name, f"SELECT DATE '{{{{ ds }}}}' AS date, {call} AS n FROM history.t")
    own, *wrong = check(Project(site.root), list(calls))
    assert not own.error
    assert "only the warehouse can know the function tax" in own.verdict
    assert ["there is no function 'frobnicate'." in str(one.error) for one in wrong] == [True, True]
