"""Opens an output, and keeps what its library raises from harming a run or reaching a log.

A library's message may quote a cell or a credential. So only the command line shows it, without the known secrets.
"""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tallybook.adapters.outputs.base import Change, Found, Keys, Output, OutputContext, OutputError, TableError, Tail
from tallybook.config.output_plugins import OUTPUTS
from tallybook.config.outputs import OutputConfig
from tallybook.core.foreign_code import (
    SECRET_NAME,
    contained,
    each_guarded,
    secrets_in_use,
    show_error,
    without_secrets,
)
from tallybook.core.plugins import naming_the_extra
from tallybook.errors import ConfigError, TallybookError

if TYPE_CHECKING:
    import pyarrow as pa

PASSWORD_IN_URL = re.compile(r"://[^/:@]*:(.+)@")
NAMED_VALUE = re.compile(r"([\w.-]+)=(?:\{([^}]*)\}|([^&;\s]+))")  # in a URL's query, or in a connection string


class GuardedOutput(Output):
    """Stands in for an output, ours or another package's. It opens that on first use, and raises only our errors."""

    def __init__(self, config: OutputConfig, context: OutputContext) -> None:
        self._entries, self._context = config.entries, context
        self._title = OUTPUTS.title_of(type(config.entries)) or f"The {config.kind} library"
        self._opened: Output | None = None
        secrets_in_use.update(_secrets_in(config.entries.model_dump()))

    @property
    def _output(self) -> Output:
        if self._opened is None:
            with self._guard("opening the output", OutputError), naming_the_extra("This output"):
                self._opened = self._entries.open(self._context)
        assert self._opened is not None
        return self._opened

    @property
    def part(self) -> type[Keys] | type[Tail] | None:
        """The `replaces` of the output behind this one."""
        return self._output.replaces

    @property
    def wants_files(self) -> bool:
        """The `takes_files` of the output behind this one."""
        return self._output.takes_files

    def local_path(self) -> Path | None:
        with self._guard("giving its path", OutputError):
            return self._entries.local_path(self._context.root)

    def find(self, table: str) -> Found | None:
        with self._guard(f"looking at {table}"):
            return self._output.find(table)

    def write(self, table: str, change: Change) -> None:
        with self._guard(f"writing {table}"):
            self._output.write(table, change)

    def mark(self, table: str, position: str, previous: str) -> None:
        with self._guard(f"writing the position of {table}"):
            self._output.mark(table, position, previous)

    def read(self, table: str) -> "pa.RecordBatchReader":
        import pyarrow as pa

        guard = partial(self._guard, f"reading {table}")
        with guard():
            reader = self._output.read(table)
            return pa.RecordBatchReader.from_batches(reader.schema, each_guarded(lambda: reader, guard))

    def drop(self, table: str) -> list[str]:
        with self._guard(f"dropping {table}"):
            return list(map(without_secrets, self._output.drop(table)))

    def check_columns(self, table: str, schema: "pa.Schema") -> None:
        with self._guard(f"checking the columns of {table}"):
            self._output.check_columns(table, schema)

    def forget_past(self, table: str) -> list[str]:
        with self._guard(f"removing the old files of {table}"):
            return list(map(without_secrets, self._output.forget_past(table)))

    def tidy(self, table: str) -> None:
        with self._guard(f"tidying {table}"):
            self._output.tidy(table)

    def probe(self) -> None:
        with self._guard("trying the output", OutputError):
            self._output.probe()

    def close(self) -> None:
        if self._opened is not None:
            with suppress(TallybookError), self._guard("closing the output"):  # all that matters has been committed
                self._opened.close()

    def _guard(self, doing: str, failure: type[TallybookError] = TableError) -> AbstractContextManager[None]:
        def reported(error: BaseException) -> BaseException:
            if isinstance(error, ConfigError):  # a missing extra or variable, which is no reason to exit with 2
                return OutputError(without_secrets(str(error)), permanent=True)
            if isinstance(error, TallybookError):
                error.args = (without_secrets(str(error)),)
                return error
            show_error(self._title, error)
            return failure(
                f"{self._title} raised {type(error).__name__} while {doing}. Only the command line shows its message."
            )

        return contained(reported)


def _secrets_in(value: Any, entry: str = "") -> Iterator[str]:
    """Yield the passwords in URLs, and the values of the entries and the parameters that are named like secrets."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _secrets_in(inner, name)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets_in(inner, entry)
    elif isinstance(value, str):
        text = os.path.expandvars(value)
        for name, braced, plain in NAMED_VALUE.findall(f"{text} {unquote(text)}"):
            if SECRET_NAME.search(name) or name.lower() in ("pwd", "sig"):
                yield braced or plain
        if login := PASSWORD_IN_URL.search(text):
            yield from (login[1], unquote(login[1]))
        elif SECRET_NAME.search(entry) and entry != "credentials":  # that one may be a plain path
            yield text
