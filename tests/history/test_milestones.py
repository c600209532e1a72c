"""Random decisions, replayed from the manifests, give the sets of deliveries that were loaded as they were made."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from tallybook.config.table_spec import TableSpec
from tallybook.model.manifest import Event, Manifest
from tallybook.model.milestones import milestones, past_changes
from tallybook.model.timeline import Timeline

SOURCE = TableSpec(key=["id"], columns={"id": "integer"})
START = datetime(2024, 2, 1, tzinfo=UTC)


class Life:
    """Makes decisions as a run does, and notes each set of deliveries that the warehouse comes to hold."""

    def __init__(self, days):
        facts = {"size": 1, "checksum": "", "origin_version": "", "undated_as_of": START}
        manifests = (Manifest(sqn=n, name=f"t_2024-01-{day:02}.csv", **facts) for n, day in enumerate(days, 1))
        self.timeline, self.states = Timeline(SOURCE, manifests), []

    def record(self, delivery, step, at, **details):
        admission = self.timeline.next_admission() if step == "admitted" else None
        delivery.manifest.events.append(Event(step=step, at=at, admission=admission, **details))
        self.timeline.update(delivery)

    def decide(self, delivery, step, at):
        before = self.timeline.admitted()
        self.record(delivery, step, at)
        if step == "admitted":
            self.record(delivery, "loaded", at)
        if self.timeline.admitted() != before:
            self.states.append((at, self.timeline.admitted()))

    def replayed(self, shown=0):
        """Return the states after the first few, with each shared milestone taken apart."""
        through = max((at for at, _ in self.states[:shown]), default=None)
        committed, states = self.states[shown - 1][1] if shown else [], []
        changes = past_changes(SOURCE, self.timeline, lambda _: True)
        for milestone in milestones(changes, self.timeline.admitted(), committed, through):
            first = len(milestone.loaded) - len(milestone.known_from)
            if milestone.known_from:  # a transaction that loads several deliveries in turn may do nothing else
                assert milestone.loaded[: first - 1] == committed
            times = [milestone.at, *(milestone.known_from[d.sqn] for d in milestone.loaded[first:])]
            states += [(at, milestone.loaded[:end]) for end, at in enumerate(times, first)]
            committed = milestone.loaded
        return states


def test_any_decisions_replay_from_any_backup():
    for seed in range(150):
        rng = random.Random(seed)
        life = Life(rng.choices(range(1, 6), k=rng.randint(1, 6)))  # the versions of one day compete for a slot
        for second in range(0, 30, 2):
            delivery, at = rng.choice(list(life.timeline.by_sqn.values())), START + timedelta(seconds=second)
            if delivery.manifest.admission and rng.random() < 0.7:
                life.decide(delivery, rng.choice(["retracted", "held"]), at)
            elif not delivery.manifest.has_been("loaded") and rng.random() < 0.3:
                life.record(delivery, "admitted", at)
                life.record(delivery, "retracted", at + timedelta(seconds=1), rule="refused")
            elif delivery not in life.timeline.admitted():
                life.decide(delivery, "admitted", at)
        for shown in range(len(life.states) + 1):
            assert life.replayed(shown) == life.states[shown:], f"seed {seed}"


@pytest.mark.parametrize("seconds", [[0], [0, 1, 2, 3]], ids=["one time", "clocks that disagree"])
def test_admissions_keep_their_order_whatever_the_clocks_say(seconds):
    for seed in range(50):
        rng = random.Random(seed)
        life = Life(rng.choices(range(1, 9), k=6))
        for delivery in rng.sample(list(life.timeline.by_sqn.values()), 6):
            life.decide(delivery, "admitted", START + timedelta(seconds=rng.choice(seconds)))
        for shown in range(7):
            assert life.replayed(shown) == life.states[shown:], f"seed {seed}"


def test_a_retraction_by_a_slow_clock_still_follows_its_admission():
    life = Life([1, 2])
    first, second = life.timeline.by_sqn.values()
    for delivery, step, minute in (first, "admitted", 5), (first, "retracted", 4), (second, "admitted", 6):
        life.decide(delivery, step, START + timedelta(minutes=minute))
    assert life.replayed() == life.states


def test_a_backfill_is_one_milestone():
    life = Life(range(1, 21))
    for sqn, delivery in life.timeline.by_sqn.items():
        life.decide(delivery, "admitted", START + timedelta(seconds=sqn))
    [milestone] = milestones(past_changes(SOURCE, life.timeline, lambda _: True), life.timeline.admitted())
    assert list(milestone.known_from) == list(range(2, 21))
