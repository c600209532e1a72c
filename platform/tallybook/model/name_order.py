"""Detects files whose modification times put them in another order than their names suggest.

A file with no clear date in its name is dated by its modification time. If s_Jan24.csv was modified after s_Feb24.csv,
that order is probably wrong, and `history/holds/dates.py` holds the delivery.
"""

import re
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from operator import attrgetter, itemgetter

from tallybook.config.date_format import MONTH_NAME
from tallybook.model.name_readings import ONE_DAY, ONE_MONTH, DateReading, Fit, Way, format_for, readings_of

MAX_STEP = 50  # numbers that lie further apart are ids, or dates such as 0124 and 0224, and not a running number
FIRST_VARYING_WORD = re.compile(rf"[a-z]*\d|(?<![a-z]){MONTH_NAME}(?![a-z])")

Around = tuple[str, str]  # the text before and after a number in a name


@dataclass(frozen=True, eq=False)
class Named:
    """A delivery's name and its place in time."""

    name: str
    position: tuple[datetime, str]
    is_dated: bool  # false if it is placed by its modification time

    @cached_property
    def readings(self) -> dict[Way, DateReading]:
        return readings_of(self.name, self.position[0])

    @cached_property
    def numbers(self) -> dict[Around, int]:
        name = self.name
        return {(name[: match.start()], name[match.end() :]): int(match[0]) for match in re.finditer("[0-9]+", name)}

    @cached_property
    def family(self) -> str:
        """The start of the name, up to its first digit or month. The names of one series share it."""
        return FIRST_VARYING_WORD.split(self.name.lower(), maxsplit=1)[0]


@dataclass(frozen=True)
class Contradiction:
    """A loaded delivery that a new one precedes by name and follows by time, or the reverse."""

    other: Named
    is_by_date: bool  # false if it is a running number that contradicts the modification times
    formats: list[str]  # each `as_of.format` that could be the right one for both names


class _Ranking:
    """Deliveries sorted by a value that is read from their names in one way: a date, or a running number."""

    def __init__(self) -> None:
        self.entries: list[tuple[float, Named]] = []
        self.families: Counter[str] = Counter()
        self.worst_fit = Fit.RECENT
        self._last: Named | None = None  # the one that comes last in time

    def add(self, value: float, named: Named, fit: Fit = Fit.RECENT) -> None:
        insort(self.entries, (value, named), key=itemgetter(0))
        self.families[named.family] += 1
        self.worst_fit = max(self.worst_fit, fit)
        self._last = max(self._last or named, named, key=attrgetter("position"))

    def against(self, value: float, named: Named) -> Iterator[Named]:
        """Yield the deliveries that come before `named` by value and after it in time, or the reverse; nearest first.

        A delivery that is last by both takes no search, so a backfill takes linear time.
        """
        entries = self.entries
        higher = range(bisect_right(entries, value, key=itemgetter(0)), len(entries))
        yield from (entries[place][1] for place in higher if entries[place][1].position < named.position)
        if self._last and self._last.position > named.position:
            lower = reversed(range(bisect_left(entries, value, key=itemgetter(0))))
            yield from (entries[place][1] for place in lower if entries[place][1].position > named.position)

    def runs_with(self, value: float) -> bool:
        """Whether a value fits the others as a running number: it is near one of them, and all are closely spaced."""
        entries, place = self.entries, bisect_left(self.entries, value, key=itemgetter(0))
        if not any(abs(value - near) <= MAX_STEP for near, _ in entries[max(place - 1, 0) : place + 1]):
            return False
        return max(value, entries[-1][0]) - min(value, entries[0][0]) <= MAX_STEP * len(entries)


class NameOrder:
    """The loaded deliveries of one scope, ranked by each reading of their names and by each number in them."""

    def __init__(self) -> None:
        self._by_date: dict[Way, _Ranking] = defaultdict(_Ranking)
        self._by_number: dict[Around, _Ranking] = defaultdict(_Ranking)
        self._families: Counter[str] = Counter()
        self._dated = _Ranking()  # those with a sure date, which every reading is compared with

    def add(self, named: Named) -> None:
        if named.is_dated:
            self._dated.add(named.position[0].timestamp(), named)
            return
        self._families[named.family] += 1
        for way, reading in named.readings.items():
            self._by_date[way].add(reading.moment.timestamp(), named, reading.fit)
        for around, number in named.numbers.items():
            self._by_number[around].add(number, named)

    def contradiction(self, named: Named) -> Contradiction | None:
        """Return a loaded delivery whose order relative to `named` differs by name and by time, if there is one."""
        ways, fit = self._best_ways(named)
        running = [around for around, number in named.numbers.items() if self._by_number[around].runs_with(number)]
        for way in ways:
            for other in self._by_date[way].against(named.readings[way].moment.timestamp(), named):
                # 0168 and 0169 are a running number rather than January 2068 and January 1969.
                if fit is Fit.RECENT or other.numbers.keys().isdisjoint(running):
                    return Contradiction(other, True, _formats([way, *ways], named, other))
            if dated := self._dated_between(named, named.readings[way]):
                return Contradiction(dated, True, [])
        for around in running:
            for other in self._by_number[around].against(named.numbers[around], named):
                # 1231 and 0101 are the turn of a year rather than a number that falls.
                if not _dates_agree(ways, named, other):
                    return Contradiction(other, False, _formats(ways, named, other))
        return None

    def _best_ways(self, named: Named) -> tuple[list[Way], Fit]:
        """Return the most plausible ways to read a date in a name, and how well they fit the modification times.

        A way must read most names of the series, since an id may look like a date by chance. The best fit wins, and
        then the way that fails on the fewest names.
        """
        ranks = {}
        for way, reading in named.readings.items():
            ranking = self._by_date[way]
            unread = self._families[named.family] - (read := ranking.families[named.family])
            if read >= unread:
                ranks[way] = max(reading.fit, ranking.worst_fit), unread
        best = min(ranks.values(), default=(Fit.FUTURE, 0))
        return [way for way, rank in ranks.items() if rank == best], best[0]

    def _dated_between(self, named: Named, reading: DateReading) -> Named | None:
        """Return a delivery with a clear date that lies between the date in this name and its modification time.

        Only this one name supports the reading, so it is trusted only if it is recent or spells out a month.
        """
        is_day_or_month = reading.format and not {"b", "m"}.isdisjoint(reading.order)
        if not is_day_or_month or not (reading.fit is Fit.RECENT or "b" in reading.order):
            return None
        end = reading.moment + (ONE_DAY if "d" in reading.order else ONE_MONTH)
        others = self._dated.against(reading.moment.timestamp(), named)
        return next((other for other in others if not reading.moment <= other.position[0] < end), None)


def _dates_agree(ways: list[Way], named: Named, other: Named) -> bool:
    """Whether some of these ways read both names, and each of them gives the order of the modification times."""
    first, second = (each.readings for each in sorted([named, other], key=attrgetter("position")))
    shared = [way for way in ways if way in other.readings]
    return bool(shared) and all(first[way].moment < second[way].moment for way in shared)


def _formats(ways: Iterable[Way], named: Named, other: Named) -> list[str]:
    """Return the formats for these ways to read two names, without those that read only a part of another's date."""
    shared = {way: named.readings[way] for way in ways if way in other.readings}
    whole = (way for way, reading in shared.items() if not any(map(reading.is_inside, shared.values())))
    formats = (format_for({each.name: each.readings[way] for each in (named, other)}) for way in whole)
    return list(dict.fromkeys(filter(None, formats)))
