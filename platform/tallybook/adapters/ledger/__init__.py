"""The ledger: sources, deliveries and statuses as tables. It is a projection of the lake."""

from pathlib import Path

from tallybook.adapters.ledger.base import Ledger
from tallybook.core.plugins import LOCAL, adapter_for

LEDGERS = {
    LOCAL: "tallybook.adapters.ledger.sqlite:SQLiteLedger",
    **dict.fromkeys(("postgresql", "postgres"), "tallybook.adapters.ledger.postgres:PostgresLedger"),
}


def open_ledger(location: str, root: Path, wait: float) -> Ledger:
    ledger: Ledger = adapter_for(location, LEDGERS, "The ledger")(location, root, wait)
    return ledger
