"""What Tallybook knows of a table as of one of its commits.

Delta has no place in a commit for a long text that outlasts the log's clean-up. So the state is a file in the table's
folder, which VACUUM leaves alone, and the commit's application transaction has that file's number.
"""

from pydantic import Field

from tallybook.model.manifest import Record

APPLICATION = "tallybook"
FOLDER = "_tallybook/"
MARKER = f"{FOLDER}README.txt"  # it is written first, so that what a killed write leaves is known to be ours
MARKER_TEXT = b"Tallybook writes this Delta table, and keeps its position in this folder. Copy it with the table.\n"
DROPPED = f"{FOLDER}dropped"  # it is there while a table's files are being deleted, and the table counts as gone


class Span(Record):
    """The values that a data file has in the column that a `Tail` goes by: days, microseconds or plain integers."""

    first: int
    last: int


class State(Record):
    position: str
    is_intact: bool = True
    version: int = 0  # of the commit
    columns: str = ""  # the names and types that the table was given
    retention: dict[str, str] = Field(default_factory=dict)  # the table properties that `keep_days` last led to
    ordered_by: str | None = None
    # The data files that Tallybook wrote. Each has either only NULLs in `ordered_by`, and so no span, or none.
    files: dict[str, Span | None] = Field(default_factory=dict)
    merged: list[str] = Field(default_factory=list)  # the data files that another program's OPTIMIZE wrote

    def but(self, **changes: object) -> "State":
        return self.model_copy(update=changes)


def key_of(number: int) -> str:
    return f"{FOLDER}{number}.json"
