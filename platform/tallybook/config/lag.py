"""The length of `as_of.lag`, as a config spells it."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

MAX_DAYS = 366
MINUTES = {"d": 24 * 60, "h": 60, "m": 1}
PART = re.compile(r"([0-9]+) *(d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?) *")


def _parsed(value: Any) -> timedelta:
    if not re.fullmatch(f"(?:{PART.pattern})+", text := str(value).strip()):
        raise ValueError(
            f"'{value}' is not a lag. Give whole days, hours or minutes, with their unit and no sign: 2d, 30h or 90m."
        )
    minutes = sum(int(count) * MINUTES[unit[0]] for count, unit in PART.findall(text))
    if minutes > MAX_DAYS * MINUTES["d"]:
        raise ValueError(f"'{value}' is too long. A lag is at most {MAX_DAYS} days.")
    return timedelta(minutes=minutes)


def _spelled(lag: timedelta) -> str:
    """Return the one spelling that equal lags share, so that they have one fingerprint."""
    minutes = lag // timedelta(minutes=1)
    return next(f"{minutes // size}{unit}" for unit, size in MINUTES.items() if minutes % size == 0)


Lag = Annotated[timedelta, BeforeValidator(_parsed), PlainSerializer(_spelled), WithJsonSchema({"type": "string"})]
