"""Lets an orchestrator notice the sources that have old raw files to compress."""

import hashlib
import time
from collections.abc import Iterable

from tallybook.errors import TallybookError, UnavailableError, plain_system_errors
from tallybook.project import Project
from tallybook.service.upkeep.compacting import due
from tallybook.service.upkeep.old_files import old_entries


def find_due(
    project: Project, names: Iterable[str], compacted: dict[str, str], seconds: float
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the keys of the files that wait in each enabled source, and the errors. Stop after so many seconds.

    For each source with none waiting, `compacted` gets a digest of its old deliveries. Its lake is not listed again
    while that digest stays the same.
    """
    found, problems, deadline = {}, [], time.monotonic() + seconds
    with project.ledger() as ledger:
        for name in names:
            if time.monotonic() > deadline:
                break
            try:
                with plain_system_errors():
                    old = old_entries(entries := ledger.entries(name))
                    state = hashlib.sha256(repr([entry.manifest_version for entry in old]).encode()).hexdigest()[:10]
                    if not old or compacted.get(name) == state or not (source := project.source(name)).enabled:
                        continue
                    if files := due(project, source, entries):
                        found[name] = [file.key for file in files]
                    else:
                        compacted[name] = state
            except TallybookError as error:
                problems.append(f"{name}: {error}")
                if isinstance(error, UnavailableError):  # the store is down for the other sources too
                    break
    return found, problems
