"""Gives a project's assets the keys, groups, owners and tags that a user's function asks for."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import dagster as dg

from tallybook.errors import UsageError
from tallybook.orchestration.naming import Naming, TallybookAsset, asset_of
from tallybook.orchestration.specs import specs_in

Translation: TypeAlias = Callable[[dg.AssetSpec, TallybookAsset], dg.AssetSpec]
LINEAGE = "dagster/column_lineage"


def translated(build: Callable[[Naming], dg.Definitions], prefix: str, translation: Translation) -> dg.Definitions:
    """Build the definitions twice: to get the specs to translate, and then with steps and checks on the new keys."""
    wanted: dict[dg.AssetKey, dg.AssetSpec] = {}
    assets: dict[dg.AssetKey, TallybookAsset] = {}
    moved: dict[dg.AssetKey, dg.AssetKey] = {}
    for spec in specs_in(build(plain := Naming(prefix))):
        with plain.in_force():
            asset = asset_of(spec.key)
        assert asset
        new = translation(spec, asset)
        if other := assets.get(new.key):
            raise UsageError(
                f"translation: {'/'.join(other)} and {'/'.join(asset)} both get the key {new.key.to_user_string()}. "
                "Make the key from both the layer and the name."
            )
        if new.partitions_def != spec.partitions_def:
            raise UsageError(f"translation: The partitions of {'/'.join(asset)} cannot be changed.")
        wanted[new.key], assets[new.key], moved[spec.key] = new, asset, new.key

    def with_attributes(spec: dg.AssetSpec) -> dg.AssetSpec:
        new = wanted[spec.key]
        added = [dep for dep in new.deps if dep.asset_key not in moved and dep not in spec.deps]
        lineage = {name: value for name, value in spec.metadata.items() if name == LINEAGE}
        return new.replace_attributes(deps=[*spec.deps, *added], metadata={**new.metadata, **lineage})

    definitions = build(Naming(prefix, {asset: key for key, asset in assets.items()}))
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):  # Dagster's version is pinned
        return definitions.map_asset_specs(func=with_attributes)
