"""Makes up the files of a life. They have few keys and values, so that they often agree, differ and collide."""

from functools import partial
from typing import NamedTuple
from unicodedata import normalize

from machine.wrong_values import misread
from support.model import FAR_AHEAD, File, Row, Version, vendor_file

# The shops that get erased. Their numbers and labels occur nowhere else by chance, so the stores can be searched.
PERSON, OTHER_PERSON, STRANGER = "707070707", "808080808", "909090909"  # no file has the stranger
LABELS = {(PERSON, "a"): ["Quillfeather", "Thistledown"], (PERSON, "b"): ["Marrowgate"]}
LABELS |= {(OTHER_PERSON, item): ["Fennimore"] for item in "ab"}
SECRETS = [PERSON, OTHER_PERSON, *sorted({label for labels in LABELS.values() for label in labels})]

NAMES = [
    f"2024-01-0{day}_{kind}_z{zone}.csv" for day in range(2, 7) for kind in ("full", "changes") for zone in "1112"
] + ["2024-01-03_changes_z1_p2.csv", "2024-01-03_changes_z1_p10.csv", "2024-01-04_full_z2_p2.csv"]
CELLS = {
    "shop": ["1", "2", "01", PERSON] * 6 + ["3", OTHER_PERSON] * 2 + ["", "1O", f"0{PERSON}"],
    "item": ["a", "a", "b"] * 7 + [""],
    "op": ["I", "U"] * 4 + ["D"] * 3 + ["?"],
    "label": ["x", "x", "y", ""],
    "stock": ["5"] * 8 + ["05", "", "many"],
    "seen": ["mon", "tue"],
    "zone": ["1", "1", "2", "2", "3", "4", ""],
    "rank": ["1", "1", "1", "2"],
    "at": [f"2024-01-0{day}" for day in range(1, 9)] * 2 + [""] * 5 + [FAR_AHEAD],
}
# What a careless vendor may do to a cell of the bulk rows. Some of it is harmless, or only in few rows.
FAULTS = [
    *(("stock", change) for change in (lambda n: n + "00", lambda n: n[:-1], "-{}".format, "{}1".format)),
    *((column, lambda _, value=value: value) for column in ("stock", "label") for value in ("0", "120")),
    *(("label", change) for change in (misread, str.upper)),
    *(("item", change) for change in (misread, str.upper, "0{}".format, "{}\u200b".format, partial(normalize, "NFD"))),
]


class Vendor(NamedTuple):
    """The habits that one life's files share."""

    bulk: tuple[int, ...]  # how many rows that never change a file may have; enough of them reach the limits of holds
    mess: float  # how often a file has a renamed header, a ragged line, or a person's number in the wrong cell
    feed: str | None = None  # the tool that writes the files, if they are not CSV
    variety: int = 0  # if the vendor is careless, how many different values the bulk rows have

    def named(self, name):
        return name

    def delivery(self, dice, name):
        """Return a file with its name, which is like this one."""
        return self.named(name), self.file(dice, name)

    def file(self, dice, name):
        rows = [self._row(dice) for _ in range(dice.choice([0, 1, 2, 3, 3, 4, 4, 5, 6]))]
        rows += [row._replace(seen="wed") for row in rows if dice.random() < 0.1]
        if dice.random() < self.mess:
            rows = self._with_ragged_line(dice, rows)
        stock = "many" if dice.random() < 0.1 else "5"
        rows += self.bulk_rows(dice, stock)
        shop = "store" if dice.random() < self.mess / 2 else "shop"
        return vendor_file(rows, shop, "title" if dice.random() < 0.05 else "label")

    def bulk_rows(self, dice, stock="5"):
        """A careless vendor often has one fault, in about as many rows as it takes for a hold."""
        size = dice.choice(self.bulk)
        if not self.variety:
            return [steady_row(shop, stock) for shop in range(10, 10 + size)]
        counts = [0, 0, 1, 10, 11, size // 2 + 1, size * 9 // 10, size, size, size]
        return with_fault(varied_rows(size, self.variety), dice.choice(FAULTS), dice.choice(counts))

    def _row(self, dice):
        row = made_up_row(dice)
        if dice.random() < self.mess:
            return row._replace(**dice.choice([{"account": PERSON}, {"stock": PERSON}, {"shop": f"#{row.shop}"}]))
        return row

    def _with_ragged_line(self, dice, rows):
        shop = dice.choice(["2", "3", PERSON])
        ragged = made_up_row(dice, shop=[shop], item="ab", stock=["5", PERSON])._replace(is_ragged=True)
        others = [row for row in rows if shop not in (row.shop.lstrip("0"), row.account.lstrip("0"))]
        others.insert(dice.randint(0, len(others)), ragged)
        return others

    def export(self, dice):
        """Make up another tool's SCD2 table. Most end before the first file's day, and some do not."""
        days, versions = (
            ["2023-12-01", "2023-12-10", "2023-12-20", dice.choice(["2023-12-30"] * 3 + ["2024-01-03"])],
            [],
        )
        for shop in dice.sample(["1", "2", "3", PERSON], dice.randint(1, 4)):
            times, item = sorted(dice.sample(days, dice.randint(1, 4))), dice.choice("ab")
            for start, end in zip(times, [*times[1:], ""], strict=True):
                row = made_up_row(dice, shop=[shop], item=item, stock="5", zone="12", at=["2023-11-01", ""])
                if start == times[0] or dice.random() < 0.7:  # otherwise the key is deleted for that time
                    versions.append(Version(shop, item, *row[3:9], start, end))
        return File(Version._fields, tuple(versions))


def made_up_row(dice, **choices):
    cells = {column: dice.choice(values) for column, values in (CELLS | choices).items()}
    labels = LABELS.get((cells["shop"].lstrip("0"), cells["item"]), [cells["label"]])
    return Row(**cells | {"label": dice.choice(labels), "account": cells["shop"]})


def steady_row(shop, stock="5"):
    return Row(str(shop), "a", "U", "x", stock, "mon", "2", "1", "2024-01-01", str(shop))


def varied_rows(size, variety):
    numbers = (100 + 5 * (place % variety) for place in range(size))
    return [steady_row(shop, str(n))._replace(item="7é", label=f"Köln {n}") for shop, n in enumerate(numbers, 10)]


def with_fault(rows, fault, count):
    """Return the rows with one of FAULTS in the first so many."""
    column, change = fault
    return [row._replace(**{column: change(getattr(row, column))}) for row in rows[:count]] + rows[count:]
