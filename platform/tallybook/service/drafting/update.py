"""Proposes changes to a source's columns when its files' headers have changed, for `add --update` and for advice."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from datetime import date
from pathlib import Path
from typing import Any

from tallybook.adapters.formats.header import NOT_SHOWN, Match, Matcher
from tallybook.adapters.lake.scratch import reader_folder
from tallybook.adapters.origins.base import ListedFile
from tallybook.config.column import Column
from tallybook.config.editing import Setting
from tallybook.config.headers import not_ignored, plain, unit_of
from tallybook.config.origin_plugins import FilesPlugin, WrapperPlugin
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress, silent
from tallybook.errors import UsageError, some
from tallybook.model.timeline import Dating, Delivery
from tallybook.project import Project
from tallybook.service.drafting import sample_files, writing
from tallybook.service.drafting.copies import Copies, copy_samples
from tallybook.service.drafting.feed_samples import as_configured
from tallybook.service.drafting.inference import TypeInference
from tallybook.service.drafting.names import column_names, sql_keywords
from tallybook.service.drafting.origin_options import refuse_secrets
from tallybook.service.drafting.reading import SampleReader
from tallybook.service.drafting.rehearsal import rehearse
from tallybook.service.drafting.renames import merge_renamed
from tallybook.service.drafting.samples import Field, Sample, rows_of
from tallybook.staging.numbers import Notation

Edit = tuple[str, dict[str, Any] | None, str]  # a column's name, its new entries if any would help, and the reason


def propose_update(
    root: Path, name: str, files: Sequence[str], progress: Progress = silent
) -> tuple[list[str], list[str]]:
    """Return the lines to put under `columns`, and the findings. With no `files`, the source's own are read."""
    source = Project(root).source(name)
    if source.script or source.explode:
        raise UsageError(
            f"--update cannot read {name}, which has hooks or `explode`. "
            "`tallybook preview` lists the columns that its config does not name."
        )
    if files:  # they take the place of the origin, but not of its login or of `decrypt`
        refuse_secrets({"FILES": files})
        kept = tuple(entries for entries in source.origin_entries if isinstance(entries, FilesPlugin | WrapperPlugin))
        source = source.but(origin_entries=kept)
    found = sample_files.find(root, files, source)
    with reader_folder() as scratch:
        copies = copy_samples(found.origin, found.files, scratch, progress)
        with closing(Engine(scratch)) as engine:
            reader = _reader(engine, copies, source, progress)
            edits = list(_edits(engine, source, *as_configured(engine, reader, source)))
        findings = [*reader.unread[:5], *(why for _, entries, why in edits if not entries)]
        if changed := {column: Column.model_validate(entries) for column, entries, _ in edits if entries}:
            # The rules may refer to other sources, which the trial run does not have.
            edited = found.source.but(columns=source.columns | changed, rules={}, engine="duckdb")
            findings += found.remarks + rehearse(root, edited, copies, progress).findings
    return [writing.entry(column, entries, [why]) for column, entries, why in edits if entries], findings


def stored_file_choices(source: Source, files: Mapping[Delivery, Path]) -> list[tuple[str, list[Setting]]]:
    """Return the ways to make a config fit these raw files, each with its purpose. The likeliest is first.

    There is none if a file's first line may be a row, since its cells must not be shown as headers.
    """
    listed = {ListedFile(d.name, str(d.sqn), d.manifest.undated_as_of, ""): path for d, path in files.items()}
    with reader_folder() as scratch, closing(Engine(scratch)) as engine:
        samples, fields = as_configured(engine, _reader(engine, Copies(listed), source, silent), source)
        matches = [Matcher(source).match(sample.header) for sample in samples]
        if any(match.unread and match.unknown in ([], [NOT_SHOWN]) for match in matches):
            return []
        # Merging renamed fields changes them, so each choice starts from its own.
        choices = [list(_edits(engine, source, samples, deepcopy(fields), trust)) for trust in (True, False)]
    found = [(_purpose(edits), list(_settings(source, edits))) for edits in choices]
    if not (unknown := next((match.unknown for match in matches if match.missing_change), None)):
        return found
    # Reading a renamed change column as a new column would load its deletes as upserts.
    renames: list[tuple[str, list[Setting]]] = [
        (
            f"If {header} is the change column under a new name",
            [(("change_column", "from"), [*source.change_headers, header])],
        )
        for header in unknown[:3]
    ]
    return [*renames, ("Only if the file has no change column, and all its rows are upserts", found[0][1])]


def _purpose(edits: list[Edit]) -> str:
    return "To fit the file, edit " + some((f"{name} ({why})" for name, entries, why in edits if entries), 5)


def _settings(source: Source, edits: list[Edit]) -> Iterator[Setting]:
    """Yield only the entries that change, so that the rest of a column's lines stay as they are."""
    for name, entries, _ in edits:
        if entries and name not in source.columns:
            yield ("columns", name), entries
        elif entries:
            stated = _stated(source.columns[name])
            yield from ((("columns", name, n), value) for n, value in entries.items() if value != stated.get(n))


def _stated(column: Column) -> dict[str, Any]:
    return column.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def _reader(engine: Engine, copies: Copies, source: Source, progress: Progress) -> SampleReader:
    reading = Source.model_construct(
        name=source.name, load="append", columns={}, format=source.format, as_of=source.as_of
    )
    return SampleReader(engine, copies, reading, progress)


def _gone_since(source: Source, samples: list[Sample], lacking: set[int]) -> date | None:
    """Return the day from which no sample has a column that all earlier ones had, if their names give one."""
    dates = {sample.number: Dating.of(sample.name, source).stated for sample in samples}
    days = {number: at.date() for number, at in dates.items() if at}
    if len(days) < len(samples) or len(lacking) == len(samples):
        return None
    first = min(days[number] for number in lacking)
    return first if lacking == {number for number, day in days.items() if day >= first} else None


def _edits(
    engine: Engine, source: Source, samples: list[Sample], fields: list[Field], trusts_place: bool = False
) -> Iterator[Edit]:
    """With `trusts_place`, a new header in a missing column's place is its new name, whatever the values are."""
    matches = {sample.number: Matcher(source).match(sample.header) for sample in samples}

    def is_unread(field: Field) -> bool:
        return all(place in matches[number].unread for number, place in field.places.items())

    def reader_of(field: Field) -> str | None:
        places = field.places.items()
        return next((c for n, place in places for c, at in matches[n].positions.items() if at == place), None)

    unknown = [field for field in fields if is_unread(field) and not_ignored(field.headers, source.ignore)]
    columns = {name: field for field in fields if (name := reader_of(field))}
    key = [columns[name] for name in source.key if name in columns and len(columns[name].places) == len(samples)]
    merged = merge_renamed(engine, samples, fields, key if len(key) == len(source.key) else None)
    missing = list(dict.fromkeys(name for match in matches.values() for name in match.missing))
    absent = [name for name in source.columns if any(name in match.absent for match in matches.values())]
    yield from _respelled(source, samples, matches, but={*missing, *absent})
    for name in missing + absent:
        lacking = {number for number, match in matches.items() if name in match.missing + match.absent}
        if name not in source.columns:
            yield name, None, f"The change column {name} is missing. Add its new header to `change_column.from`."
            continue
        column, old = source.columns[name], columns.get(name)
        entries = _stated(column)
        headers, why = (old.headers[1:] if old and old in merged else []), "renamed: the values agree"
        is_swap = missing == [name] and len(unknown) == 1 and set(unknown[0].places) == lacking
        # If the samples have the old header too, their values have already ruled out a rename, except for a key column.
        if not headers and is_swap and (not old or name in source.key):
            headers, why = unknown[0].headers, "the one new header; check that it is the same column"
        if not headers and trusts_place and old:
            place = old.places[max(old.places)]
            if heir := next((f for f in unknown if f.places == dict.fromkeys(lacking, place)), None):
                headers, why = heir.headers, f"if {heir.headers[0]} is its new name"
        if headers:
            unknown = [field for field in unknown if field.headers[0] not in headers]
            spellings = {plain(header): header for header in [*headers[::-1], *(column.from_ or [name])[::-1]]}
            yield name, entries | {"from": list(spellings.values())[::-1]}, why
        elif name in absent:
            continue
        elif name in source.key:
            yield name, None, f"The key column {name} is missing. Add its new header to its `from`."
        elif source.can_retire(name) and (since := _gone_since(source, samples, lacking)):
            yield name, entries | {"retired": str(since)}, f"in no file from {since} on"
        else:
            yield name, entries | {"optional": True}, f"not in {len(lacking):,} of {len(samples):,} files"
    if unknown := [field for field in unknown if field in merged]:
        notation = Notation(source.format.decimal, any(sample.point_may_group for sample in samples))
        types = TypeInference(engine, rows_of(samples, unknown), unknown, notation).decide()
        for field, name in column_names(unknown, sql_keywords(engine), source.columns).items():
            # The config does not state the decimal mark that these files need, so a number might be rejected.
            is_unsettled = types.decimal != source.format.decimal and types.columns[field].traits.family == "number"
            entries = {"type": "text"} if is_unsettled else writing.type_entries(types.columns[field])
            entries = writing.type_entries(field.stated) if field.stated and samples[-1].declared else entries
            yield name, entries | {"from": field.headers, "optional": True}, "new; earlier files lack it"


def _respelled(source: Source, samples: list[Sample], matches: dict[int, Match], but: set[str]) -> Iterator[Edit]:
    """Yield the edits for columns that are found in each file, but under several headers or with another unit."""
    for name, column in ((name, column) for name, column in source.columns.items() if name not in but):
        places = ((sample, matches[sample.number].positions.get(name)) for sample in samples)
        read = list(dict.fromkeys(sample.header[place] for sample, place in places if place is not None))
        rivals = [header for match in matches.values() for header in match.ambiguous.get(name, ())]
        listed = column.from_ or (name,)
        if kept := next((header for header in read if header in rivals and header != column.prefer), None):
            yield name, _stated(column) | {"prefer": kept}, "several headers match; other files have this one"
        elif len(set(map(unit_of, read))) > 1 and not set(map(unit_of, read)) <= set(map(unit_of, listed)):
            headers = list(dict.fromkeys([*listed, *read]))
            yield name, _stated(column) | {"from": headers}, "if its values are still in the same unit"
