"""Gives our calls to dlt a configuration of their own, apart from the machine's and from any other user of dlt.

dlt keeps its configuration in one container for the whole process. On first use it reads `.dlt/` and the environment,
replaces its logger and starts its telemetry. Its own way to switch that context would switch it for every thread, and
start the telemetry on the way back. So the container is taught to ask a context variable first.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dlt.common.configuration.container import Container
from dlt.common.configuration.providers import ConfigProvider, DictionaryProvider
from dlt.common.configuration.specs import PluggableRunContext, RuntimeConfiguration
from dlt.common.runtime.run_context import RunContext

_ours: ContextVar[Any] = ContextVar("dlt_contexts", default=None)
_shared = Container._thread_context
Container._thread_context = lambda self, spec: _ours.get() or _shared(self, spec)  # type: ignore[method-assign]


class QuietRunContext(RunContext):
    """It reads no file and no variable, starts no logger and no tracker, and has one folder for everything."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder))

    run_dir = local_dir = data_dir = global_dir = property(lambda self: self._init_run_dir)

    def initial_providers(self) -> list[ConfigProvider]:
        return [DictionaryProvider()]  # it is empty, but dlt needs one

    def initialize_runtime(self, runtime_config: RuntimeConfiguration | None = None) -> None:
        self._runtime_config = RuntimeConfiguration(dlthub_telemetry=False, dlthub_telemetry_endpoint=None)


@contextmanager
def isolated(folder: Path) -> Iterator[None]:
    """Every call to dlt that may read its configuration has to be made within this block."""
    token = _ours.set(({PluggableRunContext: PluggableRunContext(QuietRunContext(folder))}, threading.RLock()))
    try:
        yield
    finally:
        _ours.reset(token)
