"""Sends each alert once on each channel.

The journal of what was sent is in the lake, so it outlives the ledger and every worker. While the lake
or its lock is unavailable, faults are recorded on this machine, and merged in afterwards.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tallybook.core.locks import file_lock
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.project import Project
from tallybook.project.ownership import describe
from tallybook.service.attention.alert import Alert, Message
from tallybook.service.attention.channels import channels_of
from tallybook.service.attention.concern import Concern, Findings
from tallybook.service.attention.faults import forget, record

NAME = "tallybook-alerts"  # names a lock and a folder in the lake; no source can have this name
KEY = f"{NAME}/journal.json"


class Journal(BaseModel):
    open: dict[str, list[Alert]] = {}  # by topic
    since: dict[str, float] = {}  # by key, when an open alert was first found
    sent: dict[str, list[str]] = {}  # by key, the channels that have taken it
    failed_at: dict[str, float] = {}  # by channel

    @classmethod
    def parse(cls, data: bytes | None) -> "Journal":
        with suppress(ValidationError):  # a damaged journal repeats alerts, which is better than silence
            return cls.model_validate_json(data or b"{}")
        return cls()

    @property
    def alerts(self) -> dict[str, Alert]:
        return {alert.key: alert for alerts in self.open.values() for alert in alerts}

    def noted(self, key: str) -> float:
        """Return when an open alert was first found, which for a new one is now."""
        return self.since.get(key, time.time())

    def update(self, findings: Findings) -> None:
        """Record the open alerts. An ended fault is forgotten, so that it is sent again if it returns."""
        before = self.alerts
        found = {
            topic: [Alert.of(c, self.noted(c.key)) for c in concerns if c.key] for topic, concerns in findings.items()
        }
        self.open = {topic: alerts for topic, alerts in (self.open | found).items() if alerts}
        self.since = {key: self.noted(key) for key in self.alerts}
        ended = {key for key, alert in before.items() if alert.is_fault and key not in self.since}
        self.sent = {key: channels for key, channels in self.sent.items() if key not in ended}

    def merge(self, other: "Journal") -> None:
        self.open, self.since, self.sent = self.open | other.open, other.since | self.since, other.sent | self.sent

    def move(self, old: str, new: str | None) -> None:
        """Close a source's alerts. Under its new name, if it has one, those that were sent are not sent again."""
        prefix = f"{old}/"
        self.update({topic: [] for topic in self.open if topic.startswith(prefix)})
        for key in [key for key in self.sent if key.startswith(prefix)]:
            channels = self.sent.pop(key)
            if new:
                self.sent[new + key.removeprefix(old)] = channels

    def close_removed_outputs(self, project: Project) -> None:
        """End the alerts of the outputs that have been taken out of the project's settings."""
        if topics := [topic for topic in self.open if topic.startswith("outputs.")]:
            tag = output_tag(project)
            kept = {f"outputs.{name}{tag}" for name in project.settings.outputs}
            self.update({topic: [] for topic in topics if topic.endswith(tag) and topic not in kept})

    def due(self, channel: str) -> list[Alert]:
        return [a for key, a in self.alerts.items() if channel not in self.sent.get(key, ()) and self.is_due(a)]

    def is_due(self, alert: Alert) -> bool:
        """Return whether an alert's delay has passed since it was first found."""
        now = time.time()
        return now - self.since.get(alert.key, now) >= alert.delay


def output_tag(project: Project) -> str:
    """Return the end of the topic and the keys of an output's alerts. Projects that share a lake differ in it."""
    with suppress(TallybookError):  # an unset variable, which whatever opens that store reports
        return f"/{describe(project).ledger}"
    return "/"


_unsaved: dict[Path, Journal] = {}  # by local file; it keeps a daemon from repeating alerts when the disk is full


def report(project: Project, findings: Findings, *, pause: float = 0) -> list[str]:
    """Send the alerts that are new or still unsent. Return the reasons for any failure, and never raise.

    A channel that failed is left alone for `pause` seconds.
    """
    record(project, findings)
    if not project.settings.alerts.are_on:
        return []
    outbox = _Outbox(project, pause)
    try:
        with plain_system_errors():
            outbox.send_with_lake(findings)
    except TallybookError as error:
        if not any(findings.values()):
            outbox.problems.append(f"Alerts that wait cannot be looked up. {error}")
        if not outbox.has_tried:
            outbox.send_without_lake({topic: [c for c in found if c.is_fault] for topic, found in findings.items()})
    return outbox.problems


def report_as_reader(project: Project, findings: Findings) -> list[str]:
    """Do as `report` does, for sources that another project writes. The lake's journal is that project's."""
    outbox = _Outbox(project, 0, "alerts-as-reader.json")
    if findings:
        outbox.send_without_lake(findings)
    return outbox.problems


def move_source(project: Project, old: str, new: str | None) -> None:
    """Bring the journal in line with a source that is renamed or, with no new name, removed."""
    store = project.store()
    forget(store, old)
    with project.ledger() as ledger, ledger.lock(NAME):
        if data := store.read(KEY):
            journal = Journal.parse(data)
            journal.move(old, new)
            with store.scratch(NAME):
                store.write({KEY: journal.model_dump_json().encode()})


def is_due(project: Project, concern: Concern) -> bool:
    """Return whether a concern's delay has passed. It has not if the journal lacks its alert or cannot be read."""
    if not (concern.delay or concern.calendar):
        return True
    with suppress(TallybookError, OSError):
        return concern.is_due(Journal.parse(project.store().read(KEY)).noted(concern.key))
    return False


class _Outbox:
    def __init__(self, project: Project, pause: float, local_file: str = "alerts.json") -> None:
        self._project, self._pause = project, pause
        self._local_file = project.root / project.settings.data_folder / local_file
        self.problems: list[str] = []
        self.has_tried = False

    def send_with_lake(self, findings: Findings) -> None:
        store = self._project.store()
        with self._project.ledger() as ledger, ledger.lock(NAME):
            journal = Journal.parse(store.read(KEY))
            saved = journal.model_dump_json()

            def save() -> None:
                nonlocal saved
                if (text := journal.model_dump_json()) != saved:
                    with store.scratch(NAME):
                        store.write({KEY: text.encode()})
                    saved = text

            journal.merge(self._read_local())
            journal.update(findings)
            journal.close_removed_outputs(self._project)
            save()  # before sending: an alert that the lake cannot record would be sent on every run
            _unsaved.pop(self._local_file, None)
            if self._local_file.exists():
                self._local_file.unlink()
            self._send(journal, save)

    def send_without_lake(self, faults: Findings) -> None:
        def send() -> None:
            journal = _unsaved[self._local_file] = self._read_local()
            journal.update(faults)
            journal.close_removed_outputs(self._project)
            self._send(journal, lambda: None)

        try:
            with file_lock(self._local_file.with_suffix(".lock"), "The alerts' journal", self._project.settings.wait):
                send()
                self._local_file.write_text(_unsaved[self._local_file].model_dump_json(), "utf-8")
                del _unsaved[self._local_file]
        except (OSError, TallybookError):
            if not self.has_tried:
                send()

    def _read_local(self) -> Journal:
        with suppress(OSError):
            return _unsaved.get(self._local_file) or Journal.parse(self._local_file.read_bytes())
        return Journal()

    def _send(self, journal: Journal, save: Callable[[], None]) -> None:
        self.has_tried = True
        for name, channel in channels_of(self._project.settings.alerts).items():
            if not (due := journal.due(name)) or time.time() < journal.failed_at.get(name, 0) + self._pause:
                continue
            try:
                channel.send(Message.of(self._project.root.name, due, self._project.settings.link))
            except TallybookError as error:
                journal.failed_at[name] = time.time()
                self.problems.append(f"An alert could not be sent, and will be tried again. {error}")
            else:
                journal.sent |= {alert.key: [*journal.sent.get(alert.key, ()), name] for alert in due}
            save()
