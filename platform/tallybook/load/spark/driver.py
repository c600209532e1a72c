"""Hands the staging and comparing of one source to Spark. Only file keys and counts pass through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.raw_files import link_or_copy
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.lake.staged_files import Piece
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import StagedLostError
from tallybook.history.comparison import StagedTables
from tallybook.load.spark.cluster import Cluster
from tallybook.load.spark.distributed_compare import Comparing, Input, Side
from tallybook.load.spark.distributed_staging import ClusterStaging
from tallybook.load.spark.tasks import LakeAddress
from tallybook.model.manifest import Staged
from tallybook.model.timeline import Delivery, for_delivery
from tallybook.project import Project


def cluster_of(project: Project, source: str) -> Cluster:
    settings = project.settings
    return Cluster(settings.location("spark"), LakeAddress(settings.location("lake"), project.root, source))


class Driver:
    def __init__(
        self, project: Project, lake: SourceLake, engine: Engine, source: Source, tables: StagedTables
    ) -> None:
        self._lake, self._engine, self._tables = lake, engine, tables
        self._source = Source.of(source.name, source)  # the executors have no use for its origin or its logins
        self._fingerprint, self._cluster = source.fingerprint, cluster_of(project, source.name)

    def stage(self, delivery: Delivery, raw: Path) -> Staged:
        folder = self._lake.staged.folder(self._fingerprint, delivery.sqn)
        staging = ClusterStaging(for_delivery(self._source, delivery), delivery.sqn, folder)
        key, store = self._lake.raw.key(delivery.manifest), self._lake.store
        with self._working() as work:
            if self._lake.raw.stored_key(delivery.manifest) != key:  # tasks read byte ranges of the original
                key = f"{work}/raw/{raw.name}"
                store.put({key: link_or_copy(raw, self._engine.file(".raw"))})
            return staging.run(self._cluster, raw, key)

    def changes(self, delivery: Delivery, last: Delivery | None, live: str | None) -> tuple[str, int]:
        try:
            return self._changes(delivery, last, live)
        except StagedLostError:  # scanning a table on the driver restages its lost files
            for compared in filter(None, (delivery, last)):
                self._tables.scan(compared)
            if self._tables.summary(delivery).protected_keys:
                self._tables.scan(delivery, "protected_keys")
            return self._changes(delivery, last, live)

    def _changes(self, delivery: Delivery, last: Delivery | None, live: str | None) -> tuple[str, int]:
        engine, summary = self._engine, self._tables.summary
        protected_keys = self._pieces(delivery, "protected_keys") if summary(delivery).protected_keys else []
        inputs = [Input("protected_keys", piece) for piece in protected_keys]
        rows = max(summary(delivery).kept, summary(last).kept if last else 0)
        with self._working() as folder:
            inputs += self._inputs("new", delivery, folder) + (self._inputs("live", last, folder) if last else [])
            inputs += [self._handed_over("live", live, folder)] if live else []
            pieces, seen = Comparing(self._source).run(self._cluster, inputs, rows)
            files = [self._lake.staged.checked(piece).replace(engine.file(".parquet")) for piece in pieces]
        return f"FROM {sql.parquet(*files)}", seen

    def _inputs(self, side: Side, delivery: Delivery, folder: str) -> list[Input]:
        if not self._tables.table(delivery).is_whole:
            return [self._handed_over(side, self._tables.scan(delivery), folder)]
        return [Input(side, piece) for piece in self._pieces(delivery, "rows")]

    def _handed_over(self, side: Side, rows: str, folder: str) -> Input:
        """Write rows that only the driver can read to a file for the tasks."""
        file, _ = self._engine.write(f"FROM {rows}")
        return Input(side, self._lake.staged.put_piece(f"{folder}/{file.name}", file))

    def _pieces(self, delivery: Delivery, part: Part) -> list[Piece]:
        return self._lake.staged.pieces(self._fingerprint, delivery.manifest, part)

    @contextmanager
    def _working(self) -> Iterator[str]:
        """Yield the work folder and delete it afterwards, along with anything that a killed run left there."""
        try:
            yield self._cluster.place.work
        finally:
            self._lake.store.delete(self._cluster.place.work)
