"""The names and asset keys that a project has in Dagster, which let several projects share one instance.

A project's naming is in force while its definitions are built, and `keeps_naming` brings it back whenever Dagster
calls one of its steps, sensors or schedules.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar, cast

import dagster as dg

from tallybook.errors import UsageError

LAYERS = ("raw", "staged", "history", "marts")
OUTPUT = "outputs_"  # followed by an output's name, it is the layer of that output's tables
Function = TypeVar("Function", bound=Callable[..., Any])


class TallybookAsset(NamedTuple):
    """What an asset is to Tallybook, whatever its key."""

    layer: str  # one of LAYERS, or outputs_NAME
    name: str  # the source's, the mart's, or that of the output's table

    @property
    def subject(self) -> str:
        """What a run of the asset works on: a source, `marts.NAME` or `outputs.NAME`."""
        if self.layer.startswith(OUTPUT):
            return f"outputs.{self.layer.removeprefix(OUTPUT)}"
        return f"marts.{self.name}" if self.layer == "marts" else self.name


@dataclass(frozen=True)
class Naming:
    prefix: str = ""
    keys: Mapping[TallybookAsset, dg.AssetKey] = field(default_factory=dict)  # those that a translation has given

    def __post_init__(self) -> None:
        if self.prefix and not re.fullmatch(r"(?!tallybook(_|$))[A-Za-z][A-Za-z0-9_]*", self.prefix):
            raise UsageError(
                f"prefix: '{self.prefix}' cannot begin a name in Dagster. Use letters, digits and underscores, "
                "and start with a word other than tallybook."
            )

    @cached_property
    def assets(self) -> dict[dg.AssetKey, TallybookAsset]:
        return {key: asset for asset, key in self.keys.items()}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        before = _CURRENT.get()
        _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.set(before)  # a token would fail if a step's generator were closed by another thread


_PLAIN = Naming()
_CURRENT = ContextVar("naming", default=_PLAIN)


def named(name: str) -> str:
    """Return the name of a job, op, sensor, schedule, pool, set of partitions or stored value."""
    prefix = _CURRENT.get().prefix
    return f"{prefix}_tallybook_{name}" if prefix else f"tallybook_{name}"


def key_of(layer: str, name: str) -> dg.AssetKey:
    """Return the key of one of the project's assets. A table in any other schema has its schema and name."""
    naming = _CURRENT.get()
    folders = layer.split("_", 1) if layer.startswith(OUTPUT) else [layer]
    prefix = [naming.prefix] if naming.prefix and _is_layer(layer) else []
    return naming.keys.get(TallybookAsset(layer, name)) or dg.AssetKey([*prefix, *folders, name])


def asset_of(key: dg.AssetKey) -> TallybookAsset | None:
    """Return the asset that has this key, or None if the key is not one of the project's."""
    if translated := _CURRENT.get().assets:
        return translated.get(key)
    *folders, name = key.path
    layer = "_".join(folders[1:] if _CURRENT.get().prefix else folders)
    return TallybookAsset(layer, name) if _is_layer(layer) and key_of(layer, name) == key else None


def _is_layer(layer: str) -> bool:
    return layer in LAYERS or layer.startswith(OUTPUT)


def keeps_naming(function: Function) -> Function:
    """Make a function run under the naming that is in force where it is defined."""
    naming = _CURRENT.get()

    def call(*arguments: Any, **keywords: Any) -> Any:
        with naming.in_force():
            return function(*arguments, **keywords)

    def generate(*arguments: Any, **keywords: Any) -> Iterator[Any]:
        with naming.in_force():
            yield from function(*arguments, **keywords)

    return cast(Function, wraps(function)(generate if inspect.isgeneratorfunction(function) else call))
