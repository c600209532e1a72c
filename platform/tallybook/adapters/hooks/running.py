"""Runs a user's code, and keeps what it prints and raises from harming anything else."""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from inspect import signature
from types import ModuleType
from typing import Any

from tallybook.adapters.hooks.messages import show_message
from tallybook.config.script import SIGNATURES, Script
from tallybook.errors import TallybookError

STDOUT, STDERR = 1, 2
END = object()


class Hooks:
    def __init__(self, script: Script, failure: Callable[[str], TallybookError]) -> None:
        """`failure` makes the error to raise when a hook goes wrong."""
        self._script, self._failure = script, failure

    def call(self, hook: str, *arguments: object) -> Any:
        function = getattr(self._module, hook, None)
        try:
            signature(function).bind(*arguments)  # type: ignore[arg-type]
        except TypeError:
            raise self.mistake(hook, f"should be defined as {SIGNATURES[hook]}") from None
        with self.guarded(hook):
            return function(*arguments)  # type: ignore[misc]

    def each(self, hook: str, items: Iterable[object]) -> Iterator[Any]:
        """Yield the items that a hook returned, guarding each step, since a generator runs the user's code lazily."""
        with self.guarded(hook):
            iterator = iter(items)
        while True:
            with self.guarded(hook):
                item = next(iterator, END)
            if item is END:
                return
            yield item

    def mistake(self, hook: str, problem: str) -> TallybookError:
        return self._failure(f"{self._script.shown_as}: {hook} {problem}.")

    @cached_property
    def _module(self) -> ModuleType:
        """Import the script afresh, so that no old version and no state from an earlier file remains."""
        module = ModuleType(f"source_defs_{self._script.path.stem}")
        module.__file__ = str(self._script.path)
        sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
        with self.guarded("importing it"):
            exec(compile(self._script.text, module.__file__, "exec", dont_inherit=True), vars(module))
        return module

    @contextmanager
    def guarded(self, doing: str) -> Iterator[None]:
        try:
            with _printing_to_stderr():
                yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise self._failure(self._report(doing, error)) from None

    def _report(self, doing: str, error: BaseException) -> str:
        """Describe a hook's error without its own message, since the description is stored and sent in alerts."""
        script, kind = self._script, type(error).__name__
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(script.path)]
        place = f"{script.shown_as}, line {lines[-1]}" if lines else script.shown_as
        code = " at `{}`".format(script.text.split("\n")[lines[-1] - 1].strip()) if lines else ""
        show_message(f"{place}: {kind}: {error}")
        return f"{place}: {doing} raised {kind}{code}. Only the command line shows its message."


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Send stdout to stderr, for child processes too. Only the main thread does so, since threads share stdout."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    sys.stdout.flush()
    original = os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, STDOUT)
        os.close(original)
