"""A marker in the lake that changes whenever a mart's days do, so that sensors need not open the warehouse."""

from uuid import uuid4

from tallybook.adapters.lake.store import Store
from tallybook.marts.catalog import BuildPlan
from tallybook.project import Project
from tallybook.project.ownership import only_reads

FOLDER = "tallybook-marts"  # in the lake; no source can have this name


def write(project: Project, plan: BuildPlan) -> None:
    """Give the mart's marker a new value, unless the lake is another project's. The caller holds the mart's lock."""
    if plan.source_names and all(only_reads(project, name) for name in plan.source_names):
        return
    with (store := project.store()).scratch(f"{FOLDER}/{plan.name}"):
        store.write({f"{FOLDER}/{plan.name}/changed": uuid4().hex.encode()})


def read(store: Store, mart: str) -> bytes | None:
    return store.read(f"{FOLDER}/{mart}/changed")
