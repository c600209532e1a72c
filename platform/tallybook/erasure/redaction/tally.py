"""Adds up what was removed from, and what remains in, the sheets, layers and members of one raw file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tallybook.erasure.redaction import Redacted
from tallybook.errors import UnreadableError
from tallybook.model.manifest import Doubtful

LINES_LISTED = 10


@dataclass
class Tally:
    """The running totals from which a `Redacted` is made. That class describes most of the fields."""

    rows: int = 0
    lines: int = 0  # the rows and lines that were taken out, of any sheet or member
    withheld: int = 0
    lacks_key: bool = False
    doubtful: list[Doubtful] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    _within: list[str] = field(default_factory=list)

    @contextmanager
    def within(self, part: str | None) -> Iterator[None]:
        """Attribute this block's findings to a sheet, layer or member.

        An UnreadableError is recorded as a problem and goes no further, so that the rest of the file is still searched.
        """
        depth = len(self._within)
        self._within += [part] if part else []
        try:
            yield
        except UnreadableError as error:
            self.add_problem(str(error))
        finally:
            del self._within[depth:]

    def add_problem(self, problem: str | None) -> None:
        if problem:
            self.problems.append(f"In {'/'.join(self._within)}: {problem}" if self._within else problem)

    def add_doubtful(self, lines: list[int], *, is_removable: bool) -> None:
        if lines:
            part, first = "/".join(self._within) or None, list(dict.fromkeys(lines))[:LINES_LISTED]
            self.doubtful.append(Doubtful(part=part, lines=first, count=len(lines), is_removable=is_removable))

    def result(self, file: Path | None) -> Redacted:
        problem = next(iter(self.problems), None)
        return Redacted(file, self.rows if file else 0, problem, self.withheld, tuple(self.doubtful), self.lacks_key)
