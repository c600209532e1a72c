"""Keeps in the lake why a source or a mart failed at its last try, whether or not alerts are set up."""

from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from tallybook.adapters.lake.layout import check_format
from tallybook.adapters.lake.store import Store
from tallybook.errors import BusyError, ConfigError, TallybookError
from tallybook.model.manifest import Record
from tallybook.project import Project
from tallybook.project.ownership import only_reads
from tallybook.service.alerts.alert import Alert, Findings

FOLDER = "tallybook-faults"  # in the lake; no source can have this name


class Fault(Record):
    subject: str  # a source's name, or marts.NAME
    error: str  # the name of the error's class
    reason: str
    since: datetime


def record(project: Project, findings: Findings) -> None:
    """Store or clear the faults among these findings. It never raises, since the lake may be what has failed.

    A source's faults are those of the project that writes it, whose inbox shows them.
    """
    with suppress(TallybookError, OSError):
        store = project.store()
        stored = store.versions(FOLDER)
        for topic, alerts in findings.items():
            subject, _, seen_by = topic.partition("/")
            if seen_by not in ("run", "sensor"):
                continue
            if failures := [alert for alert in alerts if _error_of(alert) != BusyError.__name__]:
                if not only_reads(project, subject):
                    _write(store, _key(subject, seen_by), subject, failures[0])
            elif not alerts:  # a run that works also ends what a sensor, which may have stopped since, had found
                for key in {_key(subject, seen_by), _key(subject, "sensor")} & stored.keys():
                    if not only_reads(project, subject):
                        store.remove(key)


def forget(store: Store, subject: str) -> None:
    for seen_by in "run", "sensor":
        store.remove(_key(subject, seen_by))


def read_faults(store: Store) -> dict[str, Fault]:
    """Return the fault of each source and mart that has one."""
    return {fault.subject: fault for key in sorted(store.versions(FOLDER)) if (fault := _read(store, key))}


def _write(store: Store, key: str, subject: str, alert: Alert) -> None:
    error, earlier = _error_of(alert), _read(store, key)
    reason = "" if error == ConfigError.__name__ else alert.reason  # a config's mistake may quote a secret
    fault = Fault(subject=subject, error=error, reason=reason, since=earlier.since if earlier else datetime.now(UTC))
    if fault != earlier and check_format(store):
        with store.scratch(None):
            store.write(key, fault.model_dump_json().encode())


def _read(store: Store, key: str) -> Fault | None:
    with suppress(ValidationError):  # the next try writes it again
        return Fault.model_validate_json(store.read(key) or b"")
    return None


def _key(subject: str, seen_by: str) -> str:
    return f"{FOLDER}/{subject}.{seen_by}.json"


def _error_of(alert: Alert) -> str:
    return alert.key.rpartition("/")[2]
