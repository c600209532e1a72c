"""Flattens a JSON-stat 2.0 dataset, an array of any number of dimensions, into one row per cell."""

import json
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any

import pandas as pd

ROWS_PER_FRAME = 100_000


def wrangle(file: Path) -> Iterator[pd.DataFrame]:
    dataset = json.loads(file.read_bytes(), parse_float=Decimal)  # a float could lose digits
    axes = [codes(dataset["dimension"][name]["category"]) for name in dataset["id"]]
    values, status = dataset["value"], dataset.get("status")
    if list(map(len, axes)) != dataset["size"] or (isinstance(values, list) and len(values) != prod(dataset["size"])):
        raise ValueError("The dimensions do not fit the values.")
    # The last dimension changes fastest, as it does in `product`.
    rows = ((*cell, at(values, n), at(status, n)) for n, cell in enumerate(product(*axes)))
    while chunk := list(islice(rows, ROWS_PER_FRAME)):
        yield pd.DataFrame(chunk, columns=[*dataset["id"], "value", "status"], dtype=object)


def codes(category: dict[str, Any]) -> list[str]:
    """In the array's order. A dimension with a single category needs no index."""
    index = category.get("index") or list(category["label"])
    return sorted(index, key=lambda code: index[code]) if isinstance(index, dict) else index


def at(entries: dict[str, object] | list[object] | str | None, position: int) -> object:
    """Values and statuses come one per cell, as a sparse mapping, or as one for all cells."""
    if isinstance(entries, dict):
        return entries.get(str(position))
    if isinstance(entries, list):
        return entries[position if len(entries) > 1 else 0]
    return entries
