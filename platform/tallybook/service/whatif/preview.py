"""Shows what a file would do, by a dry run in which it is the only new file at the origin."""

import glob
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.adapters.origins import open_origin
from tallybook.adapters.origins.pattern import Pattern
from tallybook.adapters.origins.upload import Upload
from tallybook.config.headers import not_ignored
from tallybook.config.origin_plugins import FilesPlugin
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.progress import Progress, silent
from tallybook.errors import RebuildRefusedError, UnreadableError, UsageError, some
from tallybook.history.outlook import Outlook
from tallybook.load.fetch import arrivals
from tallybook.load.reconfigure import NEW_RULES
from tallybook.model.timeline import Delivery, newest_version
from tallybook.project import Project, Stores
from tallybook.service.attention.edits import ConfigEdit, delivery_edits, lossless_edits
from tallybook.service.whatif.dry_run import DryRun


@dataclass
class Preview:
    dry_run: DryRun
    delivery: Delivery
    entry: Entry  # the delivery as `status` would show it after the run
    counts: dict[str, int]  # for a delivery that would not be loaded, with the changes that `accept` would make
    notes: list[str]
    after: Delivery | None = None  # the loaded delivery before it in time
    edits: list[ConfigEdit] = field(default_factory=list)  # those to choose from, so that it loads or is read in full
    unmatched: str | None = None  # a warning, if a run would pass over a file of this name
    # These name engine tables, which exist until the stores are closed.
    changed_rows: str | None = None
    rejected_rows: str | None = None

    @property
    def status(self) -> str:
        return self.entry.status

    @property
    def reason(self) -> str | None:
        return self.entry.reason

    @property
    def verdict(self) -> str:
        stays = self.status in ("retracted", "replaced")
        says = "would fail" if self.status == "failed" else f"would {'stay' if stays else 'be'} {self.entry.condition}"
        return f"would be passed over for its name; under another it {says}" if self.unmatched else says


def preview(
    project: Project, stores: Stores, source: Source, file: str | Upload | None, progress: Progress = silent
) -> Preview:
    """Return what a file would do: an upload, a path, a name at the origin, or else the newest file there.

    `stores` are opened for reading.
    """
    configured = source
    if file is None:
        name, upload = _newest_name(project.root, source), None
    elif isinstance(file, Upload):
        source, name, upload = _for_local_file(source), file.name, file
    else:
        (source, name), upload = _with_file_at_origin(project.root, source, file), None
    is_from_elsewhere = upload or source.files != configured.files
    unmatched = _unmatched(configured, name) if is_from_elsewhere else None
    run, name, notes = DryRun(project, stores, source, progress), source.delivery_name(name), list[str]()
    sqn, is_edited = _arrive(run, name, upload, notes), run.rebuild_cause not in (None, NEW_RULES)
    refusals = run.load_past_refusals()
    notes += [f"`run` would stop before this file. {refusal}" for refusal in refusals]
    if is_edited:
        notes.append("The config has changed: this is against the history as `run` would make it again.")
    delivery = run.log.timeline.by_sqn[sqn]
    found = Preview(run, delivery, run.log.entry(delivery), run.stager.stage(delivery).counts(), notes)
    found.unmatched, is_refused = unmatched, any(type(refusal) is RebuildRefusedError for refusal in refusals)
    found.edits = (
        lossless_edits(project, configured) if is_refused else delivery_edits(project, configured, run.log, delivery)
    )
    notes += [*_other_deliveries(run, sqn), *_unknown_names(run, delivery)]
    warnings = Series(run.log.source, run.reviewed_entries()).warnings.get(sqn, ())
    notes += [f"Warning: {warning.reason}" for warning in warnings]
    if not run.judge.unreadable(delivery) and (outlook := run.outlook_with(delivery)):
        _add_rows(found, outlook)
    notes += run.caveats()
    return found


def _unmatched(source: Source, name: str) -> str | None:
    """Warn if the source's `files` would not find this name. A name with no folder may lie in any of them."""
    is_listed = isinstance(source.origin_plugin, FilesPlugin) and not source.files.lower().startswith("http")
    pattern = Pattern.parse(source.files)
    if not is_listed or source.parts or "$" in pattern.parts[-1]:
        return None
    parts = pattern.parts if "/" in name else pattern.parts[-1:]
    opened = (*parts[:-1], source.delivery_name(parts[-1]))  # a decrypted copy stands for the file
    if any(Pattern("", wanted).matches(name.removeprefix(pattern.folder)) for wanted in (parts, opened)):
        return None
    return (
        f"A run would not find a file named {name}: `files` looks for {'/'.join(pattern.parts)}, and passes over "
        "hidden and temporary files. Rename the file, or widen `files`."
    )


def _add_rows(found: Preview, outlook: Outlook) -> None:
    """Add to a preview the rows that its delivery has in this history, and those that it rejects."""
    run, delivery, engine = found.dry_run, found.delivery, found.dry_run.stores.engine
    found.counts |= dict(delivery.manifest.changes or ())
    found.after = next((d for d in reversed(outlook.deliveries) if d.position < delivery.position), None)
    columns = sql.names(["change_indicator", *run.log.source.columns])
    found.changed_rows = engine.table(f"SELECT {columns} FROM {outlook.rows_of([delivery.sqn])}")
    if found.counts["rejected"]:
        found.rejected_rows = engine.table(f"FROM {run.stager.scan(delivery, 'rejects')}")


def _newest_name(root: Path, source: Source) -> str:
    """Return the name of the last file in time that the origin lists, such as the current period of a database."""
    if not (found := arrivals(source, open_origin(source, root).listing(), [])):
        raise UsageError(f"No file matches {source.origin}. Give the path of a file to preview.")
    return found[-1].name


def _for_local_file(source: Source) -> Source:
    """Return the source without the hooks that fetch. A local file is one part."""
    script = source.script and replace(source.script, hooks=source.script.hooks & {"wrangle"})
    return source.model_copy(update={"script": script, "parts": None})


def _with_file_at_origin(root: Path, source: Source, file: str) -> tuple[Source, str]:
    """Return a source whose origin has the file, and the file's name there, which may date it."""
    pattern, path = Pattern.parse(source.files), Path(file).absolute()
    if not path.is_file():
        return source, file.removeprefix(pattern.folder).rstrip("/")
    source = _for_local_file(source)
    folder, path = (root / Path(pattern.folder).expanduser()).resolve(), path.parent.resolve() / path.name
    if source.files and path.is_relative_to(folder) and pattern.matches(name := path.relative_to(folder).as_posix()):
        return source, name
    files = glob.escape(str(path))
    return source.model_copy(update={"files": files}), str(path).removeprefix(Pattern.parse(files).folder)


def _arrive(run: DryRun, name: str, upload: Upload | None, notes: list[str]) -> int:
    """Fetch the file, and return its delivery's number."""
    fetched, timeline = run.copy_new_files([name], upload), run.log.timeline
    if fetched.errors:
        raise fetched.errors[0]
    name = fetched.names.get(name, name)
    if not (versions := fetched.deliveries or [d for d in timeline.by_sqn.values() if d.name == name]):
        why = " ".join(fetched.notes) or "Hidden and half-written files do not count."
        raise UsageError(f"There is no file {name}, here or at the origin. {why}")
    delivery = newest_version(versions)
    if delivery.manifest.is_purged:
        raise UsageError(f"{name} has the bytes of a delivery that was purged, so it would not be loaded.")
    if not fetched.deliveries:
        notes.append(f"It has arrived before, as delivery {delivery.sqn}, which is {timeline.status(delivery)}.")
        notes += fetched.notes
    return delivery.sqn


def _other_deliveries(run: DryRun, sqn: int) -> Iterator[str]:
    """Say what the same run would do to the source's other deliveries."""
    by_condition: defaultdict[str, list[str]] = defaultdict(list)
    for entry in run.changed_entries():
        if entry.replaced_by == sqn:
            yield f"It would replace delivery {entry.delivery_sqn}, {entry.name}."
        elif entry.delivery_sqn != sqn:
            by_condition[entry.condition].append(entry.name)
    yield from (f"In the same run, {some(names)} would be {condition}." for condition, names in by_condition.items())


def _unknown_names(run: DryRun, delivery: Delivery) -> list[str]:
    """Say what the file has that no column reads. Unlike logs, a preview may show names that could be data."""
    from tallybook.adapters.formats.base import RecordsNotFoundError  # other commands start without Arrow

    try:
        names = not_ignored(run.stager.unread_names(delivery), run.configured.ignore)
    except RecordsNotFoundError as error:
        return [error.for_console]
    except UnreadableError:
        return []  # the verdict gives the cause
    return [f"Columns that the config does not name: {some((name[:100] for name in names), 30)}."] if names else []
