"""Lets a watcher learn that a mart's days have changed without opening the warehouse, which a reader would lock."""

from uuid import uuid4

from tallybook.adapters.lake.store import Store
from tallybook.marts.catalog import Plan
from tallybook.project import Project
from tallybook.project.ownership import only_reads

FOLDER = "tallybook-marts"  # in the lake; no source can have this name


def write(project: Project, plan: Plan) -> None:
    """Give the mart's marker a new value, unless the lake is another project's. The caller holds the mart's lock."""
    if plan.source_names and all(only_reads(project, name) for name in plan.source_names):
        return
    with (store := project.store()).scratch(f"{FOLDER}/{plan.name}"):
        store.write({f"{FOLDER}/{plan.name}/changed": uuid4().hex.encode()})


def read(store: Store, mart: str) -> bytes | None:
    return store.read(f"{FOLDER}/{mart}/changed")
