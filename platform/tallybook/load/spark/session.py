"""Opens the Spark session, and rewords Spark's errors, whose own text may quote a secret URL."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tallybook.core.plugins import naming_the_extra
from tallybook.errors import TallybookError, UnavailableError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

LOOPBACK = "127.0.0.1"
OPTIONS = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "OFF"}
# Spark passes a task's error on as text only. What is safe to show stands between these marks.
SAFE_MESSAGE = "<tallybook>{}</tallybook>"


def session(url: str) -> "SparkSession":
    """Return the process's Spark session, which all sources share."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # no pandas passes through it here
    with naming_the_extra("`engine: spark`"):
        from pyspark.sql import SparkSession
    builder = SparkSession.Builder().appName("tallybook")
    if url.startswith("sc://"):
        return builder.remote(url).getOrCreate()
    if url.startswith("local"):  # the executors are on this machine, so nothing need listen beyond it
        os.environ.setdefault("SPARK_LOCAL_IP", LOOPBACK)
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        builder = builder.config("spark.driver.host", LOOPBACK)
    return builder.master(url).config(map=dict(OPTIONS)).getOrCreate()


@contextmanager
def plain_spark_errors() -> Iterator[None]:
    try:
        yield
    except TallybookError:
        raise
    except Exception as error:
        if said := re.search(SAFE_MESSAGE.format("(.*?)"), str(error), re.DOTALL):
            raise UnavailableError(f"A Spark task failed. {said[1]}") from None
        condition = getattr(error, "getCondition", lambda: None)()
        raise UnavailableError(
            f"Spark failed ({condition or type(error).__name__}). Check TALLYBOOK_SPARK, that Java 17 or later is "
            "installed, and the executors' logs. Nothing is lost: mend that, and run again."
        ) from None
