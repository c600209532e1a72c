"""Overlaps calls that mostly wait, such as flushes to disk and requests to S3."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Thread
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


@contextmanager
def importing(*modules: str) -> Iterator[None]:
    """Import modules in another thread while the block waits for a disk or a network.

    An import that fails is left for the code that needs the module to repeat, and to report.
    """

    def import_all() -> None:
        with suppress(Exception):
            for module in modules:
                import_module(module)

    thread = Thread(target=import_all, daemon=True)
    thread.start()
    try:
        yield
    finally:
        thread.join()
