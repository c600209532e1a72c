"""Proposes changes to a source's columns when its files' headers have changed, for `add --update`."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Any

from tallybook.adapters.formats.header import Matcher
from tallybook.adapters.lake.scratch import reader_folder
from tallybook.config.column import Column
from tallybook.config.headers import not_ignored, plain
from tallybook.config.origin_plugins import FilesPlugin, WrapperPlugin
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress, silent
from tallybook.errors import UsageError
from tallybook.model.timeline import Dating
from tallybook.project import Project
from tallybook.service.drafting import sample_files, writing
from tallybook.service.drafting.copies import copy_samples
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
        reading = Source.model_construct(name=name, load="append", columns={}, format=source.format, as_of=source.as_of)
        with closing(Engine(scratch)) as engine:
            reader = SampleReader(engine, copies, reading, progress)
            edits = list(_edits(engine, source, *as_configured(engine, reader, source)))
        findings = [*reader.unread[:5], *(why for _, entries, why in edits if not entries)]
        if changed := {column: Column.model_validate(entries) for column, entries, _ in edits if entries}:
            # The rules may refer to other sources, which the trial run does not have.
            edited = found.source.but(columns=source.columns | changed, rules={}, engine="duckdb")
            findings += found.remarks + rehearse(root, edited, copies, progress).findings
    return [writing.entry(column, entries, [why]) for column, entries, why in edits if entries], findings


def _gone_since(source: Source, samples: list[Sample], lacking: set[int]) -> date | None:
    """Return the day from which no sample has a column that all earlier ones had, if their names give one."""
    dates = {sample.number: Dating.of(sample.name, source).stated for sample in samples}
    days = {number: at.date() for number, at in dates.items() if at}
    if len(days) < len(samples) or len(lacking) == len(samples):
        return None
    first = min(days[number] for number in lacking)
    return first if lacking == {number for number, day in days.items() if day >= first} else None


def _edits(engine: Engine, source: Source, samples: list[Sample], fields: list[Field]) -> Iterator[Edit]:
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
    for name in missing:
        lacking = {number for number, match in matches.items() if name in match.missing}
        if name not in source.columns:
            yield name, None, f"The change column {name} is missing. Add its new header to `change_column.from`."
            continue
        column, old = source.columns[name], columns.get(name)
        entries = column.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        headers, why = (old.headers[1:] if old and old in merged else []), "renamed: the values agree"
        is_swap = len(missing) == len(unknown) == 1 and set(unknown[0].places) == lacking
        # If the samples have the old header too, their values have already ruled out a rename, except for a key column.
        if not headers and is_swap and (not old or name in source.key):
            headers, why = unknown[0].headers, "the one new header; check that it is the same column"
        if headers:
            unknown = [field for field in unknown if field.headers[0] not in headers]
            spellings = {plain(header): header for header in [*headers[::-1], *(column.from_ or [name])[::-1]]}
            yield name, entries | {"from": list(spellings.values())[::-1]}, why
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
