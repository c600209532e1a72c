"""The code location that `workspace.yaml`, `tallybook dev` and `tallybook serve` load."""

import os

import dagster as dg

from tallybook.orchestration.serving.stops import definitions_with_stops

# A run is one step for each source, so a process for each step would only add seconds.
defs = dg.Definitions.merge(
    definitions_with_stops(os.environ.get("TALLYBOOK_PROJECT", ".")), dg.Definitions(executor=dg.in_process_executor)
)
