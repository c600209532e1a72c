"""Gives whatever has stopped a red row in Dagster's catalog.

The catalog's list shows an asset with partitions by its counts alone, and any other as red only for a failed check.
So a stopped source gets the asset `stopped/NAME`, and that and each asset with a broken config get a check.
"""

import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from tallybook.config.settings import Settings
from tallybook.errors import ConfigError
from tallybook.orchestration.definitions import definitions_of
from tallybook.orchestration.naming import TallybookAsset, named
from tallybook.orchestration.partitions import digest
from tallybook.orchestration.specs import BROKEN_GROUP, broken_spec, specs_in
from tallybook.project import Project

STOPS = "TALLYBOOK_STOPS"  # names the file that says why each stopped source has stopped
STOPPED, CHECK = "stopped", "not_stopped"
GROUPS = BROKEN_GROUP, STOPPED
QUERY = "{ assetNodes { assetKey { path } groupName description } }"


def definitions_with_stops(root: str) -> dg.Definitions:
    """Return a project's definitions, even if its settings have a mistake: the sensors have to see it mended."""
    stops = json.loads(Path(os.environ[STOPS]).read_bytes()) if STOPS in os.environ else {}
    extra = [dg.AssetSpec([STOPPED, name], description=why, group_name=STOPPED) for name, why in stops.items()]
    try:
        project = Project(root)
    except ConfigError as error:
        project = Project(root, settings=Settings())  # only to define the assets: each run reads the real ones
        extra.append(broken_spec(dg.AssetKey(named("yaml")), error))
    own = definitions_of(project, translation=partial(_marked, stops) if stops else None)
    definitions = dg.Definitions.merge(own, dg.Definitions(assets=extra))
    stopped = (spec for spec in specs_in(definitions) if spec.group_name in GROUPS)
    checks = [_check(spec) for spec in stopped if all(part.isascii() and part.isidentifier() for part in spec.key.path)]
    return dg.Definitions.merge(definitions, dg.Definitions(asset_checks=checks))


def _marked(stops: Mapping[str, str], spec: dg.AssetSpec, asset: TallybookAsset) -> dg.AssetSpec:
    """Begin the description of a stopped source's asset with that fact, which the list shows beside its counts."""
    if asset.subject not in stops or spec.group_name in GROUPS:
        return spec
    return spec.replace_attributes(description=f"STOPPED: see {STOPPED}/{asset.name}. {spec.description}")


def _check(spec: dg.AssetSpec) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(name=named(f"stop_{digest(spec.key.path)}"), specs=[dg.AssetCheckSpec(CHECK, asset=spec.key)])
    def check():  # type: ignore[no-untyped-def]
        yield dg.AssetCheckResult(passed=False, description=spec.description)

    return check


def fail_checks(instance: dg.DagsterInstance, answer: Mapping[str, Any]) -> None:
    """Report the check of each stopped asset in the webserver's answer to QUERY."""
    for node in (node for node in answer["assetNodes"] if node["groupName"] in GROUPS):
        key = dg.AssetKey(node["assetKey"]["path"])
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(key, CHECK, False, description=node["description"]))
