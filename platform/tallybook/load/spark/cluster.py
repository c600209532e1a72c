"""Runs work on the executors. Rows pass between them as Arrow's bytes, so Spark's types never touch a value."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from tallybook.errors import TallybookError
from tallybook.load.spark import tasks
from tallybook.load.spark.session import SAFE_MESSAGE, plain_spark_errors, session
from tallybook.load.spark.tasks import LakeAddress, Share, Task

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Item = TypeVar("Item")
Result = TypeVar("Result")
Note = TypeVar("Note")
Step = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]

SAME_EVERYWHERE = ("tallybook", "duckdb")  # DuckDB's hash sends a key to its bucket


class Cluster:
    """Runs functions as Spark tasks. Their results come to the driver, so they must be small: counts and file keys."""

    def __init__(self, url: str, place: LakeAddress) -> None:
        self._url, self.place = url, place

    def map(self, work: Callable[[Task, Item], Result], items: Sequence[Item]) -> list[Result]:
        with plain_spark_errors():
            frame = self._each(len(items), partial(tasks.mapping, self.place, work, items))
            return _results(frame.collect(), tasks.RESULT)

    def shuffle(
        self,
        scatter: Callable[[Task, Item], tuple[Note, Share | None]],
        items: Sequence[Item],
        gather: Callable[[Task, int, str], Result],
        buckets: int,
    ) -> tuple[list[Note], list[Result]]:
        """Run `scatter` on each item, shuffle the rows that it gives into buckets, and run `gather` on each bucket.

        `gather` gets a bucket's number and its rows, which one query may read. It is called for each bucket that has
        rows, and always for the first.
        """
        with plain_spark_errors():
            scattered = self._each(len(items), partial(tasks.scattering, self.place, scatter, items, buckets))
            shuffled = scattered.repartitionById(buckets, "bucket")
            gathered = shuffled.mapInArrow(_portable(partial(tasks.gathering, self.place, gather)), tasks.COLUMNS)
            messages = gathered.collect()
            return _results(messages, tasks.NOTE), _results(messages, tasks.RESULT)

    def _each(self, count: int, step: Step) -> "DataFrame":
        return session(self._url).range(0, count, 1, count).mapInArrow(_portable(step), tasks.COLUMNS)


def _results(messages: list[Any], kind: str) -> list[Any]:
    """Return the tasks' results in order. If tasks found errors, raise the first, as one machine would."""
    numbered = sorted((pickle.loads(m.data) for m in messages if m.kind == kind), key=lambda pair: pair[0])
    for _, result in numbered:
        if isinstance(result, TallybookError):
            raise result
    return [result for _, result in numbered]


def _portable(step: Step) -> Step:
    """Wrap a step so that an executor checks its package versions before it imports Tallybook."""
    pickled, wanted, template = pickle.dumps(step), {name: version(name) for name in SAME_EVERYWHERE}, SAFE_MESSAGE

    def run(batches: Iterator[Any]) -> Iterator[Any]:
        from importlib.metadata import distributions

        for name, needed in wanted.items():
            found = next((package.version for package in distributions(name=name)), None)
            if found != needed:
                has = f"{name} {found}" if found else f"no {name}"
                raise RuntimeError(template.format(f"An executor's Python has {has}. Install {name} {needed} on each."))
        yield from pickle.loads(pickled)(batches)

    return run
