"""Gives our calls to dlt settings of their own, apart from the machine's and from any other user of dlt."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dlt.common import logger
from dlt.common.configuration.container import Container
from dlt.common.configuration.providers import ConfigProvider, CustomLoaderDocProvider
from dlt.common.configuration.specs import PluggableRunContext, RuntimeConfiguration
from dlt.common.pipeline import PipelineContext
from dlt.common.runtime.run_context import RunContext

SETTINGS = {
    "enable_runtime_trace": False,  # a pipeline's telemetry is made from its trace
    "restore_from_destination": False,
    "providers": {"enable_airflow_secrets": False},
    "runtime": {"intercept_signals": False},
    "schema": {"naming": "direct"},
    "data_writer": {"disable_compression": True},
    "normalize": {"run_sleep": 0, "data_writer": {"file_max_bytes": 128 * 2**20}},
    "load": {"run_sleep": 0, "workers": 1, "raise_on_max_retries": 1},  # Tallybook does the retrying
}
_one_at_a_time = threading.RLock()  # dlt has one run context for the whole process


class QuietRunContext(RunContext):
    """It reads no file and no variable, starts no logger and no tracker, and has one folder for everything."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder))
        self.folder = str(folder)

    run_dir = local_dir = data_dir = global_dir = property(lambda self: self.folder)
    runtime_config = property(lambda _: RuntimeConfiguration(dlthub_telemetry=False, dlthub_telemetry_endpoint=None))

    def initial_providers(self) -> list[ConfigProvider]:
        return [CustomLoaderDocProvider("tallybook", lambda: SETTINGS)]

    def initialize_runtime(self, runtime_config: RuntimeConfiguration | None = None) -> None:
        pass


@contextmanager
def isolated(folder: Path) -> Iterator[None]:
    """Every call to dlt that may read its settings has to be made within this block."""
    with (
        _one_at_a_time,
        Container().injectable_context(PluggableRunContext(QuietRunContext(folder))),
        Container().injectable_context(PipelineContext()),  # so that a user's own pipeline stays the active one
    ):
        log = logger.LOGGER or logging.getLogger("dlt")  # it would quote the values of a failed job
        was_disabled, log.disabled = log.disabled, True
        try:
            yield
        finally:
            log.disabled = was_disabled
