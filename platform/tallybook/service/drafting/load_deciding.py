"""Decides how the samples load: their kind, key, scope and times.

If the samples are ambiguous, it asks for an option.
"""

import re
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

from tallybook.config.column import Column
from tallybook.config.coverage import Loads
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError, UsageError, plural, some
from tallybook.model.kinds import kind_of
from tallybook.model.timeline import Dating
from tallybook.service.drafting.change_feeds import ChangeMarker
from tallybook.service.drafting.keys import COUNTERS, IDENTIFIERS, Evidence, Key, KeyFinder, in_all
from tallybook.service.drafting.labels import label_pattern, load_patterns
from tallybook.service.drafting.load_decision import Choices, LoadDecision, Regions
from tallybook.service.drafting.measures import Measures
from tallybook.service.drafting.names import has_word
from tallybook.service.drafting.samples import Field, Sample

CHANGED = {"updated", "update", "modified", "changed", "change", "commit", "lastmodified", "effective", "valid"}
DATED = {"as", "asof", "base", "snapshot", "extract", "export", "report", "business", "file"}
PLACES = {"region", "country", "store", "branch", "site", "market", "tenant", "warehouse", "shop"}
PART = re.compile(r"(?<![a-z])(part|chunk|page|shard)[-_ ]?\d|\dof\d|_of_\d", re.IGNORECASE)
ASK_FOR_SCOPE = (
    "If each file is one part of the table, give --scope COLUMN or --scope-from-name PATTERN. "
    "If some are full files and some are changes, give --full and --changes. "
    "If each is the whole table, give --scope none. To delete no key that a file lacks, give --load delta."
)
MAX_WINDOWS_TRIED = 20  # date columns, each of which takes a pass over the samples


class LoadDecider:
    def __init__(
        self,
        engine: Engine,
        samples: list[Sample],
        columns: dict[Field, Column],
        reading: TableSpec,
        choices: Choices,
        named: Callable[[str, str], Field],
    ) -> None:
        """`named` returns the field that an option names, given the option and its value."""
        self._engine, self._samples, self._columns, self._reading = engine, samples, columns, reading
        self._choices, self._named = choices, named
        self._measures = Measures(engine, samples, columns)
        self._constants = self._measures.constants()
        self._moments: dict[int, object] = {s.number: Dating.of(s.name, reading).stated for s in samples}
        self._decision = LoadDecision()
        self._keyed = samples  # the files that show the key: beside deltas, only the full files

    def decide(self, change: ChangeMarker | None) -> LoadDecision:
        decision, choices = self._decision, self._choices
        self._date_by_column()
        if choices.load == "append":
            decision.reasons["load"] = "As --load says, this is an append: every row of every file is kept."
            return decision
        patterns = self._patterns()
        decision.change = None if choices.load == "snapshot" else change
        self._keyed = self._full_files(patterns) if patterns else self._samples
        self._find_key_and_regions()
        evidence = decision.evidence
        # Files that each repeat the last one's keys are snapshots, in which a deleted flag is one more column.
        may_be_data = change and change.may_be_data and not (patterns or choices.load)
        if may_be_data and (not evidence or (evidence.recurrence >= 0.9 and not self._measures.repeats(evidence.key))):
            decision.change = None
            self._find_key_and_regions()
        if not decision.evidence:
            if (change and not change.may_be_data) or patterns or choices.need_a_key:
                raise UsageError("No key is both unique and stable. Give --key, or --load append to keep every row.")
            return decision
        self._find_row_time(decision.evidence.key, is_mixed=bool(patterns))
        self._find_window(decision.evidence.key)
        decision.load, decision.reasons["load"] = self._load(decision.evidence, patterns)
        if decision.load == "delta":
            decision.window = None
        elif not (decision.regions or decision.window or choices.scope):
            self._refuse_unexplained_parts(decision.evidence.key)
        if decision.load == "snapshot":
            self._find_untracked()
        return decision

    def _find_untracked(self) -> None:
        """Choose the fields to draft with `track: false`: export stamps, which change in every row of every file.

        A number that always changes, such as a price, stays tracked.
        """
        decision = self._decision
        needed = {
            decision.valid_from,
            decision.window,
            decision.as_of,
            *(decision.regions.fields if decision.regions else ()),
        }
        changing = self._measures.always_changing(
            tuple(decision.key), decision.regions.labels if decision.regions else {}
        )
        for field in (field for field in changing if field not in needed):
            kind = self._columns[field].kind
            is_label = kind == "text" or (kind == "integer" and field in self._constants)
            if field in self._measures.times or (is_label and len(self._samples) > 2):
                decision.untracked.append(field)
        if not self._columns.keys() - {*decision.key, *decision.untracked, decision.as_of}:
            decision.untracked = []  # they are all that the table has to tell
        for field in (field for field in changing if field not in needed):
            advice = (
                "so it alone makes no version"
                if field in decision.untracked
                else "and `track: false` would ignore that"
            )
            field.remarks.append(f"changes in every row of every file, {advice}")

    def _date_by_column(self) -> None:
        """Date the files by a column that has one date in each file, if the user says so or the names have no date."""
        dates = [field for field in self._measures.times if field in self._constants]
        if stated := self._choices.as_of_column:
            if (field := self._named("--as-of-column", stated)) not in dates:
                raise UsageError(f"--as-of-column: '{stated}' does not hold one plain date in each file.")
            dates = [field]
        elif any(self._moments.values()) or self._reading.as_of.modified:
            return
        else:
            varying = [field for field in dates if len(set(self._constants[field].values())) > 1]
            dates = [field for field in varying or dates if has_word(field, DATED)] or varying
        if len({tuple(sorted(self._constants[field].items())) for field in dates}) > 1:
            raise UsageError(
                f"The names have no date, and each of {some(f.headers[0] for f in dates)} could date a file. "
                "Give --as-of-column, or go by the files' times with --as-of modified."
            )
        if dates:
            self._decision.as_of, self._moments = dates[0], self._constants[dates[0]]
            self._decision.reasons["as_of"] = f"Each file has one value of {dates[0].headers[0]}, which dates it."
            self._samples = sorted(self._samples, key=lambda sample: self._constants[dates[0]][sample.number])

    def _patterns(self) -> dict[str, str] | None:
        if self._choices.full and self._choices.changes:
            return {"snapshot": self._choices.full, "delta": self._choices.changes}
        return None if self._choices.load else load_patterns([sample.name for sample in self._samples])

    def _full_files(self, patterns: dict[str, str]) -> list[Sample]:
        spec = self._reading.model_copy(update={"load": Loads.model_validate(patterns)})
        full = []
        for sample in self._samples:
            try:
                full += [sample] if kind_of(spec, sample.name).is_snapshot else []
            except UnreadableError as error:
                raise UsageError(f"{sample.name}: {error} Give a pattern for each, as --full and --changes.") from None
        if not full:
            raise UsageError("--full matches none of the files that have rows.")
        return full

    def _series(self, regions: Regions | None) -> list[list[Sample]]:
        """Return the files of each region, in order of time."""
        series: dict[object, list[Sample]] = {}
        for sample in self._keyed:
            series.setdefault(regions.labels[sample.number] if regions else None, []).append(sample)
        return list(series.values())

    def _key(self, regions: Regions | None) -> Evidence | None:
        """Return the evidence for the key that --key gives, or else for the best one within these regions."""
        finder = KeyFinder(self._engine, self._series(regions), list(self._columns), self._decision.change)
        if self._choices.key:
            return finder.evidence(tuple(dict.fromkeys(self._named("--key", part) for part in self._choices.key)))
        best = finder.best(self._columns)
        # In a log of changes, an id is unique only together with the time of the change.
        times = self._row_times()
        rest = tuple(field for field in best.key if field not in times) if best else ()
        if (
            best
            and rest
            and rest != best.key
            and (self._choices.valid_from or any(has_word(f, IDENTIFIERS) for f in rest))
        ):
            return finder.evidence(rest)
        is_sure = (
            best and best.is_named and (len(best.key) == 1 or self._decision.change or (best.kept and best.recurs))
        )
        if not times or is_sure or (best and all(has_word(field, IDENTIFIERS | COUNTERS) for field in best.key)):
            return best
        for field in in_all(self._keyed, [f for f in self._columns if has_word(f, {"id", "key"})]):
            if self._measures.repeats((field,)) and not self._measures.repeats((field, times[0])):
                if best and field in best.key and not self._choices.valid_from:
                    raise UsageError(
                        f"The rows may be timed changes to one {field.headers[0]}, or have the key "
                        f"{' + '.join(part.headers[0] for part in best.key)}. "
                        f"Give --valid-from {times[0].headers[0]} for the first, or --key for the second."
                    )
                return finder.evidence((field,))
        return best

    def _row_times(self) -> list[Field]:
        if stated := self._choices.valid_from:
            return [] if stated == "none" else [self._time("--valid-from", stated)]
        return [field for field in self._measures.times if field.is_event_time or has_word(field, CHANGED)]

    def _time(self, option: str, text: str) -> Field:
        if (field := self._named(option, text)) not in self._measures.times:
            raise UsageError(f"{option}: not every value of '{text}' is plainly a date or a timestamp.")
        return field

    def _find_key_and_regions(self) -> None:
        """Decide whether the files cover separate parts of the table ("regions"), and find the key on that basis."""
        decision, stated = self._decision, self._stated_regions()
        doubted = None
        for regions in [stated] if stated else [] if self._choices.scope else self._possible_regions():
            if not (evidence := self._key(regions)):
                continue
            pairs = self._neighbours(regions)
            shared, equal = (
                self._measures.overlap(
                    evidence.key, pairs, tuple(self._constants.keys() & {*regions.fields, *self._measures.times})
                )
                if pairs
                else (0, 0)
            )
            verdict = bool(stated) or self._are_regions(regions, evidence, shared, equal)
            if verdict:
                decision.regions, decision.evidence, decision.key_has_region = regions, evidence, shared > 0
                # One region cannot show whether the next one will use the same ids.
                decision.key_has_region |= not pairs
                where = "their names" if regions.pattern else some(field.headers[0] for field in regions.fields)
                decision.reasons["scope"] = (
                    f"The files are told apart by {where}, and a file deletes only keys of its own part. "
                    + (f"Parts share {shared:.0%} of their ids, so the part is in the key." if shared else "")
                    + ("No id was seen in two parts at once." if pairs and not shared else "")
                )
                return
            doubted = doubted or (pairs[0] if verdict is None else None)
        if doubted and self._choices.load != "delta":
            raise UsageError(f"{doubted[0].name} and {doubted[1].name} may not cover the same rows. {ASK_FOR_SCOPE}")
        decision.regions, decision.key_has_region, decision.evidence = None, False, self._key(None)

    def _stated_regions(self) -> Regions | None:
        if self._choices.scope_from_name:
            return self._by_name(self._choices.scope_from_name)
        if self._choices.scope in ((), ("none",)):
            return None
        fields = tuple(self._named("--scope", text) for text in self._choices.scope)
        values = [self._constants.get(field, {}) for field in fields]
        return Regions({s.number: tuple(own.get(s.number) for own in values) for s in self._samples}, fields)

    def _by_name(self, pattern: str) -> Regions:
        labels: dict[int, object] = {}
        for sample in self._samples:
            if not (found := re.search(pattern, sample.name) or re.search(pattern, sample.name.rpartition("/")[2])):
                raise UsageError(f"--scope-from-name does not match {sample.name}.")
            labels[sample.number] = found[1]
        return Regions(labels, pattern=pattern)

    def _possible_regions(self) -> Iterator[Regions]:
        """Yield the ways in which the files differ: by a word in their names, by a column, or by a number."""
        names, format = [sample.name for sample in self._samples], self._reading.as_of.format
        by_column = [
            Regions(values, (field,))
            for field, values in self._constants.items()
            if self._columns[field].kind in ("text", "integer")
            and not (self._decision.change and field is self._decision.change.field)
        ]
        by_column.sort(key=lambda regions: not has_word(regions.fields[0], PLACES))
        words, numbers = (label_pattern(names, format, numbers=numbers) for numbers in (False, True))
        possible = [self._by_name(words)] if words else []
        possible += by_column
        if numbers and not words and not any(map(PART.search, names)):
            numbered = self._by_name(numbers)
            possible += [numbered] if self._coincide(numbered) and self._repeat(numbered) else []
        for regions in possible:
            labels = {regions.labels[sample.number] for sample in self._keyed}
            if len(labels) > 1:
                if regions.pattern and self._coincide(regions) and labels != set(regions.labels.values()):
                    raise UsageError("The full files and the changes name different parts. Give --scope-from-name.")
                # A column that repeats what the name says saves adding one.
                twins = (
                    r for r in by_column if has_word(r.fields[0], PLACES) and self._series(r) == self._series(regions)
                )
                yield next(twins, regions)

    def _neighbours(self, regions: Regions) -> list[tuple[Sample, Sample]]:
        """Return pairs of files from different regions: those of one moment if there are any, else successive ones."""
        pairs = [(a, b) for a, b in pairwise(self._keyed) if regions.labels[a.number] != regions.labels[b.number]]
        together = []
        for moment, group in groupby(self._keyed, lambda sample: self._moments[sample.number]):
            files = list(group)[:50] if moment else []
            together += [
                (a, b)
                for place, a in enumerate(files)
                for b in files[:place]
                if regions.labels[a.number] != regions.labels[b.number]
            ]
        return together or pairs

    def _coincide(self, regions: Regions) -> bool:
        """Whether files of different regions have the same date."""
        moments = self._moments
        return any(moments[a.number] and moments[a.number] == moments[b.number] for a, b in self._neighbours(regions))

    def _repeat(self, regions: Regions) -> bool:
        """Whether some region has more than one file."""
        return any(len(files) > 1 for files in self._series(regions))

    def _are_regions(self, regions: Regions, evidence: Evidence, shared: float, equal: float) -> bool | None:
        """Return whether the files really cover separate regions, or None if the samples cannot tell.

        `shared` is the share of keys that files of different regions have in common, and `equal` the share of those
        whose rows are equal.
        """
        series, coincide, repeat = self._series(regions), self._coincide(regions), self._repeat(regions)
        is_a_place = any(has_word(field, PLACES) for field in regions.fields)
        are_words = bool(regions.pattern) and not any(re.search(r"\d", str(x)) for x in regions.labels.values())
        if not (is_a_place or are_words or (repeat and (regions.pattern or coincide))):
            return False  # a batch's id, which differs in every file
        if not (coincide or evidence.kept or evidence.is_named):
            return False  # nothing shows that this is a key
        if not shared or is_a_place:
            return coincide or repeat or is_a_place or not any(self._moments.values())
        alternate = len(list(groupby(regions.labels[sample.number] for sample in self._keyed))) > len(series)
        sizes = [max(sample.rows for sample in files) for files in series]
        if not (coincide or alternate):
            is_one_series = equal >= 0.5 or self._decision.change or (self._decision.as_of and shared >= 0.5)
            return False if is_one_series or not regions.pattern else None
        if not self._decision.change and max(sizes) > 2 * min(sizes) and not (coincide and evidence.recurs):
            return None  # perhaps full files and changes, under names that do not say so
        return True if equal < 0.5 or (coincide and all(len(files) > 1 for files in series)) else None

    def _refuse_unexplained_parts(self, key: Key) -> None:
        """Ask for a scope if two snapshots have the same date but few keys in common."""
        each_alone = Regions({sample.number: sample.number for sample in self._samples})
        pairs = self._neighbours(each_alone)
        if self._coincide(each_alone) and self._measures.overlap(key, pairs, ())[0] < 0.5:
            raise UsageError(f"{pairs[0][1].name} and {pairs[0][0].name} share a date but few keys. {ASK_FOR_SCOPE}")

    def _find_row_time(self, key: Key, *, is_mixed: bool) -> None:
        """Choose `valid_from`, if a key changes several times within a file and a column says when."""
        decision, times = self._decision, self._row_times()
        if self._choices.valid_from:
            decision.valid_from = times[0] if times else None
            return
        if decision.change and not times:
            times = [field for field in self._measures.times if has_word(field, {"ts", "timestamp", "time", "at"})]
        times = [field for field in times if field not in key]
        repeats = self._measures.repeats(key) if times else 0
        # A few repeated keys in a snapshot are faults, and do not make it a log of changes.
        is_feed = decision.change or is_mixed or not (decision.evidence and decision.evidence.recurs)
        if not repeats or not (is_feed or repeats * 25 > sum(sample.rows for sample in self._samples)):
            return
        times = [field for field in times if self._measures.dates_changes(key, field, decision.change)]
        if len(times) > 1:
            raise UsageError(
                f"A key changes more than once in a file, and each of {some(f.headers[0] for f in times)} could say "
                "when. Give --valid-from COLUMN, or --valid-from none to keep only a key's last row in each file."
            )
        if times:
            decision.valid_from = times[0]
            decision.reasons["valid_from"] = (
                f"A key comes again within its file in {plural(repeats, 'row')}, each time with another "
                f"{times[0].headers[0]}, so every change is kept at its own time."
            )

    def _find_window(self, key: Key) -> None:
        """Choose the date column of a rolling window, if keys drop out of the files as that date's range moves on."""
        decision = self._decision
        if self._choices.window:
            decision.window = self._named("--window", self._choices.window)
        elif not (decision.change or decision.valid_from or self._choices.scope):
            for field in sorted(self._measures.times, key=lambda field: field not in key)[:MAX_WINDOWS_TRIED]:
                aged, lost = self._measures.aged_out(key, field, self._series(decision.regions))
                if aged and (field in key or aged >= max(3, lost / 2)):
                    decision.window = field
                    decision.reasons["scope"] = (
                        f"The files are a rolling window: of {plural(lost, 'key')} that the next file lacks, {aged:,} "
                        f"lie before its first {field.headers[0]}. Such keys are kept."
                    )
                    return

    def _load(self, evidence: Evidence, patterns: dict[str, str] | None) -> tuple[str | dict[str, str], str]:
        """Return the config's `load`, and the reason for it."""
        decision, choices = self._decision, self._choices
        if decision.window and decision.regions:
            decision.reasons.pop("scope")
            return "delta", "each file is a rolling window of one part, which no scope describes, so none deletes."
        if patterns:
            counts = f"{len(self._keyed):,} of the {len(self._samples):,} files"
            return patterns, f"by their names, {counts} are full files, which delete what they lack"
        if choices.load:
            return choices.load, "--load says so."
        if decision.change:
            what = "marks the deleted rows" if decision.change.delete else "says I, U or D"
            return "delta", f"{decision.change.field.headers[0]} {what}."
        if decision.valid_from and evidence.flaws:
            return "delta", "a file has several changes to a key, so each row is an upsert, and none is deleted."
        if not (
            evidence.recurs or decision.window or (decision.regions and (choices.scope or choices.scope_from_name))
        ):
            return "delta", "most keys of a file are not in the next, so each row is an upsert, and none is deleted."
        if decision.regions or decision.window:
            return "snapshot", "a key that a file lacks is deleted, if it is in the file's scope"
        return "snapshot", "each file is the whole table, so a key that it lacks is deleted"
