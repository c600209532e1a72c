"""Lets an orchestrator notice what is new in an environment's base."""

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.config.source import Source
from tallybook.load.following import unfollowed
from tallybook.load.run import open_source
from tallybook.project import Project


def list_base_changes(project: Project, source: Source) -> None:
    """Put the base's new deliveries and decisions into the environment's ledger, where they call for a run."""
    if project.settings.base and unfollowed(
        SourceLake(project.store(), source.name), project.base_store(), source.name
    ):
        with open_source(project, source) as run:
            run.publish()
