"""Prefixes and translations, through `build_definitions` and the component."""

import dagster as dg
import pytest

import tallybook
from support.dagster import Orchestrator
from support.marts import DAILY, EVENTS, events, mart
from support.site import Site, ids
from tallybook.errors import UsageError
from tallybook.orchestration.component import TallybookComponent

YAML = """
project: {root}
prefix: sales
translation:
  key: "shop/{{{{ name }}}}_{{{{ layer }}}}"
  group_name: "shop_{{{{ layer }}}}"
  owners: [team:data]
  tags: {{tier: gold}}
"""


class Prefixed(Orchestrator):
    def __init__(self, site, instance, defs, prefix):
        self.site, self.instance, self.cursor = site, instance, None
        self.defs = dg.Definitions.merge(defs, dg.Definitions(executor=dg.in_process_executor))
        self.sensor = f"{prefix}_tallybook_deliveries" if prefix else self.sensor


@pytest.mark.slow
def test_two_projects_with_a_source_of_one_name_share_a_location(embedded, dagster, tmp_path_factory):
    other = Site(tmp_path_factory.mktemp("other"), embedded.stores)
    (other.root / "tallybook.yaml").unlink()
    embedded.day(1, ids(1, 2))
    other.day(2, ids(5, 5))
    both = tallybook.build_definitions(embedded.root), tallybook.build_definitions(other.root, prefix="sales")
    defs, instance = dg.Definitions.merge(*both), dagster.instance
    dg.Definitions.validate_loadable(defs)
    first, second = Prefixed(embedded, instance, defs, ""), Prefixed(other, instance, defs, "sales")
    assert [result.success for result in (*first.settle(), *second.settle(), *first.settle())] == [True, True]
    assert (embedded.show(), other.show()) == ([(1, "v1"), (2, "v2")], [(5, "v5")])
    assert instance.get_dynamic_partitions("tallybook_t") == ["2024-01-01 t_2024-01-01.csv"]
    assert instance.get_dynamic_partitions("sales_tallybook_t") == ["2024-01-02 t_2024-01-02.csv"]
    assert defs.resolve_assets_def(["sales", "history", "t"]).op.pool == "sales_tallybook_t"
    other.day(3, ids(5, 6))
    assert second.job("sales_tallybook_run", source="t").success
    assert len(instance.get_materialized_partitions(dg.AssetKey(["sales", "history", "t"]))) == 2
    assert len(instance.get_materialized_partitions(dg.AssetKey(["history", "t"]))) == 1


def test_a_translation_reaches_runs_checks_marts_and_outputs(embedded, dagster):
    embedded.config(**EVENTS)
    embedded.day(1, events(1))
    mart(embedded, "daily", sql=DAILY, end="2024-01-01")
    embedded.settings(outputs={"lake": {"delta": "tables", "only": "t"}})
    component = TallybookComponent.resolve_from_yaml(YAML.format(root=embedded.root))
    defs = component.build_defs(dg.ComponentTree.for_test().load_context)
    history, daily = dg.AssetKey(["shop", "t_history"]), dg.AssetKey(["shop", "daily_marts"])
    table = dg.AssetKey(["shop", "t_versions_outputs_lake"])
    specs = {spec.key: spec for spec in defs.resolve_all_asset_specs()}
    assert {key.path[1] for key in specs} == {"t_raw", "t_staged", "t_history", "daily_marts", table.path[1]}
    spec = specs[history]
    assert (spec.group_name, list(spec.owners), spec.tags["tier"]) == ("shop_history", ["team:data"], "gold")
    assert spec.metadata["dagster/table_name"] == "history.t"
    assert [dep.asset_key for dep in (*specs[daily].deps, *specs[table].deps)] == [history, history]

    shop = Prefixed(embedded, dagster.instance, defs, "sales")
    [result] = shop.settle()
    assert result.success and history in {check.asset_key for check in result.get_asset_check_evaluations()}
    assert shop.launch(dg.RunRequest(asset_selection=[daily], partition_key="2024-01-01")).success
    assert [len(dagster.instance.get_materialized_partitions(key)) for key in (history, daily)] == [1, 1]
    shop.sensor, shop.cursor = "sales_tallybook_outputs", None
    [result] = shop.settle()
    assert [event.asset_key for event in result.get_asset_materialization_events()] == [table]


def test_names_that_cannot_work_are_refused(embedded):
    with pytest.raises(UsageError, match="prefix: 'my-shop'"):
        tallybook.build_definitions(embedded.root, prefix="my-shop")
    with pytest.raises(UsageError, match="both get the key t"):
        tallybook.build_definitions(embedded.root, translation=lambda spec, a: spec.replace_attributes(key=a.name))
