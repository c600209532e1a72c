"""Overlaps calls that mostly wait, such as flushes to disk and requests to S3."""

from collections.abc import Callable, Collection
from typing import TypeVar

THREADS = 8  # boto3 keeps ten connections

Item = TypeVar("Item")
Result = TypeVar("Result")


def overlapped(function: Callable[[Item], Result], items: Collection[Item]) -> list[Result]:
    """Return the function's result for each item. If a call fails, raise its error once no call is running."""
    if len(items) < 2:
        return [function(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, items))
