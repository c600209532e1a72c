"""The paths of the console's pages to which alerts and Dagster link."""

from datetime import date

INBOX = ""


def delivery_page(source: str, sqn: int) -> str:
    return f"sources/{source}/deliveries/{sqn}"


def mart_day_page(mart: str, day: date) -> str:
    return f"marts/{mart}?from={day}&to={day}"
