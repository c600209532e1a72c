"""Runs that are killed while they write to an output, or that write to it at the same time."""

import os
import random
import shutil
import signal
import time

import duckdb
import pytest

from support.crash_states import Files, crash_states
from support.erasing import ERASE, MARKER, holders
from support.output_folders import KINDS
from support.site import Site
from support.stores import Embedded

pytestmark = pytest.mark.slow

POINTS = int(os.environ.get("CRASH_POINTS", 3))  # for each scenario in CI; the extended tests try them all
TABLE = "t_versions"
MERGING_LIMITS = {"delta.output.MAX_SMALL_FILES": 1, "iceberg.upkeep.FILES_WORTH_MERGING": 2}


class Scene:
    """A project with one output beside it."""

    def __init__(self, root, kind):
        self.root, self.kind = root, kind
        self.site, self.output = Site(root / "project", Embedded(root / "project")), KINDS[kind](root / "output")
        self.output.lose()
        self.settings()

    def settings(self, **entries):
        self.site.settings(wait=120, outputs={"out": self.output.entries() | entries})

    def deliver(self, *days):
        """Each day ends a version of the key 1 and, by turns, deletes or inserts the key 2."""
        for day in days:
            self.site.day(day, f"id,v\n1,v{day}\n70707,{MARKER}{day // 3}\n" + "2,b\n" * (day % 2))

    def load(self, *days):
        for day in days:
            self.deliver(day)
            self.site.run()

    def copied(self, table=TABLE):
        return in_order(self.output.rows(table) or [])

    def versions(self, table=TABLE):
        with duckdb.connect(self.site.root / "data/warehouse.duckdb", read_only=True) as db:
            return in_order(db.sql(f"FROM history.{table}").to_arrow_table().to_pylist())

    def holders(self):
        """Return the files of the project and of its output that have the marker."""
        return [
            *holders(self.site),
            *(name for name, data in self.output.contents().items() if MARKER.encode() in data),
        ]


def in_order(rows):
    return sorted(rows, key=lambda row: (row["id"], row["valid_from"]))


def first_write(scene):
    scene.deliver(1, 2)
    return ["run"]


def update(scene):
    """The late file revises a version that has ended, and the new one ends a live version."""
    scene.deliver(1, 2, 4)
    scene.site.run()
    scene.deliver(3, 5)
    return ["run"]


def replacement(scene):
    scene.load(1)
    scene.site.config(columns={"id": "text", "v": {"type": "text", "case": "upper"}})
    return ["run"]


def erasure(scene):
    scene.load(1, 3)
    return ERASE


def tidying(scene):
    """There are so many small files that they are merged, and all old snapshots expire."""
    scene.load(1, 2, 3, 4)
    scene.settings(keep_days=0)
    return ["run"]


IN_CI = {"delta": [first_write, erasure], "iceberg": [update, erasure], "dlt": [update]}
SCENARIOS = [
    (kind, scenario)
    for kind in KINDS
    for scenario in (first_write, update, replacement, erasure, tidying)
    if (kind, scenario) != ("dlt", tidying)
]
CASES = [
    *((kind, scenario, POINTS) for kind, scenarios in IN_CI.items() for scenario in scenarios),
    *(pytest.param(*case, None, marks=pytest.mark.extended) for case in SCENARIOS),
]


@pytest.fixture
def scene(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("tallybook.core.engine.MAX_THREADS", 1)  # more only cost time on files this small
    return Scene(tmp_path, kind)


def assert_the_next_run_mends(scene, command, whole, where):
    """`whole` has the table's rows before the command and after it. dlt drops a table to change a column's type."""
    is_made_anew = scene.kind == "dlt" and whole[0] and type(whole[0][0]["id"]) is not type(whole[1][0]["id"])
    assert scene.copied() in whole or (is_made_anew and not scene.copied()), where
    scene.site.run()
    assert scene.copied() == whole[1], where
    assert command != ERASE or not scene.holders(), where


@pytest.mark.parametrize(("kind", "scenario", "points"), CASES)
def test_a_kill_leaves_a_whole_delivery_and_the_next_run_does_the_rest(scene, scenario, points, monkeypatch):
    command = scenario(scene)
    for name, limit in MERGING_LIMITS.items() if scenario is tidying else ():
        monkeypatch.setattr(f"tallybook.adapters.outputs.{name}", limit)
    before, files = scene.copied(), scene.output.files()
    assert command != ERASE or scene.holders()
    with crash_states(scene.root) as states:
        scene.site.cli(*command)
    after = scene.versions()
    assert scene.copied() == after
    assert files.keys() - scene.output.files().keys() if scenario is tidying else before != after
    assert len(states) > 3

    between = range(1, len(states) - 1)  # the first is a kill before any write, and the last one after all
    for point in random.Random(0).sample(between, min(points, len(between))) if points else range(len(states)):
        states[point].put_back()
        assert_the_next_run_mends(scene, command, [before, after], point)


@pytest.mark.extended
@pytest.mark.parametrize("kind", KINDS)
def test_an_erasure_reaches_what_a_killed_first_write_has_left(scene):
    command = first_write(scene)
    with crash_states(scene.root) as states:
        scene.site.cli(*command)
    for point, state in enumerate(states):
        state.put_back()
        scene.site.cli(*ERASE)
        assert (scene.holders(), scene.copied()) == ([], scene.versions()), point


@pytest.mark.extended
@pytest.mark.parametrize("kind", KINDS)
def test_the_next_run_finishes_a_rename_that_was_killed_in_the_output(scene):
    scene.load(1, 2)
    rows = scene.copied()
    with crash_states(scene.root) as states:
        scene.site.cli("rename", "t", "u")
    for point, state in enumerate(states):
        state.put_back()
        scene.site.run()
        assert (scene.output.rows(TABLE), scene.copied("u_versions")) == (None, rows), point
        scene.site.cli("erase", "u", *ERASE[2:])
        assert not scene.holders(), point


@pytest.mark.extended
@pytest.mark.parametrize(("kind", "scenario"), SCENARIOS)
def test_a_real_kill_at_a_random_moment_is_mended_too(scene, scenario):
    """It may come in the middle of a library's compiled code, or of a file."""
    command = scenario(scene)
    before, start = scene.copied(), Files(scene.root)

    def spawn_until_the_output_changes():
        files, process = names_in(scene.output.path), scene.site.spawn(*command)
        while process.poll() is None and names_in(scene.output.path) == files:
            time.sleep(0.001)
        return process, time.monotonic()

    process, began = spawn_until_the_output_changes()
    said = process.communicate()[0]
    assert process.returncode == 0, said
    seconds, after, dice, kills = time.monotonic() - began, scene.versions(), random.Random(), 0
    for _ in range(POINTS * 2):
        start.put_back()
        with spawn_until_the_output_changes()[0] as process:
            time.sleep(delay := seconds * dice.random() ** 3)  # most of the time goes into the process's exit
            process.kill()
        kills += process.returncode == -signal.SIGKILL
        assert_the_next_run_mends(scene, command, [before, after], delay)
    assert kills


def names_in(folder):
    return {(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files)}


AT_ONCE = {
    "one source": [["run"], ["run"]],
    "two sources": [["run", "t"], ["run", "u"]],
    "an erasure": [["run"], ERASE],
}


@pytest.mark.parametrize(
    ("kind", "commands"),
    [
        pytest.param(kind, commands, marks=[] if (kind, name) == ("delta", "an erasure") else pytest.mark.extended)
        for kind in KINDS
        for name, commands in AT_ONCE.items()
    ],
)
def test_two_commands_at_once_leave_the_output_equal(scene, commands):
    shutil.copy(scene.site.root / "configs/t.yaml", scene.site.root / "configs/u.yaml")
    scene.load(1)
    scene.deliver(2, 3)
    processes = [scene.site.spawn(*command) for command in commands]
    said = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], "\n".join(said)
    for table in TABLE, "u_versions":
        assert scene.copied(table) == scene.versions(table)
        assert scene.copied(table)[2]["v"] == "v3"
    if ERASE in commands:
        scene.site.cli("erase", "u", *ERASE[2:])
        assert not scene.holders()
