"""What Tallybook knows of a table as of one of its commits.

Delta has no place in a commit for a long text that outlasts the log's clean-up. So the state is a file in the table's
folder, which VACUUM leaves alone, and the commit's application transaction has that file's number.
"""

from tallybook.model.manifest import Record

APPLICATION = "tallybook"
FOLDER = "_tallybook/"
# It is written first and deleted last, so that what a killed write or drop leaves is known to be ours.
MARKER = f"{FOLDER}README.txt"
MARKER_TEXT = b"Tallybook writes this Delta table, and keeps its position in this folder. Copy it with the table.\n"


class Span(Record):
    """The values that a data file has in the column that a `Tail` goes by: days, microseconds or plain integers."""

    first: int
    last: int


class State(Record):
    position: str
    version: int  # of the commit
    is_intact: bool
    columns: str  # the names and types that the table was given
    ordered_by: str | None
    # The table's files, apart from any that another program has made by merging ours. A file has either only NULLs
    # in `ordered_by` or none, and the first kind has no span. Nor has any file if there is no such column.
    files: dict[str, Span | None]


def key_of(number: int) -> str:
    return f"{FOLDER}{number}.json"
