"""Hands out a delivery's raw file, as it arrived."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from tallybook.adapters.formats.multipart import is_in_parts
from tallybook.adapters.lake import moves
from tallybook.errors import TallybookError, UsageError, plain_system_errors, plural
from tallybook.model.manifest import Manifest
from tallybook.project import Project
from tallybook.project.delivery_log import DeliveryLog
from tallybook.service.source_actions import find_delivery


@dataclass(frozen=True)
class Original:
    content: BinaryIO  # its bytes have been checked against their checksum
    is_in_parts: bool  # if so, it is a zip of the parts
    notes: list[str]  # what an erasure has done to it


@contextmanager
def original(project: Project, source_name: str, file: str, sqn: int | None = None) -> Iterator[Original]:
    """Provide a file's newest version, or that with `sqn`. It takes no lock, and does not open the warehouse.

    The scratch copy is deleted before it is handed out, so a process that is killed while its output waits in a pipe
    leaves no rows where an erasure cannot find them.
    """
    found = _open(project, source_name, file, sqn)
    with plain_system_errors(), found.content:
        yield found


def _open(project: Project, source_name: str, file: str, sqn: int | None) -> Original:
    source = project.source(source_name)
    with plain_system_errors(), (store := project.store()).scratch(None):
        moves.refuse_half_moved(store, source.name)
        with project.ledger() as ledger:
            log = DeliveryLog(store, source, {entry.delivery_sqn: entry for entry in ledger.entries(source.name)})
        delivery = find_delivery(log.timeline, file, sqn)
        if delivery.manifest.is_purged:
            raise UsageError(f"{delivery.label} was purged, so its bytes are gone.")
        if any(erasure.state == "unfinished" for erasure in log.erasures.records):
            raise TallybookError(
                f"An erasure has not finished, so the file may still hold its rows. `tallybook run {source.name}` "
                "finishes it."
            )
        path = log.raw_file(delivery)
        return Original(path.open("rb"), is_in_parts(path), list(_notes(delivery.manifest)))


def _notes(manifest: Manifest) -> Iterator[str]:
    if manifest.redaction and (rows := sum(manifest.redaction.rows.values())):
        yield f"This is not {manifest.name} as it arrived: it was written again without {plural(rows, 'erased row')}."
    if manifest.unsearchable:
        yield f"{manifest.name} may hold erased rows, since it could not be stored without them."
