"""The cluster itself: who does the work, and what its faults leave behind."""

import os
import sys

import pytest

from support.site import ids
from tallybook.errors import UnavailableError
from tallybook.load.spark import cluster as clusters
from tallybook.load.spark.driver import cluster_of
from tallybook.project import Project
from tallybook.staging import steps


@pytest.fixture
def two_executors(twins):
    twins.spark.run()
    return cluster_of(Project(twins.spark.root), "t")


def test_both_executors_work_on_a_load(twins, cluster):
    def tasks_done():
        executors = cluster.sparkContext._jsc.sc().statusStore().executorList(True)
        return {(e := executors.apply(n)).id(): e.completedTasks() for n in range(executors.size())}

    before = tasks_done()
    twins.load({"t_2024-01-01.csv": ids(1, 400)})
    assert {name for name, done in tasks_done().items() if done > before.get(name, 0)} == {"0", "1"}


def test_spark_connect(twins, connect_port):
    files = {"t_2024-01-01.csv": ids(1, 5), "t_2024-01-02.csv": ids(2, 6) + "x,bad\n3,other\n"}
    twins.config(columns={"id": "text", "v": {"type": "text", "pattern": "v.*"}})
    for name, content in files.items():
        twins.spark.put(name, content)
    process = twins.spark.spawn("run", env=os.environ | {"TALLYBOOK_SPARK": f"sc://127.0.0.1:{connect_port}"})
    output, _ = process.communicate()
    assert process.returncode == 0, output
    twins.load(files)


def test_a_bad_url_is_not_shown(embedded):
    embedded.config(engine="spark")
    embedded.day(1, ids(1, 5))
    process = embedded.spawn("run", env=os.environ | {"TALLYBOOK_SPARK": "sc://127.0.0.1:9/;made-up-token"})
    output, _ = process.communicate()
    assert "Check TALLYBOOK_SPARK" in output
    assert "made-up-token" not in output


def test_an_error_in_a_task_shows_no_value(two_executors):
    with pytest.raises(UnavailableError, match=r"^A Spark task failed\. Unexpected TypeError\.$"):
        two_executors.map(int, ["a cell's value"])


def test_an_executor_with_another_version_is_named(two_executors, monkeypatch):
    monkeypatch.setattr(clusters, "version", lambda name: "0.0.0")
    with pytest.raises(UnavailableError, match=r"has tallybook \S+ Install tallybook 0\.0\.0 on each"):
        two_executors.map(isinstance, [int])


def test_a_task_that_dies_after_writing_doubles_nothing(twins, monkeypatch, tmp_path):
    portable, died = clusters._portable, tmp_path / "died"

    def dying_once(step):
        run, is_last = portable(step), step.func.__name__ == "gathering"

        def dying(batches):
            yield from run(batches)
            if is_last and not died.exists():
                died.touch()
                raise RuntimeError("made-up fault")

        return dying

    monkeypatch.setattr(clusters, "_portable", dying_once)
    twins.load({"t_2024-01-01.csv": ids(1, 250)})
    assert died.exists()


def test_the_next_run_clears_up_after_a_crash(twins, monkeypatch):
    def crash(staged):
        raise UnavailableError("made-up crash", permanent=True)

    twins.spark.day(1, ids(1, 250))
    with monkeypatch.context() as patch:
        patch.setattr(steps, "require_all_counted", crash)
        twins.spark.run(code=1)
    assert (left := twins.pieces(1))
    twins.load({"t_2024-01-01.csv": ids(1, 250)})
    assert set(left).isdisjoint(twins.pieces(1))


@pytest.mark.parametrize("engine", ["spark", "duckdb"])
def test_a_damaged_piece_is_made_again(twins, engine):
    twins.load({"t_2024-01-01.csv": ids(1, 250)})
    twins.spark.stores.write_lake(twins.pieces(1)[0], b"damaged")
    twins.spark.config(engine=engine)
    twins.load({"t_2024-01-02.csv": ids(2, 251)})


def test_a_compressed_raw_file_is_staged_in_slices(twins):
    twins.load({"t_2024-01-01.csv": ids(1, 600), "t_2024-01-02.csv": ids(2, 601)})
    assert "Compressed 1 " in twins.spark.cli("compact").stdout
    twins.spark.cli("rebuild", "t")
    assert len(twins.pieces(1)) > 1
    twins.load({})


def test_a_preview_writes_nothing_to_the_lake(twins):
    twins.load({"t_2024-01-01.csv": ids(1, 5)})
    keys = twins.spark.stores.lake_keys()
    twins.spark.cli("preview", "t", twins.spark.day(2, ids(1, 6)))
    assert twins.spark.stores.lake_keys() == keys


def test_a_missing_extra_is_named(embedded, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    embedded.config(engine="spark")
    embedded.day(1, ids(1, 5))
    assert "pip install 'tallybook[spark]'" in embedded.run(code=2)
