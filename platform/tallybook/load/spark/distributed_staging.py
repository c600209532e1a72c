"""Stages one raw file on a cluster, reading from the lake and writing to it.

Tasks type the file's slices, and the rows are shuffled by key to be deduplicated. If rows are rejected, their numbers
go back to the slices to get their lines and text. In a snapshot their keys then go to the buckets, to find the keys
that must be protected from deletion.
"""

from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tallybook.adapters.formats.base import ROWS_PER_RECORD, Table
from tallybook.adapters.formats.header import Match
from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.staged_files import Piece
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import UnreadableError
from tallybook.load.spark import slicing
from tallybook.load.spark.cluster import Cluster
from tallybook.load.spark.slicing import Slice, Slicer
from tallybook.load.spark.tasks import Share, Task, key_hash
from tallybook.model.manifest import Staged
from tallybook.staging import conventions, steps
from tallybook.staging.cells import Cells
from tallybook.staging.conventions import ConventionSurvey, Sightings
from tallybook.staging.first_pass import FirstPass
from tallybook.staging.rejects import RejectCounts, keys_to_protect, passed_over_keys, record_rejects, write_rejects

MAX_BUCKETS = 1_000


@dataclass(frozen=True)
class _Typed:
    """What typing found in one slice."""

    staged: Staged
    sightings: Sightings
    passed_over: Piece | None = None  # the keys that its title or footer lines would give


@dataclass(frozen=True)
class _Bucket:
    number: int
    rows: Piece
    kept: int
    duplicates: int
    filtered: int
    filtered_deletes: int
    refused: Piece | None
    filtered_scope: Piece | None


@dataclass(frozen=True)
class _Rejected:
    """The rejects of one slice."""

    rows: Piece
    keys: Piece | None
    counts: RejectCounts
    has_decimal_comma: bool


@dataclass(frozen=True)
class ClusterStaging:
    """Stages one file. Public methods run on the driver, and private ones in tasks."""

    source: Source
    sqn: int
    folder: str  # the delivery's, for staged files
    first_pass: FirstPass = field(default_factory=FirstPass)

    def run(self, cluster: Cluster, raw: Path, key: str) -> Staged:
        try:
            slices = Slicer(cluster, self.source, raw, key).slices()
            passes = cluster.map(self._first_pass, slices) if FirstPass.is_needed(self.source) else []
            first_pass = FirstPass.joined([found for _, found in passes]) if passes else FirstPass()
            if held := next((staged for staged, _ in passes if staged.problem), None):
                return held.model_copy(update={"as_of": first_pass.as_of})
            staging = replace(self, source=first_pass.dated(self.source), first_pass=first_pass)
        except UnreadableError as error:
            return steps.unreadable(error, None)
        count = min(max(len(slices), raw.stat().st_size // slicing.SLICE_BYTES), MAX_BUCKETS)
        return staging.stage_slices(cluster, slices, count)

    def stage_slices(self, cluster: Cluster, slices: list[Slice], count: int) -> Staged:
        """Type the slices, and keep their good rows in `count` buckets."""
        try:
            read, buckets = cluster.shuffle(self._type, slices, self._filter, count)
            if held := next((found.staged for found in read if found.staged.problem), None):
                return held
            staged = read[-1].staged  # every slice has the header, and the last has the file's end
            staged.as_of = self.first_pass.as_of
            staged.rows = sum(found.staged.rows for found in read)
            staged.kept, staged.duplicates = sum(b.kept for b in buckets), sum(b.duplicates for b in buckets)
            staged.filtered = sum(bucket.filtered for bucket in buckets)
            staged.filtered_deletes = sum(bucket.filtered_deletes for bucket in buckets)
            rejected = self.collect_rejects(cluster, slices, buckets)
            record_rejects(staged, [found.counts for found in rejected])
            parts: dict[Part, list[Piece]] = {"rejects": [found.rows for found in rejected]} if rejected else {}
            if scopes := [bucket.filtered_scope for bucket in buckets if bucket.filtered_scope]:
                parts["filtered_scope"] = scopes
            if keys := list(filter(None, [*(r.keys for r in rejected), *(found.passed_over for found in read)])):
                parts["protected_keys"], staged.protected_keys = self.protect_keys(cluster, keys, buckets, count)
            pieces = [bucket.rows for bucket in buckets]
            pieces += cluster.map(self._join, list(parts.items())) if parts else []
            sightings = [found.sightings for found in read]
            if any(found.has_decimal_comma for found in rejected):
                sightings = cluster.map(self._survey, slices)
            staged.suspicion = conventions.suspicion(conventions.merged(sightings))
            steps.require_all_counted(staged)
        except UnreadableError as error:
            return steps.unreadable(error, self.first_pass.as_of)
        staged.checksums = {p.key.removeprefix(f"{self.folder}/").removesuffix(".parquet"): p.checksum for p in pieces}
        return staged

    def collect_rejects(self, cluster: Cluster, slices: list[Slice], buckets: list[_Bucket]) -> list[_Rejected]:
        """Send the numbers of the refused rows back to their slices, and return each slice's rejects."""
        refused = [bucket.refused for bucket in buckets if bucket.refused]
        if not refused:
            return []
        rows_per_record = ROWS_PER_RECORD if self.source.unpivot or self.source.explode else 1
        to_slices = partial(self._to_slices, [piece.first_row * rows_per_record for piece in slices])
        return list(filter(None, cluster.shuffle(to_slices, refused, partial(self._reject, slices), len(slices))[1]))

    def protect_keys(
        self, cluster: Cluster, keys: list[Piece], buckets: list[_Bucket], count: int
    ) -> tuple[list[Piece], int]:
        """Return the files of those keys that no kept row has, and their number."""
        protect = partial(self._protect, {bucket.number: bucket.rows for bucket in buckets})
        _, protected_keys = cluster.shuffle(self._to_buckets, keys, protect, count)
        return [piece for piece, _ in protected_keys], sum(rows for _, rows in protected_keys)

    def _open(self, task: Task, piece: Slice) -> closing[Table]:
        return closing(steps.shaped(self.source, piece.open(task)))

    def _first_pass(self, task: Task, piece: Slice) -> tuple[Staged, FirstPass]:
        with self._open(task, piece) as table:
            staged, match = steps.match_header(self.source, table)
            return staged, FirstPass.over(task.engine, self.source, table, match)

    def _match(self, table: Table) -> tuple[Staged, Match]:
        staged, match = steps.match_header(self.source, table)
        return staged, self.first_pass.applied(match)

    def _type(self, task: Task, piece: Slice) -> tuple[_Typed, Share | None]:
        with steps.blaming_sql_rules(self.source), self._open(task, piece) as table:
            staged, match = self._match(table)
            if staged.problem:
                return _Typed(staged, {}), None
            cells, survey = Cells(self.source, table, match), ConventionSurvey(self.source, match.positions)
            batches = survey.watching_dates(table.batches(cells.wanted))
            typed = steps.type_rows(task.engine, self.source, cells, self.sqn, batches)
        staged.rows = cells.rows_read
        steps.note_ending(staged, table)
        keys = passed_over_keys(task.engine, self.source, cells, table)
        found = _Typed(staged, survey.found, task.put_temporary(f"FROM {keys}") if keys else None)
        return found, Share(sql.parquet(typed), key_hash(self.source) if self.source.key else "hash(_tb_row)")

    def _survey(self, task: Task, piece: Slice) -> Sightings:
        with self._open(task, piece) as table:
            _, match = self._match(table)
            return ConventionSurvey(self.source, match.positions).read_all(table.batches(match.wanted))

    def _filter(self, task: Task, number: int, rows: str) -> _Bucket:
        rules = Cells(self.source, Table(), Match()).rules  # for their columns, which no file changes
        found = steps.sort_rows(task.engine, self.source, rules, task.engine.write(f"FROM {rows}")[0])
        refused = task.put_temporary(f"FROM {found.refused}") if found.refused else None
        scope = task.put(task.place.work, "filtered_scope", found.filtered_scope) if found.filtered_scope else None
        counts = found.kept, found.duplicates, found.filtered, found.filtered_deletes
        return _Bucket(number, task.put(self.folder, "rows", found.file), *counts, refused, scope)

    def _to_slices(self, firsts: list[int], task: Task, refused: Piece) -> tuple[None, Share]:
        numbers = {first: number for number, first in enumerate(firsts)}  # an empty slice is replaced by the next
        slices = f"SELECT unnest([{sql.literals(numbers)}]) AS _tb_row, unnest([{sql.literals(numbers.values())}]) AS n"
        return None, Share(f"(FROM {task.scan(refused)} AS refused ASOF JOIN ({slices}) AS s USING (_tb_row))", "n")

    def _reject(self, slices: list[Slice], task: Task, number: int, rows: str) -> _Rejected | None:
        # A ragged row that may have either of two keys comes back from two buckets.
        refused = task.engine.table(f"SELECT DISTINCT _tb_row, _tb_broken FROM {rows}")
        if not task.engine.count(refused):
            return None
        with steps.blaming_sql_rules(self.source), self._open(task, slices[number]) as table:
            _, match = self._match(table)
            cells, survey = Cells(self.source, table, match), ConventionSurvey(self.source, match.positions)
            file, keys, counts = write_rejects(task.engine, self.source, table, cells, survey, refused)
        keys_file = task.put_temporary(f"FROM {keys}") if keys else None
        return _Rejected(task.put(task.place.work, "rejects", file), keys_file, counts, "comma" in survey.found)

    def _to_buckets(self, task: Task, keys: Piece) -> tuple[None, Share]:
        return None, Share(task.scan(keys), key_hash(self.source))

    def _protect(self, kept: dict[int, Piece], task: Task, number: int, keys: str) -> tuple[Piece, int]:
        found = task.engine.table(f"FROM {keys}")
        rows = task.scan(kept[number]) if number in kept else f"(FROM {found} WHERE FALSE)"
        file, count = task.engine.write(keys_to_protect(self.source, found, rows))
        return task.put(task.place.work, "protected_keys", file), count

    def _join(self, task: Task, part: tuple[Part, list[Piece]]) -> Piece:
        name, pieces = part
        return task.put(self.folder, name, task.engine.write(f"FROM {task.scan(*pieces)}")[0])
