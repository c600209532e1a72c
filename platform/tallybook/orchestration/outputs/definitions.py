"""A project's outputs as Dagster definitions. Making them imports no library that writes tables."""

from collections.abc import Iterable, Mapping

import dagster as dg

from tallybook.config.outputs import read_outputs, table_name
from tallybook.config.source import Source
from tallybook.orchestration.outputs.assets import output_assets
from tallybook.orchestration.outputs.sensor import outputs_sensor
from tallybook.orchestration.outputs.specs import mistake_spec, table_spec, upstream_key
from tallybook.project import Project


def output_definitions(
    project: Project, upstream: Iterable[dg.AssetSpec], sources: Mapping[str, Source]
) -> dg.Definitions:
    """`upstream` has the specs of the histories and the marts, and `sources` the configs that have no mistake."""
    outputs, broken = read_outputs(project)
    by_key = {spec.key: spec for spec in upstream}
    tables = {
        config.name: {
            subject: table_spec(config, subject, by_key[upstream_key(subject)], sources.get(subject))
            for subject in config.subjects
            if table_name(subject).isascii() and table_name(subject).isidentifier()  # any other name is a mistake
        }
        for config in outputs
    }
    mistakes = {name: [error] for name, error in broken.items()} | {c.name: c.mistakes for c in outputs if c.mistakes}
    shown = {spec.key: spec for spec in map(mistake_spec, mistakes, mistakes.values())}
    return dg.Definitions(
        assets=[
            *(output_assets(project.root, name, specs) for name, specs in tables.items() if specs),
            *shown.values(),
        ],
        sensors=[outputs_sensor(project.root, {name: list(specs) for name, specs in tables.items()})],
    )
