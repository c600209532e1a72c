"""Adds up what is found in the parts of one raw file."""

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
    """Most fields are those of `Redacted`."""

    rows: int = 0
    lines: int = 0  # the rows and lines that were taken out, of any sheet or member
    withheld: int = 0
    lacks_key: bool = False
    doubtful: list[Doubtful] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    _within: list[str] = field(default_factory=list)

    @contextmanager
    def within(self, part: str | None) -> Iterator[None]:
        """Put what is found down to a sheet, layer or member. If that is unreadable, the others are still searched."""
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
