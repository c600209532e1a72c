"""An alert, and how several become one message."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import AliasChoices, Field

from tallybook.errors import plural
from tallybook.model.manifest import Record

MOST_LISTED = 20
LONGEST_LINE = 1_000


class Alert(Record):
    """Something that a person should be told. It holds counts, lines and names, but no cell value or secret."""

    key: str  # alerts with the same key are the same alert
    title: str
    reason: str
    advice: list[str]  # each line has a purpose and its command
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
    def of(cls, project: str, alerts: Sequence[Alert]) -> "Message":
        shown = sorted(alerts, key=lambda alert: not alert.is_fault)[:MOST_LISTED]
        paragraphs = ["\n".join(map(_line, [alert.title, alert.reason, *alert.advice])) for alert in shown]
        if rest := len(alerts) - len(shown):
            paragraphs.append(f"And {rest:,} more. To see them all: tallybook status; tallybook doctor")
        more = f" (and {plural(len(alerts) - 1, 'other alert')})" if len(alerts) > 1 else ""
        return cls(_line(f"[Tallybook {project}] {shown[0].title}{more}"), "\n\n".join(paragraphs))


def _line(text: str) -> str:
    """Return the text as one short line, so that a file's name cannot start a header or a paragraph."""
    return "".join(c if c.isprintable() else " " for c in text[:LONGEST_LINE]) + "…" * (len(text) > LONGEST_LINE)
