"""Sources with scopes, both kinds, row times and dates from a column."""

from support.dagster import failed_checks


def failures(dagster):
    return {check for result in dagster.settle() for check in failed_checks(result)}


def test_a_date_from_a_column_leaves_one_partition_for_each_file(embedded, dagster):
    embedded.config(as_of={"column": "day"})
    dagster.reload()
    embedded.put("a.csv", "id,v,day\n1,b,2024-01-02\n")
    embedded.put("b.csv", "id,v,day\n1,a,2024-01-01\n")
    assert all(result.success for result in dagster.settle())
    assert sorted(dagster.partitions()) == ["a.csv", "b.csv"]
    assert dagster.shown("updated") == {"a.csv": (1,), "b.csv": (0,)}


def test_a_timed_delta_may_repeat_a_key_and_a_gap_warns_until_it_is_filled(embedded, dagster):
    embedded.config(
        load={"snapshot": "full_*", "delta": "t_*"},
        valid_from="at",
        columns={"id": "integer", "v": "text", "at": "date"},
    )
    dagster.reload()
    for day in 1, 2, 3, 5:
        embedded.day(day, f"id,v,at\n{day},a,2023-01-01\n{day},b,2023-01-02\n")
    assert failures(dagster) == {(last := "2024-01-05 t_2024-01-05.csv", "no_gap")}
    embedded.day(4, "id,v,at\n")
    checks = [check for result in dagster.settle() for check in result.get_asset_check_evaluations()]
    assert [check.passed for check in checks if (check.partition, check.check_name) == (last, "no_gap")] == [True]


def test_deletes_count_within_the_scope(embedded, dagster):
    def rows(region, keys):
        return "id,v\n" + "".join(f"{key},{region}\n" for key in keys)

    embedded.config(scope=["v"], limits={"deletes": 100})
    for day, content in enumerate(
        [rows("north", range(100, 400)), rows("south", range(20)), rows("south", range(5))], 1
    ):
        embedded.day(day, content)
    embedded.run()
    embedded.config(limits={"deletes": 20})
    dagster.reload()
    assert failures(dagster) == {("2024-01-03 t_2024-01-03.csv", "deletes_within_limit")}
