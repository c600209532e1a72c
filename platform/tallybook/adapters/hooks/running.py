"""Calls the hooks in a source's script, and reports their errors by the script's line."""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property, partial
from inspect import signature
from types import ModuleType
from typing import Any

from tallybook.config.script import SIGNATURES, Script
from tallybook.core.foreign_code import contained, each_guarded, show_error
from tallybook.errors import TallybookError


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
        """Yield the items that a hook has returned, which may be a generator."""
        return each_guarded(lambda: items, partial(self.guarded, hook))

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

    def guarded(self, doing: str) -> AbstractContextManager[None]:
        return contained(lambda error: self._failure(self._report(doing, error)))

    def _report(self, doing: str, error: BaseException) -> str:
        """Describe a hook's error without its own message, since the description is stored and sent in alerts."""
        script, kind = self._script, type(error).__name__
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(script.path)]
        place = f"{script.shown_as}, line {lines[-1]}" if lines else script.shown_as
        code = " at `{}`".format(script.text.split("\n")[lines[-1] - 1].strip()) if lines else ""
        show_error(place, error)
        return f"{place}: {doing} raised {kind}{code}. Only the command line shows its message."
