"""A concern as an alert, and how several alerts become one message."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import model_validator

from tallybook.adapters.lake.upgrade import upgraded_alert
from tallybook.adapters.ledger.advice import by_cause
from tallybook.core.page_paths import INBOX, delivery_page, mart_day_page
from tallybook.errors import plural, some
from tallybook.model.manifest import Record
from tallybook.service.attention.concern import Concern

MOST_LISTED = 20
LONGEST_LINE = 1_000


class Alert(Record):
    """A concern as the journal keeps it until it is sent. `Concern` explains the fields that both have."""

    key: str
    title: str
    reason: str
    advice: list[str]  # each line has a purpose and its command
    delivery: str | None = None
    page: str = INBOX  # the path of the console's page that shows it
    cause: str | None = None
    is_fault: bool = False
    delay: float = 0

    _upgraded = model_validator(mode="before")(upgraded_alert)

    @classmethod
    def of(cls, concern: Concern, noted: float) -> "Alert":
        subject, title, page = concern.subject, concern.title, INBOX
        if subject:
            title = f"{subject}: {title if concern.delivery else title[0].lower() + title[1:]}"
        if concern.sqn:
            page = delivery_page(subject, concern.sqn)
        elif concern.day:
            page = mart_day_page(subject.removeprefix("marts."), concern.day)
        return cls(
            key=concern.key,
            title=title,
            reason=concern.private or concern.reason,
            advice=[f"{purpose}: {command}" for purpose, command in concern.commands],
            delivery=concern.delivery,
            page=page,
            cause=concern.cause,
            is_fault=concern.is_fault,
            delay=concern.delay_from(noted),
        )


@dataclass(frozen=True)
class Message:
    subject: str
    body: str

    @classmethod
    def of(cls, project: str, alerts: Sequence[Alert], link: Callable[[str], str | None]) -> "Message":
        """Join alerts into one message. `link` gives the URL of a console page, if there is a console."""
        groups = by_cause(sorted(alerts, key=lambda alert: not alert.is_fault), lambda alert: alert.cause or alert.key)
        shown = groups[:MOST_LISTED]
        paragraphs = [_paragraph(link(group[0].page), *group) for group in shown]
        if rest := len(alerts) - sum(map(len, shown)):
            paragraphs.append(f"And {rest:,} more. To see them all: tallybook status; tallybook doctor")
        more = f" (and {plural(len(alerts) - 1, 'other alert')})" if len(alerts) > 1 else ""
        return cls(_line(f"[Tallybook {project}] {shown[0][0].title}{more}"), "\n\n".join(paragraphs))


def _paragraph(url: str | None, first: Alert, *others: Alert) -> str:
    lines = [first.title, first.reason, *([f"To look at it: {url}"] if url else []), *first.advice]
    if others:
        names = some(alert.delivery or alert.title for alert in others)
        lines.append(f"{len(others):,} more have the same cause: {names}. To list them: tallybook status")
    return "\n".join(map(_line, lines))


def _line(text: str) -> str:
    """Return the text as one short line, so that a file's name cannot start a header or a paragraph."""
    return "".join(c if c.isprintable() else " " for c in text[:LONGEST_LINE]) + "…" * (len(text) > LONGEST_LINE)
