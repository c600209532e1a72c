"""The rules that say what an output needs of a person. An output that is behind is one concern, whatever its tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tallybook.config.outputs import read_outputs
from tallybook.errors import BusyError, ConfigError, TallybookError, some
from tallybook.outputs.copier import is_guest
from tallybook.project import Project
from tallybook.service.attention import outbox
from tallybook.service.attention.concern import Concern, Findings, Remedy
from tallybook.service.attention.faults import BUSY_DELAY, DOCTOR
from tallybook.service.read.output_status import OutputStatus, output_statuses

NEVER = 1e12  # seconds; an alert with this delay keeps its matter open, and is not sent

Errors = Sequence[TallybookError]


def output_concerns(output: OutputStatus) -> Iterator[Concern]:
    """Yield the concern for the mistakes in an output's entries, and that for its tables which are behind."""
    subject = f"outputs.{output.name}"
    if output.mistakes:
        yield _mistaken(subject, output.mistakes)
    if not (behind := output.behind):
        return
    times = [table.behind_since for table in behind if table.behind_since]
    since = f", since {min(times).astimezone(UTC):%Y-%m-%d %H:%M} UTC" if times else ""
    reason = f"Behind the warehouse{since}: {some(table.table for table in behind)}."
    if failures := dict.fromkeys(table.reason or "" for table in behind if table.has_failed):
        yield _stopped(subject, reason, list(failures))
    else:
        title = "It is behind the warehouse"
        yield Concern("behind", subject, title, reason, [_run(subject)], key=f"{subject}/behind", is_fault=True)


def report_outputs(project: Project, errors: Mapping[str, Errors], tried_whole: Collection[str] = ()) -> list[str]:
    """Send the alerts of the named outputs, given the errors of a try at each. Return why any could not be sent.

    With no errors it only looks at the lake and the warehouse. A project that only reads its lake has no records, so
    there only a try at all of an output's tables ends its alert. `tried_whole` names those outputs.
    """
    if not (errors and project.settings.alerts.are_on):
        return []
    statuses, guest = {}, is_guest(project)
    with suppress(TallybookError, OSError), project.open_stores() as stores:  # the errors then say what is wrong
        statuses = {} if guest else {output.name: output for output in output_statuses(project, stores)}
    findings, tag = Findings(), outbox.output_tag(project)
    for name, raised in errors.items():
        concerns = {concern.key: concern for concern in _of_errors(f"outputs.{name}", raised, is_guest=guest)}
        for concern in output_concerns(statuses[name]) if name in statuses else ():
            if concern.state != "behind" or concern.key not in concerns:  # the lake may have refused the record
                concerns[concern.key] = concern
        if concerns or name in statuses or (guest and name in tried_whole):
            tagged = [replace(concern, key=concern.key + tag) for concern in concerns.values()]
            findings[f"outputs.{name}{tag}"] = [
                _held_back(project, concern, statuses[name]) if concern.state == "behind" else concern
                for concern in tagged
            ]
    return outbox.report_as_reader(project, findings) if guest else outbox.report(project, findings)


def report_errors(project: Project, errors: Mapping[str, Errors], *, pause: float = 0) -> list[str]:
    """Alert for these errors of the named outputs, as a sensor can: the warehouse is not opened.

    The mistakes in their entries are alerted too. The next `report_outputs` ends the alerts.
    """
    if not (errors and project.settings.alerts.are_on):
        return []
    findings, tag, guest = Findings(), outbox.output_tag(project), is_guest(project)
    outputs, broken = read_outputs(project)
    mistakes = {config.name: config.mistakes for config in outputs} | {name: [error] for name, error in broken.items()}
    for name, raised in errors.items():
        concerns = _of_errors(f"outputs.{name}", [*mistakes[name], *raised], is_guest=guest)
        findings[f"outputs.{name}{tag}"] = [replace(concern, key=concern.key + tag) for concern in concerns]
    return outbox.report_as_reader(project, findings) if guest else outbox.report(project, findings, pause=pause)


def _held_back(project: Project, concern: Concern, output: OutputStatus) -> Concern:
    """Let tables that have not failed alert only once they have been behind for long. They may be being written.

    That is decided here and not left to the journal, which would send the alert just before a run catches up.
    """
    long_ago = datetime.now(UTC) - timedelta(seconds=BUSY_DELAY)
    is_old = any(not table.behind_since or table.behind_since <= long_ago for table in output.behind)
    is_due = is_old and outbox.is_due(project, replace(concern, delay=BUSY_DELAY))
    return replace(concern, delay=0 if is_due else NEVER)


def _of_errors(subject: str, errors: Errors, *, is_guest: bool) -> Iterator[Concern]:
    """Yield the concerns that a try's errors show by themselves. Whoever has a lock is presumably doing the work."""
    if mistakes := [error for error in errors if isinstance(error, ConfigError)]:
        yield _mistaken(subject, mistakes)
    if failures := [error for error in errors if not isinstance(error, ConfigError | BusyError)]:
        yield _stopped(subject, "", list(map(str, failures)))
    elif is_guest and (busy := [error for error in errors if isinstance(error, BusyError)]):
        yield replace(_stopped(subject, "", [str(busy[0])]), delay=BUSY_DELAY)


def _mistaken(subject: str, mistakes: Errors) -> Concern:
    remedies = [("To see the mistake", ["tallybook", "check"])]
    title, private = "It is behind, because its entries have a mistake", " ".join(map(str, mistakes))
    key = f"{subject}/entries"
    return Concern("config error", subject, title, "See tallybook.yaml.", remedies, private, key=key, is_fault=True)


def _stopped(subject: str, reason: str, failures: Sequence[str]) -> Concern:
    title, private = "It is behind, because its last update failed", " ".join([reason, *failures[:3]]).strip()
    remedies = [_run(subject), DOCTOR]
    return Concern("stopped", subject, title, reason, remedies, private, key=f"{subject}/behind", is_fault=True)


def _run(subject: str) -> Remedy:
    return "To catch up", ["tallybook", "run", subject]
