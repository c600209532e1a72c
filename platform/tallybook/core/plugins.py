"""Finds the adapter for a location in a plain table, importing only that one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from tallybook.errors import ConfigError

LOCAL = ""  # the scheme of a plain path
# The packages that the default install does not carry, and the extra that brings each.
EXTRAS = {"google": "bigquery", "pyspark": "spark", "celery": "celery", "redis": "celery", "dagster_celery": "celery"}


def scheme_of(location: str) -> str:
    match = re.match(r"([a-z][a-z0-9]*)(\+\w+)?://", location, re.IGNORECASE)
    return match[1].lower() if match else LOCAL


def adapter_for(location: str, adapters: Mapping[str, str], what: str) -> Any:
    scheme = scheme_of(location)
    if scheme not in adapters:
        choices = ", ".join(f"{known}://…" if known else "a path" for known in adapters)
        raise ConfigError(f"{what} cannot be at {scheme}://. Give one of: {choices}.")
    return load(adapters[scheme], what)


def load(name: str, what: str) -> Any:
    """Import the object at `module:attribute`. `what` names its user in the error for a missing extra."""
    with naming_the_extra(what):
        return resolve_name(name)


@contextmanager
def naming_the_extra(what: str) -> Iterator[None]:
    """Turn a failed import of an optional package into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        if not (extra := EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        raise ConfigError(f"{what} needs the extra `{extra}`: pip install 'tallybook[{extra}]'") from error
