"""How long-running work tells its caller what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Progress = Callable[[str], None]
ProgressFactory = Callable[[str], AbstractContextManager[Progress]]  # takes the name of the source or the mart


def silent(message: str) -> None:
    """Show no progress."""


def unwatched(about: str) -> AbstractContextManager[Progress]:
    """Show no progress for any source or mart."""
    return nullcontext(silent)
