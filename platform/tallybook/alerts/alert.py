"""An alert, and how several become one message."""

from collections.abc import Sequence
from dataclasses import dataclass

from tallybook.errors import plural
from tallybook.model.manifest import Record

MOST_SPELLED_OUT = 20
LONGEST_LINE = 1_000


class Alert(Record):
    """Its text holds counts, lines and names, and never a cell's value or a secret."""

    key: str  # alerts with the same one are the same alert
    title: str
    reason: str
    advice: list[str]  # each a purpose and its command
    is_fault: bool = False  # a state that can end and come back, and not a fact about a delivery
    patience: float = 0  # the seconds for which it has to last before anyone is told


# By topic, all that is wrong now. So an empty list says that a topic is well again.
Findings = dict[str, list[Alert]]


@dataclass(frozen=True)
class Message:
    subject: str
    body: str

    @classmethod
    def of(cls, project: str, alerts: Sequence[Alert]) -> "Message":
        shown = sorted(alerts, key=lambda alert: not alert.is_fault)[:MOST_SPELLED_OUT]
        paragraphs = ["\n".join(map(_line, [alert.title, alert.reason, *alert.advice])) for alert in shown]
        if rest := len(alerts) - len(shown):
            paragraphs.append(f"And {rest:,} more. To see them all: tallybook status; tallybook doctor")
        more = f" (and {plural(len(alerts) - 1, 'other alert')})" if len(alerts) > 1 else ""
        return cls(_line(f"[Tallybook {project}] {shown[0].title}{more}"), "\n\n".join(paragraphs))


def _line(text: str) -> str:
    """A file's name must not be able to start a header or a paragraph of its own."""
    return "".join(c if c.isprintable() else " " for c in text[:LONGEST_LINE]) + "…" * (len(text) > LONGEST_LINE)
