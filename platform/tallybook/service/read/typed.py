"""Reads dates and numbers as people type them. Text with one reading is accepted, and text with two is refused."""

import re
from contextlib import suppress
from datetime import date, datetime

from tallybook.errors import UsageError

DATE = re.compile(r"(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})(?:[ T]+(.+))?")
GROUPED = re.compile(r"[-+]?\d{1,3}((,\d{3})+\.\d*|(,\d{3}){2,})")  # its commas can only separate thousands


def date_or_time(
    text: str, wanted: str = "a date or a time. Write 2024-01-31 or 2024-01-31T09:30:00Z"
) -> date | datetime:
    text = text.strip()
    spellings = [text]
    if match := DATE.fullmatch(text):
        a, b, c, clock = match.groups()
        clock = "T" + re.sub(r"^(?=\d:)", "0", clock) if clock else ""
        orders = [(a, b, c)] if len(a) == len("2024") else [(c, b, a), (c, a, b)]
        spellings = [f"{year}-{month:0>2}-{day:0>2}{clock}" for year, month, day in orders]
    readings: dict[date, str] = {}
    for spelling in spellings:
        with suppress(ValueError):
            readings[(date if len(spelling) <= len("2024-01-31") else datetime).fromisoformat(spelling)] = spelling
    if len(readings) > 1:
        raise UsageError(f"'{text}' can be read in two ways. Write {' or '.join(readings.values())}.")
    if not readings:
        raise UsageError(f"'{text}' is not {wanted}.")
    return next(iter(readings))


def day(text: str) -> date:
    found = date_or_time(text, "a date. Write it like 2024-01-31")
    if isinstance(found, datetime):
        raise UsageError(f"'{text}' has a time of day. Write the date alone, as {found.date()}.")
    return found


def plain_number(text: str) -> str:
    """Return a number's text with a decimal point, and without thousands separators."""
    if GROUPED.fullmatch(text):
        return text.replace(",", "")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise UsageError(f"The comma in '{text}' can be read in two ways. Write {either}.")
    return re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", text)
