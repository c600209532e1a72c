"""An alert, and how several become one message."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import AliasChoices, Field

from tallybook.adapters.ledger.advice import by_cause
from tallybook.core.page_paths import INBOX
from tallybook.errors import plural, some
from tallybook.model.manifest import Record

MOST_LISTED = 20
LONGEST_LINE = 1_000


class Alert(Record):
    """Something that a person should be told. It holds counts, lines and names, but no cell value or secret."""

    key: str  # alerts with the same key are the same alert
    title: str
    reason: str
    advice: list[str]  # each line has a purpose and its command
    delivery: str | None = None  # the name of the held or failed delivery that it is about
    page: str = INBOX  # the path of the console's page that shows it
    cause: str | None = None  # alerts with the same cause are told as one
    is_fault: bool = False  # a fault can end and come back, unlike a fact about a delivery
    # The alert is sent only after it has been open for this many seconds. Older journals call it `patience`.
    delay: float = Field(default=0, validation_alias=AliasChoices("delay", "patience"))


# The open alerts of each topic. An empty list means that the topic's problems have ended.
Findings = dict[str, list[Alert]]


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
