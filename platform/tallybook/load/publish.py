"""The last step: copies what the lake records about a source's deliveries into the ledger."""

from tallybook.adapters.ledger.base import Ledger
from tallybook.adapters.ledger.entry import Entry
from tallybook.project.delivery_log import DeliveryLog


class Publisher:
    def __init__(self, ledger: Ledger, log: DeliveryLog, entries: dict[int, Entry]) -> None:
        """`entries` are those that the ledger has now, by delivery_sqn. They are kept up to date."""
        self.ledger, self.entries, self._log = ledger, entries, log

    def publish(self) -> None:
        log = self._log
        changed = [entry for entry in map(log.entry, log.unpublished) if entry != self.entries.get(entry.delivery_sqn)]
        if changed:
            self.ledger.publish(log.source.name, changed)
        self.entries.update((entry.delivery_sqn, entry) for entry in changed)
        log.unpublished.clear()
