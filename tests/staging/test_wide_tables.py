"""A wide table's like columns are typed together, with the same result as one by one."""

import csv
import io
import random

from support.staging import stage
from tallybook.core.engine import MAX_TOP_N_COLUMNS
from tallybook.staging import wide_tables

NUMBERS = ["1", "-0", "2.50", "1,234.5", "(3)", "1e2", '="007"', "$5", "-", "1.005", "9.99", "-10.00", "1,234"]
TIMES = [
    "2024-01-31",
    "31 Jan 2024",
    "25/12/2024",
    "2024-01-31 09:30:00",
    "2024-01-31T00:00+01:00",
    "0000-00-00",
    "soon",
]
COLUMNS = [
    ("integer", NUMBERS),
    ("float", NUMBERS),
    ("decimal(3,2)", NUMBERS),
    ("decimal(9,2)", NUMBERS),
    ("decimal(30,2)", [*NUMBERS, "9" * 19]),
    ("decimal(20,2)", [*NUMBERS, "9" * 18, "9" * 19]),
    ({"type": "decimal(8,2)", "strip": "$", "nulls": "-", "min": "0"}, NUMBERS),
    ("date", TIMES),
    ({"type": "timestamp", "timezone": "Europe/Berlin", "format": "%d/%m/%Y"}, TIMES),
    ("boolean", ["true", "N", "Yes", "2"]),
    ("json", ['{"b": 1, "a": [2]}', "12345678901234567890", "{"]),
    ("geometry", ["POINT (1 2)", '{"type": "Point", "coordinates": [3, 4]}', "POINT"]),
    ("text", ["a", '="007"', "NA"]),
]


def test_columns_that_are_typed_together_get_the_same_values_and_rejects(monkeypatch):
    chance, kinds, file = random.Random(1), COLUMNS * 2, io.StringIO()
    columns = {"id": "integer"} | {f"c{n}": column for n, (column, _) in enumerate(kinds)}
    rows = [
        [row, *(chance.choice(cells if chance.random() < 0.15 else ["", "NA"]) for _, cells in kinds)]
        for row in range(600)
    ]
    csv.writer(file).writerows([columns, *rows])
    singly = stage(file.getvalue(), columns=columns)
    monkeypatch.setattr(wide_tables, "MAX_TYPED_SINGLY", 0)
    monkeypatch.setattr(wide_tables, "MAX_TEXTS_SINGLY", 0)
    assert stage(file.getvalue(), columns=columns) == singly
    assert all(any(row[place] for row in singly.rows) for place in range(len(columns)))
    assert len({column for _, column, *_ in singly.rejects}) == len(kinds) - 2  # any cell is a text


def test_options_that_span_columns_give_the_same_result(monkeypatch):
    chance = random.Random(2)
    columns = {
        "id": "integer",
        "rank": "decimal(3,2)",
        "n": {"type": "decimal(9,2)", "required": True},
        "twice": {"type": "decimal(4,2)", "sql": "CAST(n AS DECIMAL(9,2)) * 2"},
        "code": {"type": "text", "case": "upper", "accepted": ["A", "B"]},
        "absent": {"type": "decimal(5,2)", "optional": True},
    }
    cells = [range(60), ["1", "2.5", "9.99", "10", ""], ["1", "2", "7", "60", "", "x"], "aAbbc", "IUUD"]
    file = "id,rank,n,code,op\n" + "".join(",".join(str(chance.choice(c)) for c in cells) + "\n" for _ in range(150))
    config = {
        "columns": columns,
        "load": "delta",
        "change_column": "op",
        "winner": {"highest": "rank"},
        "where": "n <> 2",
    }
    config["rules"] = {"small": {"sql": "twice < 10 OR code = 'A'"}}
    singly = stage(file, **config)
    monkeypatch.setattr(wide_tables, "MAX_TYPED_SINGLY", 0)
    monkeypatch.setattr(wide_tables, "MAX_TEXTS_SINGLY", 0)
    assert stage(file, **config) == singly
    assert singly.rows and singly.summary.filtered_deletes and singly.summary.duplicates
    assert {column for _, column, *_ in singly.rejects} >= {"rank", "n", "twice", "code"}


def test_a_wide_table_is_previewed_and_loaded_in_little_memory(embedded, monkeypatch):
    names = [f"c{n}" for n in range(MAX_TOP_N_COLUMNS + 1)]

    def file(*values):
        rows = [["id", *names], *([str(key), *[value] * len(names)] for key, value in enumerate(values))]
        return "".join(",".join(row) + "\n" for row in rows)

    monkeypatch.setenv("TALLYBOOK_MEMORY", "150MB")
    embedded.config(columns={"id": "integer"} | dict.fromkeys(names, "decimal(12,2)"))
    embedded.day(1, file("1.00", "2.00"))
    embedded.run()
    name = embedded.day(2, file("1.00", "2.50", "3.00"))
    assert "Changes (2 shown)" in embedded.cli("preview", "t", f"inbox/{name}").output
    embedded.run()
    assert [set(row[1:]) for row in embedded.show()] == [{"1.00"}, {"2.50"}, {"3.00"}]
