"""Reads the samples, decides how they should load, and writes the config's lines."""

import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from tallybook.config.column import Column
from tallybook.config.headers import plain
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress
from tallybook.drafting import writing
from tallybook.drafting.change_feeds import find_change, unwrap_events
from tallybook.drafting.inference import TypeInference, Types, column
from tallybook.drafting.keys import Evidence, in_all
from tallybook.drafting.names import column_names
from tallybook.drafting.plan import Choices, Plan
from tallybook.drafting.planner import Planner
from tallybook.drafting.renames import merge_renamed
from tallybook.drafting.sample_files import Found
from tallybook.drafting.samples import Field, Sample, fields_of, read_sample, rows_of, without_null_objects
from tallybook.errors import UnreadableError, UsageError, plural, some, suggest
from tallybook.formats.base import RecordsNotFoundError
from tallybook.formats.header import LOOKS_LIKE_A_VALUE
from tallybook.formats.text import ENCODING_ADVICE
from tallybook.model.dating import YEAR
from tallybook.model.timeline import Dating, Position, position_of
from tallybook.origins.base import ListedFile
from tallybook.staging.numbers import Notation


@dataclass
class Draft:
    lines: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # what to tell the user at once

    def tell(self, finding: str) -> None:
        self.findings.append(finding)
        self.lines += writing.comment(finding)


class Drafter:
    def __init__(self, engine: Engine, found: Found, reading: TableSpec, progress: Progress) -> None:
        """Read the samples. `reading` has no columns, only the `format` and `as_of` that are already known."""
        self._engine, self._found, self._reading, self._progress = engine, found, reading, progress
        self._unread: list[str] = []
        self._hint = ""  # for the console alone, since a file's keys may be data
        self._all = [sample for sample in self._read() if sample.header]
        self._samples = [sample for sample in self._all if sample.rows]
        self._fields, self._repeated = fields_of(self._all)
        if not self._samples or not self._fields:
            raise UsageError(
                " ".join(["There is no row under a header to learn from.", *self._unread[:3]]) + self._hint
            )

    def _read(self) -> Iterator[Sample]:
        def position(listed: ListedFile) -> Position:
            return position_of(listed.name, Dating.of(listed.name, self._reading).as_of(listed.modified))

        for number, listed in enumerate(sorted(self._found.files, key=position)):
            self._progress(f"reading {listed.name}")
            folder = self._engine.file("")
            folder.mkdir()
            copy = folder / Path(listed.name).name[-150:]  # its ending tells its format
            with copy.open("wb") as file:
                file.writelines(self._found.origin.fetch(listed))
            try:
                yield read_sample(self._engine, number, listed.name, copy, self._reading)
            except RecordsNotFoundError as error:
                self._unread.append(f"{listed.name} could not be read: {error.reason}")
                self._hint = self._hint or f" {error.for_console}"
            except UnreadableError as error:
                if ENCODING_ADVICE in str(error):
                    advice = "Name its encoding, as in --encoding cp1252: a guess could garble letters."
                    raise UsageError(f"{listed.name}: {str(error).replace(ENCODING_ADVICE, advice)}") from None
                self._unread.append(f"{listed.name} could not be read: {error}")
            shutil.rmtree(folder)

    def draft(self, choices: Choices) -> Draft:
        engine, samples = self._engine, self._samples
        self._progress("looking for types, a key and renamed columns")
        fields = without_null_objects(engine, samples, self._fields)
        self._fields = unwrap_events(self._all, fields) or merge_renamed(engine, samples, fields, None)
        types = self._types()
        planner = Planner(engine, samples, types.columns, self._reading, choices, self._named)
        plan = planner.decide(find_change(engine, samples, self._fields))
        parts = plan.key
        if (merged := merge_renamed(engine, samples, self._fields, parts)) != self._fields:
            self._fields = merged
            types = self._types()
        # As a number NA would be no key at all, and JSON cannot be one.
        types.columns.update(
            {f: column("text") for f in parts if f in types.nullable or not types.columns[f].traits.can_be_key}
        )
        names = self._names(plan.change.field if plan.change and plan.evidence else None)
        region = next(name for n in count() if (name := f"region_{n}" if n else "region") not in names.values())
        draft = Draft()
        self._write_origin(draft, types, plan)
        self._write_load(draft, plan, names, region)
        draft.lines.append("columns:")
        if plan.regions and plan.regions.pattern:
            draft.lines.append(f"  {writing.entry(region, {'type': 'text', 'from_name': plan.regions.pattern})}")
        for found, name in names.items():
            entries = self._column(found, name, types.columns[found], plan)
            remarks = filter(None, [types.remarks.get(found), *found.remarks, self._absence(found)])
            draft.lines.append(f"  {writing.entry(name, entries, remarks)}")
        return draft

    def _types(self) -> Types:
        notation = Notation(self._reading.format.decimal, any(sample.point_may_group for sample in self._samples))
        with self._engine.scope():
            types = TypeInference(self._engine, rows_of(self._samples, self._fields), self._fields, notation).decide()
        # One value in this record and a list in that: any other type would reject the lists.
        nested = {header for sample in self._samples for header in sample.json_paths}
        types.columns.update({f: column("json") for f in self._fields if nested.intersection(f.headers)})
        for sample in self._samples:
            stated = {f: crs for f in self._fields if (crs := sample.crs.get(f.places.get(sample.number, -1)))}
            types.columns.update({f: Column(type="geometry", crs=crs) for f, crs in stated.items()})
        types.columns.update({f: column("timestamp", "epoch_milliseconds") for f in self._fields if f.is_event_time})
        return types

    def _names(self, but: Field | None = None) -> dict[Field, str]:
        reserved = self._engine.rows("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'reserved'")
        return column_names((f for f in self._fields if f is not but), {word for (word,) in reserved})

    def _named(self, option: str, text: str) -> Field:
        names = self._names()
        exact = [f for f, name in names.items() if text in (name, *f.headers)]
        found = exact or [f for f in names if plain(text) in map(plain, f.headers)]
        if not found:
            raise UsageError(f"{option}: the files have no column '{text}'. {suggest(text, names.values())}")
        lacking = [sample.name for sample in self._samples if sample.number not in found[0].places]
        if lacking and option != "--valid-from":
            raise UsageError(f"{option}: '{text}' cannot be used, since it is not in {some(lacking, 3)}.")
        return found[0]

    def _write_origin(self, draft: Draft, types: Types, plan: Plan) -> None:
        rows = sum(sample.rows + sample.ragged for sample in self._all)
        draft.lines += writing.comment(f"Drafted from {plural(rows, 'row')} in {plural(len(self._all), 'file')}.")
        for problem in self._unread[:5]:
            draft.tell(problem)
        if ragged := [sample for sample in self._all if sample.ragged]:
            misshapen = plural(sum(sample.ragged for sample in ragged), "row")
            draft.tell(f"Misshapen, and so to be rejected: {misshapen}, in {some((s.name for s in ragged), 3)}.")
        if self._repeated:
            draft.tell(f"Left out, since one file has the same header more than once: {some(self._repeated)}.")
        if headless := [sample.name for sample in self._samples if any(map(_is_a_value, sample.header))]:
            draft.tell(
                f"The header of {some(headless, 3)} looks like a row. If it is one, it will not be loaded "
                "until the columns are listed as format: {names: [...]}."
            )
        if any("" in sample.header for sample in self._samples):
            draft.tell("A column with no header is left out.")
        if self._found.others:
            draft.findings.append(f"The pattern also matches {plural(self._found.others, 'file')} that you left out.")
        draft.lines.append(writing.entry("files", self._found.pattern))
        format = self._reading.format.model_dump(exclude_defaults=True)
        format |= {"decimal": types.decimal} if types.decimal else {}
        as_of = self._reading.as_of.model_dump(exclude_defaults=True)
        if plan.as_of:
            draft.tell(plan.reasons["as_of"])
            as_of = {"column": plan.as_of.headers[0]}
            as_of |= {"format": formats[0]} if (formats := types.columns[plan.as_of].format) else {}
        undated = [sample.name for sample in self._all if not Dating.of(sample.name, self._reading).stated]
        if plan.change and not plan.as_of and 0 < len(undated) < len(self._all):
            draft.tell(
                f"With no date in its name, {some(undated, 3)} is dated by its modification time. "
                "If it is a full load, check that this time is before the first changes."
            )
        for name, entries in ("as_of", as_of), ("format", format):
            draft.lines += [writing.entry(name, entries)] if entries else []

    def _write_load(self, draft: Draft, plan: Plan, names: dict[Field, str], region: str) -> None:
        """Write the entries that say how files load. `region` names the column for a region from the name."""
        if plan.evidence is None:
            draft.tell(
                plan.reasons.get("load")
                or "No key is both unique and stable, so this is an append: every row of every file is kept. "
                "If rows do have a key, and may change, name it as `key` and make this a snapshot."
            )
            draft.lines.append(writing.entry("load", "append"))
            return
        is_delta, why = plan.load == "delta", plan.reasons["load"]
        if is_delta:
            draft.tell(f"This is a delta: {why}")
        draft.lines.append(writing.entry("load", plan.load, [] if is_delta else [why]))
        if plan.change:
            draft.lines.append(writing.entry("change_column", plan.change.entry))
        named = [region] if plan.regions and plan.regions.pattern else []
        key = (named if plan.key_has_region else []) + [names[part] for part in plan.key]
        draft.tell(f"The key is {' + '.join(key)}. {self._evidence(plan.evidence, plan)}")
        draft.lines.append(writing.entry("key", key))
        scope: object = named or (
            [names[part] for part in plan.regions.fields] if plan.regions and not is_delta else []
        )
        scope = {"between": names[plan.window]} if plan.window else scope
        for name, value in ("scope", scope), ("valid_from", plan.valid_from and names[plan.valid_from]):
            if value and name in plan.reasons:
                draft.tell(plan.reasons[name])
            draft.lines += [writing.entry(name, value)] if value else []

    def _evidence(self, evidence: Evidence, plan: Plan) -> str:
        files, load = evidence.files, plan.load
        unique = "It is filled and unique in " + {1: "the one file", 2: "both files"}.get(files, f"all {files:,} files")
        if evidence.flaws and plan.valid_from:
            unique = "A file may have several changes to it"
        elif evidence.flaws:
            flawed = some((sample.name for sample in self._samples if sample.number in evidence.flaws), 2)
            unique = (
                f"It is empty or repeated in {plural(sum(evidence.flaws.values()), 'row')} of "
                f"{plural(len(evidence.flaws), 'file')} ({flawed})"
            ) + (", which will be rejected; `winner` can keep one row of a repeated key" if load == "snapshot" else "")
        if not evidence.kept:
            return f"{unique}. One file cannot show that it is stable: check that it is."
        kept, keys = map(sum, zip(*evidence.kept, strict=True))
        return f"{unique}. Of a file's keys, {kept * 1000 // keys / 10:g}% are in the next file too."

    def _column(self, found: Field, name: str, typed: Column, plan: Plan) -> object:
        is_key = found in plan.key
        entries: dict[str, object] = {"type": typed.type}
        if found.has_lookalike or [header.lower().replace(" ", "_") for header in found.headers] != [name]:
            entries["from"] = _one_or_list(found.headers)
        if is_key and found.on_delete:
            entries["from"] = [*found.headers, found.on_delete]
        if found is plan.as_of and not is_key:
            entries["track"] = False  # or every row would change with every file
        entries |= typed.model_dump(include={"crs"}, exclude_defaults=True)
        if typed.format:
            entries["format"] = _one_or_list(typed.format)
        if self._absence(found) and not is_key:
            entries["optional"] = True
        return entries if len(entries) > 1 else typed.type

    def _absence(self, found: Field) -> str | None:
        return None if in_all(self._all, [found]) else f"in {len(found.places):,} of {len(self._all):,} files"


def _is_a_value(header: str) -> bool:
    """Return whether a header looks like data. A year does not, since years often head columns."""
    return bool(LOOKS_LIKE_A_VALUE.search(header)) and not re.fullmatch(YEAR, header)


def _one_or_list(texts: Sequence[str]) -> object:
    return texts[0] if len(texts) == 1 else list(texts)
