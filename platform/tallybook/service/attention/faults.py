"""Turns errors into concerns. The lake keeps why each source or mart failed at its last try, for the inbox to show."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from pydantic import Field, ValidationError

from tallybook.adapters.lake.layout import check_format
from tallybook.adapters.lake.store import Store
from tallybook.adapters.origins.base import RefusedError
from tallybook.config.script import FOLDER as SCRIPTS
from tallybook.errors import BusyError, ConfigError, NewRulesError, RebuildRefusedError, TallybookError
from tallybook.model.manifest import Record
from tallybook.project import Project
from tallybook.project.ownership import only_reads
from tallybook.service.attention.concern import Concern, Findings, Remedy, to_run

FOLDER = "tallybook-faults"  # in the lake; no source can have this name
BUSY_DELAY = 3600  # seconds; until then, whoever has the lock is presumably doing the work
DOCTOR: Remedy = "To find the cause", ["tallybook", "doctor"]


class Fault(Record):
    """Why a source or a mart failed at its last try."""

    subject: str  # a source's name, or marts.NAME
    error: str  # the name of the error's class
    reason: str
    since: datetime
    config: str | None = None  # a digest of the subject's config at that try
    is_outdated: bool = Field(default=False, exclude=True)  # whether the config has been edited since

    @property
    def is_refused_change(self) -> bool:
        return self.error == RebuildRefusedError.__name__

    def concern(self) -> Concern:
        if self.is_outdated:
            reason = "Its last try failed under the earlier config. The next run shows whether that is mended."
            return Concern("changed", self.subject, "Its config has changed", reason, to_run(self.subject, "To try it"))
        found = _stopped(self.subject, self.error, self.reason)
        return replace(found, reason=found.reason or f"It has been failing since {self.since:%Y-%m-%d %H:%M} UTC.")


def error_findings(subject: str, errors: Iterable[TallybookError], seen_by: str = "run", delay: float = 0) -> Findings:
    """Return one concern for each class of error, since the wording of an outage may differ from try to try."""
    concerns = [
        _stopped(subject, kind.__name__, str(error), BUSY_DELAY if isinstance(error, BusyError) else delay)
        for kind, error in {type(error): error for error in errors}.items()
    ]
    return {f"{subject}/{seen_by}": concerns}


def _stopped(subject: str, error: str, says: str, delay: float = 0) -> Concern:
    title, reason = "Loading has failed", ""
    diagnose = ("To find the cause", ["tallybook", "check"]) if error == ConfigError.__name__ else DOCTOR
    remedies = [("To try again", ["tallybook", "run", subject]), diagnose]
    if error == RebuildRefusedError.__name__:
        title = "Loading has failed, because a change of its config was refused"
        reason = "It would take loaded data out of the history. Nothing loads until it is undone or confirmed."
        remedies = [
            ("To see what would go", ["tallybook", "plan", subject]),
            ("Only to take that out", ["tallybook", "rebuild", subject, "--confirm"]),
        ]
    elif error == NewRulesError.__name__:
        title = "Loading waits, because this version of Tallybook reads its files differently"
        reason = "The newer rules would change rows of the history. Nothing loads until that is confirmed."
        remedies = [
            ("To see the change", ["tallybook", "plan", subject]),
            ("To confirm it", ["tallybook", "rebuild", subject, "--confirm"]),
        ]
    elif error == RefusedError.__name__:
        title = "A file was refused"
        reason = "The other files load. This ends once the file is mended, or has left the origin."
    key = f"{subject}/{error}"
    found = Concern("stopped", subject, title, reason, remedies, says, key=key, delay=delay, is_fault=True)
    return replace(found, may_need_edit=error == RebuildRefusedError.__name__)


def project_findings(topic: str, title: str, reasons: Iterable[object], delay: float = 0) -> Findings:
    """Return the concern for a fault that stops a sensor, and so all sources at once. With no reasons, it has ended."""
    remedies = [DOCTOR, ("To load meanwhile", ["tallybook", "run"])]
    stopped = Concern("stopped", "", title, "", remedies, key=topic, delay=delay, is_fault=True)
    return {topic: [replace(stopped, private=str(reason)) for reason in reasons]}


def config_mistake(subject: str, error: ConfigError) -> Concern:
    place = str(error).partition(": ")[0]
    reason = f"See {place}." if place.startswith(("configs/", "source_defs/")) else ""
    if place.startswith(("configs/marts/", "marts.")):  # a mart's config holds no secret
        reason = str(error)
    remedy = "To see the mistake", ["tallybook", "check", subject]
    return Concern("config error", subject, "A config has a mistake", reason, [remedy], private=str(error))


def record(project: Project, findings: Findings) -> None:
    """Store or clear the faults among these findings. It never raises, since the lake may be what has failed.

    A source's faults are those of the project that writes it, whose inbox shows them.
    """
    with suppress(TallybookError, OSError):
        store = project.store()
        stored = store.versions(FOLDER)
        for topic, concerns in findings.items():
            subject, _, seen_by = topic.partition("/")
            if seen_by not in ("run", "sensor"):
                continue
            if failures := [concern for concern in concerns if _error_of(concern) != BusyError.__name__]:
                if not only_reads(project, subject):
                    _write(store, _key(subject, seen_by), failures[0], _config_digest(project, subject))
            elif not concerns:  # a run that works also ends what a sensor, which may have stopped since, had found
                for key in {_key(subject, seen_by), _key(subject, "sensor")} & stored.keys():
                    if not only_reads(project, subject):
                        store.remove(key)


def forget(store: Store, subject: str) -> None:
    for seen_by in "run", "sensor":
        store.remove(_key(subject, seen_by))


def read_faults(store: Store) -> dict[str, Fault]:
    """Return the fault of each source and mart that has one."""
    return {fault.subject: fault for key in sorted(store.versions(FOLDER)) if (fault := _read(store, key))}


def present_faults(project: Project) -> dict[str, Fault]:
    """Return the faults, and mark those whose config has been edited since."""
    faults = read_faults(project.store())
    for subject, fault in faults.items():
        fault.is_outdated = fault.config not in (None, _config_digest(project, subject))
    return faults


def left_waiting(project: Project) -> dict[str, Fault]:
    """Return the fault of each source whose last run refused a file, a changed config or newer reading rules."""
    errors = NewRulesError.__name__, RefusedError.__name__, RebuildRefusedError.__name__
    return {
        name: fault
        for name, fault in present_faults(project).items()
        if fault.error in errors and not fault.is_outdated
    }


def _config_digest(project: Project, subject: str) -> str | None:
    """Hash a source's config and hooks, or a mart's config and SQL. They need not be valid."""
    with suppress(OSError):
        if subject.startswith("marts."):
            from tallybook.marts.catalog import text_of

            parts = [text_of(path).encode() for path in project.mart_files.get(subject.partition(".")[2].lower(), [])]
        else:
            paths = *project.files_of(subject), project.root / SCRIPTS / f"{subject}.py"
            parts = [path.read_bytes() for path in paths if path.exists()]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
    return None


def _write(store: Store, key: str, concern: Concern, config: str | None) -> None:
    error, earlier = _error_of(concern), _read(store, key)
    reason = "" if error == ConfigError.__name__ else concern.private  # a config's mistake may quote a secret
    since = earlier.since if earlier else datetime.now(UTC)
    fault = Fault(subject=concern.subject, error=error, reason=reason, since=since, config=config)
    if fault != earlier and check_format(store):
        with store.scratch(None):
            store.write({key: fault.model_dump_json().encode()})


def _read(store: Store, key: str) -> Fault | None:
    with suppress(ValidationError):  # the next try writes it again
        return Fault.model_validate_json(store.read(key) or b"")
    return None


def _key(subject: str, seen_by: str) -> str:
    return f"{FOLDER}/{subject}.{seen_by}.json"


def _error_of(concern: Concern) -> str:
    return concern.key.rpartition("/")[2]
