"""What the Python API's actions return."""

from dataclasses import dataclass, field

import pandas as pd

from tallybook.errors import TallybookError


@dataclass(frozen=True, eq=False)
class RunResult:
    """What `run`, `accept`, `retract` or `rebuild` did."""

    exit_code: int  # the code that the command would exit with
    deliveries: pd.DataFrame  # the deliveries that are new or changed, and all that are held, failed or doubted
    marts: pd.DataFrame  # the mart days that are new or changed, and all that wait or failed
    errors: list[TallybookError]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return not self.exit_code

    def __repr__(self) -> str:
        tables = [frame.to_string(index=False, max_rows=20) for frame in (self.deliveries, self.marts) if len(frame)]
        heading = "ok" if self.ok else f"not ok (exit code {self.exit_code})"
        return "\n".join([heading, *(tables or ["Nothing changed."]), *self.notes, *map(str, self.errors)])


@dataclass(frozen=True, eq=False)
class PreviewResult:
    """What a file would do if it were delivered now."""

    name: str
    status: str  # the status that the delivery would get, such as loaded, held or failed
    reason: str | None  # why it would not be loaded
    counts: dict[str, int]
    notes: list[str]
    changes: pd.DataFrame = field(repr=False)  # the history rows that loading or accepting it would add
    rejects: pd.DataFrame = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.status == "loaded"
