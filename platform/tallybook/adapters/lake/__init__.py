"""The lake: raw files, staged tables and a manifest per delivery. All else can be made again from it."""

from pathlib import Path

from tallybook.adapters.lake.layout import check_format
from tallybook.adapters.lake.store import Store
from tallybook.core.plugins import LOCAL, adapter_for

STORES = {LOCAL: "tallybook.adapters.lake.folder:FolderStore", "s3": "tallybook.adapters.lake.s3:S3Store"}


def open_store(location: str, root: Path) -> Store:
    store: Store = adapter_for(location, STORES, "The lake")(location, root)
    check_format(store)
    return store
