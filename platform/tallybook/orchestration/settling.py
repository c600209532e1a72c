"""How long a new file must stay unchanged before it counts as complete."""

import time
from pathlib import Path

from tallybook.adapters.origins.base import ListedFile
from tallybook.service.polling import is_open_for_writing

QUIET = 10  # seconds, as are the next two
QUIET_IF_CLOSED = 4
QUIET_IF_OPEN = 60  # some programs never close their files


def settles_at(listed: ListedFile, seen_at: float, *, is_local: bool, was_growing: bool) -> float:
    """Return the time from which a listing with this version of the file shows it to be complete.

    `seen_at` is when this version was first listed. A file that has been seen to grow gets no short wait, since
    its writer may close it between two writes.
    """
    is_open = is_open_for_writing(listed) if is_local else None
    if is_open is False and not was_growing:
        try:
            changed_at = Path(listed.address).stat().st_ctime  # unlike the mtime, no copy can set it back
        except OSError:
            changed_at = time.time()
        return min(changed_at, seen_at) + QUIET_IF_CLOSED
    return seen_at + (QUIET_IF_OPEN if is_open else QUIET)
