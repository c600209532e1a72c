"""The table of column types is all that the config and staging need to know of a type."""

from dataclasses import replace
from typing import get_args

import duckdb
import pytest
from pydantic import ValidationError

from tallybook.config.column import Column
from tallybook.config.column_types import TYPES, Family
from tallybook.config.descriptions import describe
from tallybook.staging.numbers import Notation
from tallybook.staging.values import READERS, Reading


def test_one_entry_makes_a_type(monkeypatch):
    small = replace(TYPES["integer"], name="small", sql_type="SMALLINT", aliases=("int2",), entries=("max",))
    monkeypatch.setitem(TYPES, "small", small)
    column = Column.model_validate({"type": "small", "max": "9"})
    value = Reading(Notation(None, False), None, True).value("cell", column)
    cells = "(VALUES ('12'), ('1.5'), ('40000')) AS t(cell)"
    assert duckdb.connect().sql(f"SELECT {value} FROM {cells}").fetchall() == [(12,), (None,), (None,)]
    with pytest.raises(ValidationError, match="Did you mean 'small'"):
        Column.model_validate("int2")
    with pytest.raises(ValidationError, match="columns, not small"):
        Column.model_validate({"type": "small", "min": "1"})


def test_every_family_but_text_has_a_reader():
    assert set(READERS) == set(get_args(Family)) - {"text"}


@pytest.mark.parametrize("known", TYPES.values(), ids=TYPES)
def test_a_type_is_documented_and_takes_only_real_entries(known):
    describe(Column)
    assert known.spelling in Column.model_fields["type"].description
    assert set(known.entries) <= set(Column.model_fields)
