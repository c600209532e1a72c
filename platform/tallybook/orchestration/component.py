"""A project as a Dagster component, which `dg` scaffolds and checks."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import dagster as dg

# These two have no public name. Dagster's components for dlt, Sling and dbt use them too.
from dagster.components.utils.translation import TranslationFn, TranslationFnResolver
from pydantic import BaseModel, Field

from tallybook.orchestration.definitions import definitions_of
from tallybook.orchestration.naming import Naming, TallybookAsset
from tallybook.project import Project

PROJECT = "The Tallybook project's folder, relative to defs.yaml."
PREFIX = "A word that begins the project's names and asset keys, so that it can share Dagster with another project."


class ScaffoldOptions(BaseModel):
    project: str = Field(".", description="The Tallybook project's folder. By default the current one.")
    prefix: str | None = Field(None, description=PREFIX)


class TallybookScaffolder(dg.Scaffolder[ScaffoldOptions]):
    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldOptions]:
        return ScaffoldOptions

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldOptions]) -> None:
        root, naming = Project(request.params.project).root, Naming(request.params.prefix or "")
        attributes = {"project": Path(os.path.relpath(root, request.target_path)).as_posix()}
        dg.scaffold_component(request, attributes | ({"prefix": naming.prefix} if naming.prefix else {}))


@dg.scaffold_with(TallybookScaffolder)
@dataclass
class TallybookComponent(dg.Component, dg.Resolvable):
    """Loads a Tallybook project's files into SCD2 history, builds its marts, and keeps its outputs up to date.

    Each source has a raw, a staged and a history asset, with a partition for each delivery. The templates in
    `translation` can use `spec`, `layer` (raw, staged, history, marts or outputs_NAME) and `name` (that of the source,
    the mart or the output's table).
    """

    project: Annotated[str, dg.Resolver.default(description=PROJECT)]
    prefix: Annotated[str | None, dg.Resolver.default(description=PREFIX)] = None
    translation: (
        Annotated[TranslationFn[TallybookAsset], TranslationFnResolver[TallybookAsset](TallybookAsset._asdict)] | None
    ) = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions_of(Project(context.path / self.project), self.prefix or "", self.translation)
