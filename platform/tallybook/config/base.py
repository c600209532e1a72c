"""The class that every config model derives from, and the small types that they share."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from tallybook.core.foreign_code import variables_in_use
from tallybook.core.plugins import Plugins
from tallybook.errors import ConfigError, suggest

T = TypeVar("T")


class EntryError(ValueError):
    """A mistake in a nested entry. `path` leads to it from the entry that is being validated."""

    def __init__(self, *path: str, problem: str) -> None:
        super().__init__(problem)
        self.path = path


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
    )

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Turn a short form of this entry into its mapping."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_entries(cls, value: Any) -> Any:
        value = cls.expand(value)
        if not isinstance(value, dict):
            return value
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value:
            if key not in known:
                raise EntryError(key, problem=f"unknown entry. {suggest(key, known)}")
        return {key: entry for key, entry in value.items() if entry is not None}


@contextmanager
def blaming(plugins: Plugins[T], plugin: T, *path: str) -> Iterator[None]:
    """Let a plugin validate its entries. A fault of the plugin itself becomes a mistake in the entry at `path`."""
    try:
        with plugins.guarding(plugin, "checking its entries", passes=_is_mistake):
            yield
    except ConfigError as error:
        raise EntryError(*path, problem=str(error)) from None


def _is_mistake(error: BaseException) -> bool:
    return isinstance(error, EntryError | ValidationError)


def one_of(value: str, choices: Iterable[str], what: str) -> str:
    listed = list(choices)
    if value not in listed:
        raise ValueError(f"'{value}' is not {what}. {suggest(value, listed)}")
    return value


def from_environment(text: str) -> str:
    """Replace each `${NAME}` with that environment variable. Call it at the point of use, so no secret is stored."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"The environment variable {match[1]} is not set.")
        variables_in_use.add(match[1])
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)


def with_defaults(value: Any) -> Any:
    """Replace `${NAME:-default}` with its default, or with `${NAME}` if the variable is set, as it may be a secret."""
    if not isinstance(value, str):
        return value
    return re.sub(r"\$\{(\w+):-([^{}]*)\}", lambda m: f"${{{m[1]}}}" if os.environ.get(m[1]) else m[2], value)


def date_text(value: Any) -> str:
    """Return a date's text with environment variables filled in. A date is no secret, so this is done at once."""
    try:
        return from_environment(with_defaults(str(value)))
    except ConfigError as error:
        raise ValueError(str(error)) from None


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _time_zone(zone: str) -> str:
    """Validate a zone's name. `localtime` is refused, because the history must not depend on the machine."""
    return one_of(zone, sorted(available_timezones() - {"localtime", "Factory"}), "a time zone")


def _secret(text: str) -> str:
    if not re.fullmatch(r"\$\{\w+\}", text):
        raise ValueError(
            'a secret does not belong in a config. This should name an environment variable, as in "${NAME}".'
        )
    return text


Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
AnyCase = Annotated[T, BeforeValidator(_lowered)]
Place = Annotated[str, BeforeValidator(with_defaults)]
Secret = Annotated[str, AfterValidator(_secret)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
