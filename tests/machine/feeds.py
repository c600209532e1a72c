"""Makes up the files of a life whose vendor sends a change feed: unchanged cells, changed keys and truncates."""

from machine.files import LABELS, OTHER_PERSON, PERSON, Vendor, made_up_row
from support.feed_events import CARRIED, UNCHANGED, Event, Image
from support.model import feed_file

# There are fewer keys and times than in CSV files, so that an update often finds its key live.
SHOPS = ["1", "2", PERSON] * 4 + [OTHER_PERSON]
DAYS = [f"2024-01-0{day}" for day in (1, 2, 3, 3, 4, 4, 5, 7)]
CELLS = {"seen": ["mon", "tue"] * 8 + [""], "stock": [*"567" * 5, "05", "", "many"]}
# How often each kind of change is drawn, in a file that may be a snapshot and in one that is surely a delta.
WHOLE_ROWS = {"insert": 12, "bad key": 1}
CHANGES = {"insert": 7, "update": 7, "new key": 5, "swap": 1, "delete": 2, "bad key": 0.5}
MAY_BE_UNCHANGED = {"debezium": ("label", "seen", "note"), "goldengate": CARRIED}


class FeedVendor(Vendor):
    circles = (SHOPS,)  # keys change only within a circle of shops

    def named(self, name):
        return name.replace(".csv", ".jsonl")

    def file(self, dice, name):
        """Ranks never fall within a file, as in a database's log."""
        kinds, runs = WHOLE_ROWS if "_full_" in name else CHANGES, []
        for shops in self.circles:
            chosen = dice.choices(list(kinds), kinds.values(), k=dice.choice([1, 2, 3, 3, 4, 5, 6, 8]))
            runs += [self._changes(dice, kind, shops) for kind in chosen]
        while kinds is CHANGES and dice.random() < 0.2:
            runs.append([("T", None, None)])
        dice.shuffle(runs)
        changes = [(change, day) for run in runs for day in [dice.choice(DAYS)] for change in run]
        ranks = sorted(dice.choice("1112") for _ in changes)
        events = [Event(*change, rank, day) for (change, day), rank in zip(changes, ranks, strict=True)]
        steady = map(_image, self.bulk_rows(dice))
        return feed_file(self.feed, [*(Event("I", None, image, "1", DAYS[0]) for image in steady), *events])

    def _changes(self, dice, kind, shops):
        """Return triples of an operation and the images before and after it."""
        one, other = _made_up_image(dice, shops), _made_up_image(dice, shops)
        match kind:
            case "insert":
                return [("I", None, one)]
            case "bad key":
                return [("I", None, _made_up_image(dice, ["", "1O"]))]
            case "update":
                has_before = self.feed == "goldengate" or dice.random() < 0.5
                return [("U", one if has_before else None, self._updated(dice, one))]
            case "new key":
                return [("U", one, self._updated(dice, other))]
            case "swap":
                spare = _made_up_image(dice, ["3"])
                moves = (one, spare), (other, one), (spare, other)
                return [("U", old, self._updated(dice, new)) for old, new in moves]
            case "delete":
                return [("D", one, None)]

    def _updated(self, dice, key):
        image = _made_up_image(dice, [key.shop], key.item)
        return image._replace(**{name: UNCHANGED for name in MAY_BE_UNCHANGED[self.feed] if dice.random() < 0.55})


class BusyFeedVendor(FeedVendor):
    """Each further circle of shops is a trial of its own, and costs Tallybook next to no time."""

    circles = (SHOPS, *([str(shop), str(shop + 1)] for shop in range(100, 130, 2)))


def _made_up_image(dice, shops, items="aaab"):
    row = made_up_row(dice, shop=shops, item=items, **CELLS)
    return _image(row)._replace(note=dice.choice(LABELS.get((row.shop, row.item), ["m", "n", "y", ""])))


def _image(row):
    return Image(*(getattr(row, name) for name in Image._fields))
