"""The types in which a mart's columns reach every output."""

from contextlib import closing
from decimal import Decimal

import pytest

from tallybook.core.engine import Engine
from tallybook.outputs.rows import as_rows, in_common_types, require_common_values
from tallybook.plugins import InexactError

MOST = 10**38 - 1


@pytest.fixture
def engine(tmp_path):
    with closing(Engine(tmp_path)) as engine:
        yield engine


def test_a_column_keeps_its_shape_and_its_values_at_any_depth(engine):
    cases = {
        "NULL": ("int32", None),
        "['a']::ENUM('a', 'b')[]": ("list<l: string>", ["a"]),
        "['101'::BIT]::BIT[1]": ("list<l: string>", ["101"]),
        f"{{'a b': [{MOST}::UHUGEINT, NULL]}}": (
            "struct<a b: list<l: decimal128(38, 0)>>",
            {"a b": [Decimal(MOST), None]},
        ),
        "MAP {1::TINYINT: 12::BIGNUM}": ("map<int32, string>", [(1, "12")]),
    }
    for value, expected in cases.items():
        require_common_values(engine, table := engine.table(f"SELECT {value} AS x"), "marts_m")
        column = as_rows(engine, in_common_types(engine, table)).read().read_all()["x"]
        assert (str(column.type), column[0].as_py()) == expected


@pytest.mark.parametrize("value", [f"{MOST + 1}::HUGEINT", f"[{{'a': {2**128 - 1}::UHUGEINT}}]", "'infinity'::DATE"])
def test_a_value_that_no_common_type_holds_is_refused(engine, value):
    with pytest.raises(InexactError, match="column x of marts_m"):
        require_common_values(engine, engine.table(f"SELECT {value} AS x"), "marts_m")
