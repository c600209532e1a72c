"""The holidays of countries, subdivisions and exchanges, from the `holidays` package, which is slow to import."""

from contextlib import suppress
from datetime import date
from functools import cache
from typing import TYPE_CHECKING

from tallybook.config.base import one_of
from tallybook.errors import suggest

if TYPE_CHECKING:
    from holidays import HolidayBase


@cache
def calendar_name(text: str) -> str:
    """Return a calendar's name as the package spells it. Raise ValueError if it knows none of that name."""
    code, dash, part = text.partition("-")
    subdivisions = _calendar(code := code.upper()).subdivisions
    names = {name.lower(): name for name in [code, *(f"{code}-{name}" for name in subdivisions)]}
    return one_of(names.get(text.lower(), code + dash + part), names.values(), f"a subdivision of {code}")


@cache
def holidays_in(name: str, year: int) -> frozenset[date]:
    code, _, subdivision = name.partition("-")
    return frozenset(_calendar(code, subdivision or None, year))


def _calendar(code: str, subdivision: str | None = None, year: int | None = None) -> "HolidayBase":
    import holidays

    for find in holidays.country_holidays, holidays.financial_holidays:
        with suppress(NotImplementedError, TypeError):  # a TypeError comes from a constant's name, such as MON
            return find(code, subdiv=subdivision, years=year)
    known = [*holidays.list_supported_countries(), *holidays.list_supported_financial()]
    raise ValueError(f"'{code}' is not the code of a country (US) or of an exchange (XNYS). {suggest(code, known)}")
