from support.dagster import failed_checks
from support.quality import other_source
from support.site import ids


def test_each_rule_is_a_check_with_a_result_for_each_partition(embedded, dagster):
    columns = {"id": "integer", "v €": {"type": "text", "from": "v", "required": True}}
    embedded.config(columns=columns, rules={"low": {"sql": "id < 3", "warn": True}, "size": {"max_rows": 3}})
    embedded.day(1, ids(1, 2) + "3,\n")
    embedded.day(2, ids(1, 4))
    dagster.reload()
    [result] = dagster.settle()
    failed = {(key[:10], name[:9]): check.severity.value for (key, name), check in failed_checks(result).items()}
    assert failed == {
        ("2024-01-02", "rule_low"): "WARN",
        ("2024-01-02", "rule_size"): "ERROR",
        ("2024-01-02", "not_held"): "ERROR",
    }
    embedded.config(rules={"size": {"max_rows": 4}, "new": {"min_rows": 1}})  # with no reload
    [result] = dagster.settle()
    assert result.success
    assert len(embedded.show()) == 4
    assert dagster.last_tick.skip_message == "Nothing to launch."


def test_the_sensor_comes_back_when_the_referenced_source_has_caught_up(embedded, dagster):
    embedded.config(rules={"known": {"column": "id", "references": "z"}})
    other_source(embedded, "z")
    name = embedded.day(2, ids(1, 2))
    dagster.reload()
    dagster.settle()
    assert embedded.status(name) == "held"
    other_source(embedded, "z", {1: [1, 2]})
    dagster.settle()
    assert embedded.status(name) == "loaded"
