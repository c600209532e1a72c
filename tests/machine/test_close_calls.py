"""Compares Tallybook with the model where lives seldom get to: the limits of the holds, and the two warnings."""

import random
from itertools import product
from statistics import median

import pytest

from machine.decisions import Model
from machine.files import FAULTS, varied_rows, with_fault
from support.model import Config, vendor_file
from tallybook.project import Project
from tallybook.service.whatif.preview import preview

FURTHER_LIMITS = [(60, 60, (1, 10, 11, 30, 31, 53, 54)), (12, 11, (10,)), (12, 10, (12,)), (12, 1, (12,))]


@pytest.mark.parametrize(
    ("rows", "variety", "counts"),
    [(12, 11, (11,)), *(pytest.param(*case, marks=pytest.mark.extended) for case in FURTHER_LIMITS)],
)
def test_a_fault_is_held_from_the_model_s_number_of_rows_on(embedded, rows, variety, counts):
    good, model, project = varied_rows(rows, variety), Model(Config("snapshot")), Project(embedded.root)
    embedded.config(**model.config.entries())
    embedded.put("2024-01-01.csv", vendor_file(good).text())
    embedded.run()
    with project.open_stores() as stores:
        for fault, count in product(FAULTS, counts):
            file, model = vendor_file(with_fault(good, fault, count)), Model(model.config)
            model.fetch({"2024-01-01.csv": vendor_file(good), "2024-01-02.csv": file})
            model.load()
            embedded.put("2024-01-02.csv", file.text())
            found = preview(project, stores, project.source("t"), str(embedded.root / "inbox/2024-01-02.csv"))
            assert found.status == model.status(model.entries[1]), (count, file.rows[0], found.reason)


def warnings_of(model):
    """Yield the name and the rule of each warning, for a source of snapshots without a scope."""
    loaded, counts = model.loaded(), model.history().counts()
    sizes, changes = [counts[e.sqn][0] for e in loaded], [sum(counts[e.sqn][3:6]) for e in loaded]
    for place, entry in list(enumerate(loaded))[5:]:
        if not changes[place] and all(changes[place - 5 : place]):
            yield entry.name, "no_change"
        size, usual = sizes[place], median(sizes[:place][-9:])
        if abs(size - usual) > 10 and (size > usual * 5 or size * 5 < usual):
            yield entry.name, "unusual_size"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(1, 6))])
def test_the_warnings_follow_late_files_and_retractions(embedded, seed):
    dice, model, series, seen = random.Random(seed), Model(Config("snapshot")), {}, set()
    for day in range(1, 21):
        if day == 1 or dice.random() < 0.8:  # otherwise the vendor sends the same rows again
            rows = varied_rows(dice.choice([*[10] * 6, 1, 50, 51]), 60)
            rows[0] = rows[0]._replace(label=f"day {day}")
        series[f"2024-01-{day:02}.csv"] = vendor_file(rows)
    names = dice.sample(sorted(series), len(series))
    embedded.config(**model.config.entries())

    def compare():
        if stuck := model.stuck() + model.doubted():  # a shrinking table is held, and warns only once it is loaded
            model.accept_in_turn(stuck)
            embedded.cli("accept", "t", *(entry.name for entry in stuck))
        said = {row["name"]: row["warning"] or "" for row in embedded.read("status", "t")}
        found = {(name, rule) for name, rule in product(said, ["no_change", "unusual_size"]) if rule in said[name]}
        assert found == set(warnings_of(model))
        seen.update(rule for _, rule in found)

    for arriving in names[:15], names[15:]:
        for name in arriving:
            embedded.put(name, series[name].text())
        model.fetch({name: series[name] for name in arriving})
        model.load()
        embedded.run(code=None)
        compare()
    leaving = dice.sample(model.entries, 3)
    model.retract(*leaving)
    embedded.cli("retract", "t", *(entry.name for entry in leaving))
    compare()
    assert seed or seen == {"no_change", "unusual_size"}
