"""The edits of a config that would resolve a concern, as the lines to write. They are worked out when they are shown.

Nothing here needs an origin or a lock, or is stored.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import yaml

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.ledger.advice import cause_of
from tallybook.config import document
from tallybook.config.editing import Hunk, Setting, edited, hunks
from tallybook.config.headers import not_ignored, plain
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.errors import TallybookError
from tallybook.model.timeline import Delivery, in_order
from tallybook.project import Project
from tallybook.project.delivery_log import DeliveryLog
from tallybook.service.attention.concern import Concern
from tallybook.service.drafting.undoing import lossless_choices
from tallybook.service.drafting.writing import inline

HEADER_RULES = ("columns", "unit", "emptied")  # the holds that an edit of `columns` may end
BUDGET = 40_000_000  # the bytes of raw files that may be read for one list of concerns
LEAST_COST = 2_000_000  # a smaller file counts as this many bytes, since opening it takes as long


@dataclass(frozen=True)
class ConfigEdit:
    purpose: str
    file: str
    hunks: list[Hunk]  # their line numbers are those of the file as it is now


KnownEdits = dict[str, tuple[object, dict[int | None, list[ConfigEdit]]]]  # by source: its state, and edits by delivery


@dataclass
class Adviser:
    """Finds the edits for a list of concerns. It reads few raw files, so that the list does not wait for them."""

    project: Project
    known: KnownEdits = field(default_factory=dict)
    budget: int = BUDGET

    def edits(self, concern: Concern, state: object = None) -> list[ConfigEdit] | None:
        """Return the edits to choose from, or None if the budget is spent. `state` changes with the deliveries."""
        if not concern.may_need_edit:
            return []
        with suppress(TallybookError, OSError):  # the concern is shown all the same
            state = state, self.project.files_of(self.project.named(concern.subject))[0].read_bytes()
            if self.known.get(concern.subject, (None,))[0] != state:
                self.known[concern.subject] = state, {}
            known = self.known[concern.subject][1]
            if concern.sqn not in known and (found := self._find(concern)) is not None:
                known[concern.sqn] = found
            return known.get(concern.sqn)
        return []

    def _find(self, concern: Concern) -> list[ConfigEdit] | None:
        if self.budget <= 0:
            return None
        source, store = self.project.source(concern.subject), self.project.store()
        if concern.sqn is None:
            return lossless_edits(self.project, source)
        with store.scratch(None), self.project.ledger() as ledger:
            log = DeliveryLog(store, source, {entry.delivery_sqn: entry for entry in ledger.entries(source.name)})
            delivery = log.timeline.by_sqn.get(concern.sqn)
            if not delivery or log.source.fingerprint != source.fingerprint:  # the next run judges it again
                return []
            if (cost := sum(max(d.manifest.size, LEAST_COST) for d in _samples(log, source, delivery))) > BUDGET:
                return None
            self.budget -= cost
            return delivery_edits(self.project, source, log, delivery, for_logs=True)


def lossless_edits(project: Project, source: Source) -> list[ConfigEdit]:
    """Return the edits to choose from, so that a config that was refused takes nothing out of the history."""
    in_force = SourceLake(project.store(), source.name).read_spec()
    return list(_as_lines(project, source, lossless_choices(in_force, source))) if in_force else []


def delivery_edits(
    project: Project, source: Source, log: DeliveryLog, delivery: Delivery, *, for_logs: bool = False
) -> list[ConfigEdit]:
    """Return the edits to choose from, so that a delivery loads or its unknown columns are read.

    `for_logs` leaves out those with a header that may be data, such as a key in JSON.
    """
    choices = []
    if samples := _samples(log, source, delivery):
        from tallybook.service.drafting.update import stored_file_choices  # it imports Arrow

        # A column that a loaded file has left unread is no cause of a hold, and has a concern of its own.
        loaded = (d.staged for d in samples if delivery.manifest.problem and d.manifest.admission)
        unread = [header for staged in loaded if staged for header in staged.unknown_columns]
        compared = source.but(ignore=(*source.ignore, *unread))
        with suppress(TallybookError):  # the files cannot be read, which the delivery's reason says
            choices += stored_file_choices(compared, {d: log.raw_file(d) for d in samples})
        if for_logs:
            choices = [(why, settings) for why, settings in choices if _are_on_record(source, samples, settings)]
    if (problem := delivery.manifest.problem) and not delivery.manifest.is_purged:
        choices.append(("If files like this one are usual", [_added(source, *one) for one in problem.settings]))
    return list(_as_lines(project, source, choices))


def _are_on_record(source: Source, samples: list[Delivery], settings: list[Setting]) -> bool:
    """Whether each header in these settings is in the config, or is one that a reader has found safe to name."""
    configured = [header for name in source.columns for header in source.names_read_by(name)]
    unknown = [header for d in samples if d.staged for header in d.staged.unknown_columns]
    known = set(map(plain, [*configured, *source.change_headers, *unknown]))
    reasons = " ".join(d.manifest.problem.reason for d in samples if d.manifest.problem)
    entries = (value if isinstance(value, dict) else {path[-1]: value} for path, value in settings)
    return all(plain(header) in known or header in reasons for entry in entries for header in entry.get("from") or ())


def _added(source: Source, path: document.Entry, value: object) -> Setting:
    """Return the setting that a hold advises. One for `allow` keeps what the column allows already."""
    column = source.columns.get(path[1]) if path[::2] == ("columns", "allow") else None
    return path, list(dict.fromkeys([*column.allow, value])) if column and column.allow else value


def _samples(log: DeliveryLog, source: Source, delivery: Delivery) -> list[Delivery]:
    """Return the files to compare, if a delivery's columns are in question.

    Those are the delivery, the first that waits for the same cause, and the loaded ones just before and after it.
    """
    problem, staged = delivery.manifest.problem, delivery.staged
    has_unknown = staged and not_ignored(staged.unknown_columns, source.ignore)
    is_in_question = problem.rule in HEADER_RULES if problem else has_unknown
    if not is_in_question or source.wrangle or source.explode or delivery.is_import or delivery.manifest.is_purged:
        return []
    loaded = [other for other in log.timeline.admitted() if other is not delivery and not other.is_import]
    before = [other for other in loaded if other.position <= delivery.position]
    cause = cause_of(log.entry(delivery))
    first = next((d for d in in_order(log.timeline.waiting()) if cause_of(log.entry(d)) == cause), delivery)
    return list(dict.fromkeys([*before[-1:], first, delivery, *loaded[len(before) :][:1]]))


def _as_lines(project: Project, source: Source, choices: Iterable[tuple[str, list[Setting]]]) -> Iterator[ConfigEdit]:
    """Yield each choice that changes the config and leaves it valid, unless its lines may show a credential."""
    path, seen = project.files_of(source.name)[0], []
    for purpose, settings in choices:
        with suppress(TallybookError, ValueError, yaml.YAMLError):
            before = path.read_text("utf-8-sig")
            after = edited(before, settings, inline)
            entries = document.parse(after.replace("\t", " "), path.name)
            document.validate({n: v for n, v in entries.items() if n in TableSpec.model_fields}, path.name, TableSpec)
            found = list(hunks(before, after))
            shown = "\n".join(line for hunk in found for line in hunk.removed)
            keys = re.findall(r"""(\w+)["']?\s*:""", shown)
            shows_origin = "://" in shown or any(key in entries and key not in Source.model_fields for key in keys)
            if found and found not in seen and not shows_origin:
                seen.append(found)
                yield ConfigEdit(purpose, f"configs/{path.name}", found)
