"""Files in, SCD2 history out.

Importing this package imports nothing else, so that each command pays only for what it uses.
"""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagster import Definitions

    from tallybook.api import Tallybook
    from tallybook.orchestration.translation import Translation
    from tallybook.project import Project

__all__ = ["REJECT", "build_definitions", "open"]

REJECT = "_reject"  # the column of a wrangled frame that holds the reason to reject a row


def open(project: str | PathLike[str] = ".", env: str | None = None) -> "Tallybook":
    """Open the project in a folder, to load it and to read it as pandas frames. `env` picks an environment."""
    from tallybook.api import Tallybook
    from tallybook.project import Project

    return Tallybook(Project(project, env))


def build_definitions(
    project: "str | PathLike[str] | Project" = ".", *, prefix: str = "", translation: "Translation | None" = None
) -> "Definitions":
    """Return a project's assets, checks and sensors, to merge into a Dagster code location.

    `prefix` begins the project's names and asset keys, so that it can share Dagster with another project.
    `translation` takes an asset's spec and its `layer` and `name`, and returns the spec to use.
    """
    from tallybook.orchestration.definitions import definitions_of
    from tallybook.project import Project

    return definitions_of(project if isinstance(project, Project) else Project(project), prefix, translation)
