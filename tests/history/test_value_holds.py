"""Holds for a column that has another unit, or has become one value."""

from decimal import Decimal
from types import SimpleNamespace

import pytest

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.history import updates
from tallybook.history.holds import values
from tallybook.model.kinds import Kind

MONEY, DELTA, MAX_BIGINT = "decimal(12,2)", {"load": "delta"}, 2**63 - 1


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("engine"))
    yield engine
    engine.close()


def judge(engine, hold, columns, keys=40, **config):
    """Run a hold on a snapshot. Each column has its config, and SQL over `id` for its cell before and after."""
    configs = {"id": "integer"} | {name: column for name, (column, _, _) in columns.items()}
    source = Source.model_validate({"name": "t", "files": "*", "key": ["id"], "columns": configs} | config)

    def staged(side):
        cells = (f"CAST({c[side]} AS {source.columns[n].sql_type}) AS {sql.name(n)}" for n, c in columns.items())
        table = engine.table(f"SELECT id, {', '.join(cells)}, FALSE AS _tb_deletes FROM range(1, {keys + 1}) AS t(id)")
        return SimpleNamespace(scan=lambda: table, apart_from=lambda other: (table, other.scan()))

    old, new = staged(1), staged(2)
    delivery, tables = SimpleNamespace(kind=Kind.SNAPSHOT), SimpleNamespace(scan=lambda delivery: new.scan())
    candidate = SimpleNamespace(
        source=source, engine=engine, delivery=delivery, tables=tables, previous=None, replaces=None
    )
    return hold(candidate, SimpleNamespace(updates=updates.between(source, engine, old, new)))


# A type, the cells of 40 keys before and after, and words of the reason; None if nothing is found.
RESCALED = {
    "cents": (MONEY, "id + 0.25", "id * 100 + 25", "v is multiplied by 100 for 40 of the 40 keys"),
    "the other sign": ("integer", "id - 20", "20 - id", "by -1 for 39 of the 39 keys"),
    "thousands, rounded": (MONEY, "id * 1237", "id * 1.237", "by 0.001 for 40"),
    "an integer, rounded": ("integer", "id * 137", "round(id * 1.37)", "by 0.01 for 34"),
    "an integer, cut off": ("integer", "-id * 137", "-(id * 137 // 100)", "by 0.01 for 33"),
    "most are rounded to 0": ("integer", "if(id > 25, id * 1000, id)", "if(id > 25, id, 0)", "for 15 of the 15"),
    "single precision": ("float", "id / 7", "CAST(id / 7 AS FLOAT) * 1000", "by 1,000 for 40"),
    "mostly NULL or 0": (MONEY, "if(id > 28, id, nullif(id % 2, 1))", "if(id > 28, id * 100, nullif(id % 2, 1))", "12"),
    "NaN and infinity": (
        "float",
        "[id, 'nan'::FLOAT, 'inf'][id % 3 + 1]",
        "[-id, 'inf'::FLOAT, 'nan'][id % 3 + 1]",
        "13",
    ),
    "the largest integers": ("integer", f"{MAX_BIGINT} - id * 10000", f"id * 10000 - {MAX_BIGINT}", "by -1"),
    "the largest decimals": ("decimal(38,0)", "id", "(id + 0) || repeat('0', 36)", "by 1e+36"),
    "the largest floats": ("float", "id * 1e-300", "id * 1e300", None),
    "two prices": (MONEY, "id % 2 + 0.99", "id % 2 * 100 + 99", "by 100"),
    "just over half": ("integer", "id", "if(id > 19, id * 10, id)", "for 21 of the 40"),
    "half": ("integer", "id", "if(id > 20, id * 10, id)", None),
    "few": ("integer", "if(id > 30, id, 0)", "if(id > 30, id * 10, id)", None),
    "two factors": ("integer", "id", "id * if(id > 20, 10, 100)", None),
    "another factor": ("integer", "id", "id * 20", None),
    "a power of ten and the sign": ("integer", "id", "id * -100", None),
    "prices move a little": (MONEY, "id * 10 + 0.1", "id * 10 + 1.75", None),
    "cents that move a little": (MONEY, "id", "id * 100 + 1", None),
    "it had one value": ("integer", "1", "10", None),
    "a flag flips": ("integer", "id % 2 * 2 - 1", "1 - id % 2 * 2", None),
    "small numbers are drawn again": ("integer", "id % 5 - 2", "id * 7 // 3 % 5 - 2", None),
    "counters start again": ("integer", "if(id > 38, id * 10, id % 9)", "if(id > 38, id, 0)", None),
    "streaks start again": ("integer", "8 + id % 15", "if(id % 4 = 0, 2, 1)", None),
    "text": ("text", "id", "id * 100", None),
    "it is allowed": ({"type": "integer", "allow": "rescaled"}, "id", "-id", None),
}
ONE_VALUE = {
    "zeros": ("integer", "id", "0", "v had 40 different values, and changes to one and the same for 40 of 40 keys"),
    "text, also for NULL": ("text", "if(id > 20, id, NULL)", "'n/a'", "had 20 different"),
    "json": ("json", "[id]", "'{}'", "for 40"),
    "geometry": ("geometry", "'POINT(1 ' || id || ')'", "'POINT(0 0)'", "for 40"),
    "NaN": ("float", "id", "'nan'", "for 40"),
    "nine in ten": ("integer", "id", "if(id > 4, 0, id)", "for 36 of 40"),
    "fewer": ("integer", "id", "if(id > 5, 0, id + 1)", None),
    "many had that value": ("integer", "if(id > 20, id, 0)", "0", None),
    "eleven values": ("integer", "id % 11", "99", "had 11 different"),
    "ten values": ("integer", "id % 10", "99", None),
    "NULL": ("integer", "id", "NULL", None),
    "a date": ("date", "DATE '2020-01-01' + id::INTEGER", "'2024-01-01'", None),
    "a part of the file's name": ({"type": "text", "from_name": "(.*)"}, "id", "'a'", None),
    "it is not tracked": ({"type": "text", "track": False}, "id", "'a'", None),
    "it is allowed": ({"type": "text", "allow": "one_value"}, "id", "'a'", None),
}
CASES = [
    pytest.param(hold, *case, id=f"{hold.__name__}: {name}")
    for hold, cases in ((values.rescaled, RESCALED), (values.one_value, ONE_VALUE))
    for name, case in cases.items()
]


@pytest.mark.parametrize(("hold", "column", "before", "after", "reason"), CASES)
def test_a_column_is_judged_by_its_old_values(engine, hold, column, before, after, reason):
    found = judge(engine, hold, {"v": (column, before, after), "day": ("integer", "1", "2")})
    if reason:
        assert reason in found.says
        assert engine.count(f"({found.rows})") == found.counts["keys"]
    else:
        assert found is None


@pytest.mark.parametrize(("hold", "after"), [(values.rescaled, "id * 100"), (values.one_value, "0")])
def test_an_allowed_column_hides_no_other(engine, hold, after):
    rule = hold.__name__
    columns = {"old": ({"type": "integer", "allow": rule}, "id", after), "new": ("integer", "id", after)}
    found = judge(engine, hold, columns)
    assert (found.rule, found.column) == (rule, "new")
    now = 700 if hold is values.rescaled else 0
    assert engine.row(f"SELECT _tb_was, _tb_now FROM ({found.rows}) WHERE id = 7") == (7, now)
    assert judge(engine, hold, columns, allow=[rule]) is None


@pytest.mark.parametrize(("every", "keys"), [(10, 500), (11, None)])
def test_all_keys_decide_and_not_the_sample(engine, monkeypatch, every, keys):
    monkeypatch.setattr(updates, "SAMPLE_CELLS", 1)
    sparse = f"if(id % {every} = 0, id, NULL)"
    columns = {"v": (MONEY, sparse, f"{sparse} * 100"), "day": ("integer", "1", "2")}
    found = judge(engine, values.rescaled, columns, keys=5000)
    assert (found and found.counts["keys"]) == keys


@pytest.mark.parametrize("default", ["NULL", "30"])
def test_a_new_default_is_no_broken_export(engine, default):
    column = "integer", f"if(id < 15, id, {default})", "if(id < 15, id, 45)"
    assert judge(engine, values.one_value, {"v": column}, keys=200) is None


def test_counts_that_rule_a_hold_out_cost_no_query():
    source = Source.model_validate({"name": "t", "files": "*", "key": ["id"], "columns": {"id": "text", "v": "float"}})
    candidate = SimpleNamespace(source=source, delivery=SimpleNamespace(kind=Kind.SNAPSHOT), replaces=None)
    for updated, unchanged in (10, 0), (99, 901):
        comparison = SimpleNamespace(updates=SimpleNamespace(count=updated, unchanged=unchanged))
        assert values.rescaled(candidate, comparison) is values.one_value(candidate, comparison) is None


def prices(factor=1, plus=0, keys=range(1, 21), at=""):
    return "id,v,at\n" + "".join(f"{n},{n * Decimal(factor) + plus},{at}\n" for n in keys)


def configure(site, **config):
    site.config(columns={"id": "integer", "v": MONEY, "at": {"type": "date", "track": False}}, **config)


def statuses(site):
    """Those of each file's newest version, in order of name."""
    newest = {d["name"]: d["status"] for d in sorted(site.read("status", "t"), key=lambda d: d["delivery_sqn"])}
    return [newest[name] for name in sorted(newest)]


@pytest.mark.parametrize("config", [{}, {"valid_from": "at"}], ids=["plain", "row times"])
def test_wrong_snapshots_are_held_within_a_batch(embedded, config):
    configure(embedded, **config)
    for day, content in enumerate([prices(), prices(plus=1), prices(100, 100), prices(0, 777), prices(plus=2)], 1):
        embedded.day(day, content)
    said = embedded.run(code=1)
    assert statuses(embedded) == ["loaded", "loaded", "held", "held", "loaded"]
    assert "give v `allow: rescaled`" in said
    assert "give v `allow: one_value`" in said
    assert "777" not in said.replace(str(embedded.root), "")


def test_a_delta_is_judged_by_the_rows_that_its_batch_has_left(embedded):
    configure(embedded, **DELTA)
    embedded.day(1, prices(keys=range(1, 500)))
    embedded.run()
    embedded.day(2, prices(3, keys=range(1, 7)))
    name = embedded.day(3, prices(30, keys=range(1, 7)) + prices(10, keys=range(7, 13)).partition("\n")[2])
    embedded.day(4, prices(plus=1))
    embedded.run(code=1)
    assert statuses(embedded) == ["loaded", "loaded", "held", "pending"]
    assert "by 10 for 12 of the 12 keys" in embedded.status(name, "reason")[0]


def test_a_delta_is_judged_by_each_of_its_keys_first_changes(embedded):
    configure(embedded, valid_from="at", **DELTA)
    embedded.day(1, prices(keys=range(1, 500), at="2024-01-01"))
    embedded.day(2, prices(0, 5, range(100, 120), at="2024-01-02"))
    later = prices(100, 7, range(1, 13), at="2024-01-04")
    name = embedded.day(4, later + prices(100, 0, range(1, 13), at="2024-01-03").partition("\n")[2])
    embedded.run(code=1)
    assert statuses(embedded) == ["loaded", "loaded", "held"]
    assert "by 100 for 12 of the 12 keys" in embedded.status(name, "reason")[0]


def test_a_correction_is_judged_by_the_version_that_it_replaces(embedded):
    configure(embedded)
    name = embedded.day(1, prices())
    embedded.run()
    embedded.day(1, prices(100))
    assert "multiplied by 100" in embedded.run(code=1)
    embedded.cli("accept", "t", name)
    embedded.day(1, prices(keys=range(1, 22)))
    embedded.run()


def test_a_batch_id_may_follow_deltas_that_had_their_own(embedded):
    embedded.config(load={"snapshot": "*full*", "delta": "*delta*"})
    for day, kind, value in (
        (1, "full", "a"),
        (2, "delta", "b#"),
        (3, "full", "c"),
        (4, "delta", "d#"),
        (5, "full", "c"),
    ):
        rows = "".join(f"{n},{value.replace('#', str(n))}\n" for n in range(20))
        embedded.put(f"t_2024-01-0{day}_{kind}.csv", f"id,v\n{rows}")
    embedded.run(code=1)
    assert statuses(embedded) == ["loaded"] * 4 + ["held"]
