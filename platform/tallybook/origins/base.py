"""What an origin is: something that lists files and hands over their bytes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Protocol

from tallybook.errors import TallybookError, UnavailableError

CHUNK_BYTES = 1 << 17  # small enough to stay in the cache between reading, hashing and writing
PERIOD = "period"  # the version of a period's file, where the server has stated none
LONGEST_PAUSE = timedelta(days=7)  # between the sensor's looks at a period


@dataclass(frozen=True)
class ListedFile:
    """A file as its origin lists it."""

    name: str  # its path below the fixed part of the pattern
    address: str  # what the origin needs to fetch it; never stored or shown
    modified: datetime
    version: str  # differs whenever the bytes may differ
    is_settled: bool = False  # the sensor need not see this version twice, and perhaps never would
    place: str | None = None  # its whole path at the origin, which ends in its name and stays when the pattern changes
    is_last_look: bool = False  # the look is recorded even if the version is the known one, so that no other follows


@dataclass(frozen=True)
class Known:
    """What the lake has under one name: its newest version."""

    version: str
    checksum: str
    size: int
    checked_at: datetime  # when the origin was last recorded to have these bytes
    since: datetime  # when the name first arrived, or was last retracted
    is_doubtful: bool = False  # it is held, failed or retracted, so the origin may have a better one by now
    is_empty: bool = False


@dataclass(frozen=True)
class ListingRequest:
    """What the asker has and wants. An origin that pays a request for each file may leave the others out."""

    known: Mapping[str, Known] = field(default_factory=dict)  # by name
    only: Collection[str] | None = None
    one_will_do: bool = False
    is_polling: bool = False  # the asker comes back soon, so a second look at a period can wait
    # An origin's own notes on dated files, which the sensor keeps from one listing to the next.
    found: dict[str, str] = field(default_factory=dict)  # the version of each file that waits to be fetched
    missed: dict[str, datetime] = field(default_factory=dict)  # when a look last found nothing new

    def wants(self, name: str) -> bool:
        return self.only is None or name in self.only


def is_time_to_look(last_look: datetime, waiting_since: datetime, share: float) -> bool:
    """The longer nothing has come, the less often to ask: pause for this share of the time waited so far."""
    return datetime.now(UTC) >= last_look + min((last_look - waiting_since) * share, LONGEST_PAUSE)


class OriginError(UnavailableError):
    """The origin cannot be listed, or one of its files cannot be read."""

    def __init__(self, message: str, *, permanent: bool = False, pause: float = 0) -> None:
        super().__init__(message, permanent=permanent)
        self.pause = pause  # the seconds for which the origin asks to be left alone


class ChangingError(TallybookError):
    """The file changed or went away between listing and the end of its copy. The next run sees it anew."""


class Origin(Protocol):
    def listing(self) -> list[ListedFile]:
        """Every file that is there now."""

    def fetch(self, offer: ListedFile) -> Iterator[bytes]:
        """The bytes of exactly the listed version, or ChangingError."""
