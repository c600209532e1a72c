"""Everything about one delivery that a person needs to decide on it. It is read without the origin or a lock."""

from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.adapters.origins.upload import Upload
from tallybook.config.headers import not_ignored
from tallybook.errors import NewRulesError, NotAcceptableError, RebuildRefusedError, UnreadableError, UsageError
from tallybook.load.reconfigure import NEW_RULES
from tallybook.model.manifest import Event
from tallybook.model.timeline import Delivery, for_delivery
from tallybook.project import Project, Stores
from tallybook.project.ownership import Ownership
from tallybook.service.attention.edits import ConfigEdit, delivery_edits, lossless_edits
from tallybook.service.attention.hold_runs import HoldRuns
from tallybook.service.decisions import Action, state_of
from tallybook.service.read.changes import Changes, Selection
from tallybook.service.read.difference import turns_of
from tallybook.service.read.rejects import Rejects, stored_rejects
from tallybook.service.results.result import Result
from tallybook.service.whatif.concerned_rows import concerned_rows, has_concerned_rows
from tallybook.service.whatif.dry_run import NOBODY, DryRun
from tallybook.service.whatif.preview import Preview, preview

MAX_NAME_CHARACTERS = 500
NEW_CONFIG = (
    "The config has changed since the last run. This page uses the new config, and a decision puts it into force. "
    "`tallybook plan` shows what the config itself changes."
)


class NoSuchDeliveryError(UsageError):
    """The source has no delivery with that number."""


@dataclass(frozen=True)
class HeaderLine:
    """A header of the file and the column that reads it. Either may be without the other."""

    header: str | None
    column: str | None
    type: str | None
    state: Literal["read", "ignored", "unknown", "ambiguous", "missing", "optional"]


@dataclass(frozen=True)
class Effect:
    """What accepting or retracting a delivery would do."""

    refusal: str | None = None  # why it cannot be done
    diff: Changes | None = None  # of the current table
    entering: list[Delivery] = field(default_factory=list)  # the other deliveries that come back into the history
    leaving: list[Delivery] = field(default_factory=list)  # the other deliveries that it replaces
    released: list[Delivery] = field(default_factory=list)  # those that were waiting or held, and load as a result
    troubled: dict[str, list[Delivery]] = field(default_factory=dict)  # those that become held, failed or doubted


class DeliveryFile:
    """Reads the changes, the rejects and the header of a delivery in a dry run."""

    def __init__(self, dry_run: DryRun, delivery: Delivery) -> None:
        self._dry_run, self._delivery, self._engine = dry_run, delivery, dry_run.stores.engine
        self._source, self.as_of = dry_run.log.source, delivery.as_of
        self._staged = delivery.manifest.staged.get(self._source.fingerprint)
        is_purged = delivery.manifest.is_purged
        problem = None if is_purged else dry_run.judge.unreadable(delivery)
        self.unreadable = "It was purged, so its bytes are gone." if is_purged else problem and problem.reason
        self.counts = self._staged.counts() if self._staged else {}
        self.has_concerned_rows = not self.unreadable and has_concerned_rows(delivery)

    def changes(self, selection: Selection) -> Changes | None:
        """Return what the delivery changed, or would change if accepted, and add those changes to `counts`."""
        if self.unreadable or not (outlook := self._dry_run.outlook_with(self._delivery)):
            return None
        self.counts |= dict(self._delivery.manifest.changes or ())
        return Changes.of_deliveries(self._source, outlook.changes_by(self._delivery), selection)

    def concerned_rows(self) -> Changes | None:
        """Return the rows that the delivery is held for. Call it before `changes`, which accepts the delivery."""
        return concerned_rows(self._dry_run, self._delivery)

    def rejects(self) -> Rejects:
        scan = self._dry_run.stager.scan(self._delivery, "rejects") if self.counts.get("rejected") else None
        return Rejects(self._engine, stored_rejects(self._engine, scan))

    def rejects_for_vendor(self) -> Result:
        """Name each column as the file does. A file with no header to compare keeps the config's names."""
        headers = {}
        with suppress(UnreadableError):
            headers = {line.column: line.header for line in reversed(self.header()) if line.column and line.header}
        return self.rejects().for_vendor(headers)

    def header(self) -> list[HeaderLine]:
        """Return the file's headers in order, and then the columns that it lacks. Raise if it has no header to read."""
        from tallybook.adapters.formats import open_table  # other requests need no Arrow
        from tallybook.adapters.formats.header import CHANGE, INPUT, file_columns

        delivery, source = self._delivery, self._source
        if delivery.manifest.is_purged or delivery.error:
            raise UnreadableError(self.unreadable)
        if source.wrangle or delivery.is_import:
            raise UnreadableError("An import, or a file that a `wrangle` hook reads, has no header to compare.")
        source = for_delivery(source, delivery)
        with closing(open_table(self._dry_run.log.raw_file(delivery), source, self._engine)) as table:
            header, match = [cell.strip() for cell in table.header], table.match(source)
        columns = file_columns(source)

        def described(name: str) -> tuple[str, str]:
            shown = "the change column" if name == CHANGE else name.replace(INPUT, "an input of `sql`: ")
            return shown, columns[name].type

        readers: dict[int, list[tuple[str, str]]] = {place: [("the file's as_of", "")] for place in match.as_of}
        readers |= {place: [("unpivoted into rows", "")] for place in match.unpivoted}
        for name in columns:
            for place in match.places(name):
                readers.setdefault(place, []).append(described(name))
        rivals = {text: name for name, texts in match.ambiguous.items() for text in texts}
        lines, unread = [], set(match.unread)
        for place, text in enumerate(header):
            if place in readers:
                lines += [HeaderLine(text, *reader, "read") for reader in readers[place]]
            elif text in rivals:
                lines.append(HeaderLine(text, rivals[text], None, "ambiguous"))
            elif text:
                is_unknown = place in unread and not_ignored([text], source.ignore)
                lines.append(HeaderLine(text, None, None, "unknown" if is_unknown else "ignored"))
        types = {name: column.type for name, column in columns.items()}
        lines += [HeaderLine(None, name, types.get(name), "missing") for name in match.missing]
        return lines + [HeaderLine(None, name, types.get(name), "optional") for name in match.absent]


class DeliveryReview:
    """A stored delivery. One that is not loaded is read under today's config, as `accept` would read it."""

    def __init__(self, project: Project, stores: Stores, name: str, sqn: int) -> None:
        configured = project.source(project.named(name))
        self._dry_run = dry_run = DryRun(project, stores, configured, copies=_entries(project, configured.name))
        log = dry_run.log
        if not (delivery := log.timeline.by_sqn.get(sqn)):
            raise NoSuchDeliveryError(f"{configured.name} has no delivery {sqn}.")
        self.source, self.entry = configured.name, log.entry(delivery)
        self.events: list[Event] = list(delivery.manifest.events)
        self.turns = turns_of(log.source, delivery) if self.entry.status in ("loaded", "replaced", "retracted") else []
        self.state = state_of(configured, log.timeline, delivery)
        self.versions = [log.entry(other) for other in log.timeline.by_sqn.values() if other.name == delivery.name]
        self.warnings = Series(log.source, dry_run.before.values()).warnings.get(sqn, [])
        runs = HoldRuns(configured, list(dry_run.before.values()))
        self.reason, self.loads_with = runs.reason(self.entry), runs.first_of.get(sqn)
        self.notes: list[str] = []
        self._is_config_refused = False
        if self.entry.status not in ("loaded", "purged"):
            try:
                if dry_run.adopt_config():
                    self.notes.append(NEW_CONFIG)
            except NewRulesError as refusal:
                self.notes.append(str(refusal))
            except RebuildRefusedError as refusal:
                self._is_config_refused = True
                self.notes.append(f"The config has changed, but this page uses the old one. {refusal}")
        elif dry_run.rebuild_cause not in (None, NEW_RULES):
            self.notes.append("The config has changed since the last run. This page uses the old config.")
        self._delivery = delivery = log.timeline.by_sqn[sqn]
        if not (delivery.manifest.is_purged or delivery.error):
            dry_run.stager.stage(delivery)
        self.kind, self.file = delivery.kind.value, DeliveryFile(dry_run, delivery)
        if self.entry.status == "loaded" and delivery.manifest.changes:
            self.file.counts |= delivery.manifest.changes.model_dump()

    def edits(self) -> list[ConfigEdit]:
        """Return the config's edits to choose from. Call it before `file.changes`, which accepts the delivery."""
        run = self._dry_run
        if self._is_config_refused:
            return lossless_edits(run.project, run.configured)
        return delivery_edits(run.project, run.configured, run.log, self._delivery)

    @property
    def actions(self) -> list[Action]:
        status = self.entry.status
        possible: dict[Action, bool] = {
            "accept": self.entry.condition != "loaded" and not self.file.unreadable,
            "retract": status not in ("retracted", "purged"),
        }
        return [action for action, is_possible in possible.items() if is_possible]

    def word_for(self, action: Action) -> str:
        """Return what a page calls the action. To accept a delivery that has been taken out is to restore it."""
        return "restore" if action == "accept" and self.entry.status in ("retracted", "replaced") else action

    def effect(self, action: Action, selection: Selection) -> Effect:
        """Carry out an action in the dry run, and return what it did. Call this once, and last."""
        run, sqn, in_force = self._dry_run, self._delivery.sqn, self._dry_run.log.source
        if action not in self.actions:
            return Effect(self.file.unreadable or f"It is {self.entry.status} already.")
        if not_ours := Ownership(run.project, run.project.store(), self.source).refusal:
            return Effect(str(not_ours))
        earlier_notes = len(run.notes)
        try:
            if action == "accept":
                run.accept(sqn, NOBODY)
            else:
                run.retract([sqn], NOBODY)
        except (NotAcceptableError, RebuildRefusedError) as refusal:
            return Effect(str(refusal))
        if run.committer.refusal:
            return Effect(str(run.committer.refusal))
        self.notes += run.notes[earlier_notes:]
        if run.log.source is not in_force:
            self.notes = [NEW_CONFIG]
        changes = run.outlook().changes_since(run.outlook_before())
        effect = Effect(diff=Changes.of_deliveries(run.log.source, changes, selection), released=run.released(sqn))
        self.notes += run.caveats()
        for entry in (entry for entry in run.changed_entries() if entry.delivery_sqn != sqn):
            other, was = run.log.timeline.by_sqn[entry.delivery_sqn], run.before.get(entry.delivery_sqn)
            if entry.status == "loaded" and was and was.status == "replaced":
                effect.entering.append(other)
            elif entry.status == "replaced":
                effect.leaving.append(other)
            if entry.needs_attention:
                effect.troubled.setdefault(entry.condition, []).append(other)
        return effect


def _entries(project: Project, name: str) -> dict[int, Entry]:
    with project.ledger() as ledger:
        return {entry.delivery_sqn: entry for entry in ledger.entries(name)}


def try_upload(
    project: Project, stores: Stores, source: str, name: str, content: BinaryIO
) -> tuple[Preview, DeliveryFile]:
    """Preview an uploaded file as if it had arrived under this name. Nothing is stored."""
    if not name or len(name) > MAX_NAME_CHARACTERS or not name.isprintable():
        raise UsageError(f"Give the file a name of at most {MAX_NAME_CHARACTERS} printable characters.")
    found = preview(project, stores, project.source(project.named(source)), Upload(name, content))
    return found, DeliveryFile(found.dry_run, found.delivery)
