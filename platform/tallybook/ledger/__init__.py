"""The ledger: sources, deliveries and statuses as tables. It is a projection of the lake."""

from pathlib import Path

from tallybook.core.plugins import LOCAL, adapter_for
from tallybook.ledger.base import Ledger

LEDGERS = {
    LOCAL: "tallybook.ledger.sqlite:SQLiteLedger",
    **dict.fromkeys(("postgresql", "postgres"), "tallybook.ledger.postgres:PostgresLedger"),
}


def open_ledger(location: str, root: Path, wait: float) -> Ledger:
    ledger: Ledger = adapter_for(location, LEDGERS, "The ledger")(location, root, wait)
    return ledger
