"""Every error that Tallybook raises on purpose. Their messages are written for the user."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class TallybookError(Exception):
    """The root of Tallybook's errors. A message says what happened and what to do, with no cell value or secret."""

    exit_code = 1


class UsageError(TallybookError):
    """A command was asked for something that does not exist or makes no sense."""

    exit_code = 2


class ConfigError(UsageError):
    """A mistake in a source's config or in the project's settings."""


class NotWriterError(UsageError):
    """A project was about to change a source that another project writes."""


class QueryError(UsageError):
    """A user's SQL failed. If it failed on the data, its message is the one kind that may quote a value."""

    def __init__(self, message: str, *, is_about_data: bool, placed: Callable[[str], str] = str) -> None:
        """`placed` adds to a message where in its config the query has failed."""
        super().__init__(placed(message))
        self.is_about_data = is_about_data
        self.without_values = placed(
            "The query failed on a value. `tallybook preview` shows which." if is_about_data else message
        )


class UnavailableError(TallybookError):
    """A fault outside the data, such as a lock or a lost connection. It is retried unless it is `permanent`."""

    def __init__(self, message: str, *, permanent: bool = False) -> None:
        super().__init__(message)
        self.permanent = permanent  # someone has to act first, as with a refused login


class LockTimeoutError(UnavailableError):
    """Someone has held a lock for longer than the `wait` setting. It may be anyone, such as an open transaction."""


class BusyError(LockTimeoutError):
    """The lock is one that loads take turns with, so whoever has it is presumably doing the work."""


class UnreadableError(TallybookError):
    """A delivery's bytes cannot be read as a table. Only that delivery fails."""


class StoreError(TallybookError):
    """The lake, the ledger or the warehouse is in a state from which it is not safe to continue."""


class StagedLostError(StoreError):
    """A staged file is missing or damaged. It can be made again from the raw file."""


class RevisionRefusedError(StoreError):
    """The warehouse has rolled back a transaction. It might accept the same deliveries in smaller ones."""


class NotAcceptableError(TallybookError):
    """A delivery cannot be loaded even if a person accepts it."""


class RebuildRefusedError(TallybookError):
    """A changed config would take loaded data out of the history, and nobody has confirmed that."""


class NewRulesError(RebuildRefusedError):
    """This release's reading rules would change a history that an earlier one made, and nobody has confirmed that."""


@contextmanager
def plain_system_errors() -> Iterator[None]:
    """Turn an OSError, such as a full disk or a missing permission, into a message with no traceback."""
    try:
        yield
    except BrokenPipeError:
        raise  # the program that reads our output has closed it
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise UnavailableError(
            f"{error.strerror or error}{place}. Nothing is lost: mend that, and run again."
        ) from error


@contextmanager
def recording_errors(errors: list[TallybookError]) -> Iterator[None]:
    """Add the block's error to a list and go on, so that one source or mart does not stop the next."""
    try:
        with plain_system_errors():
            yield
    except TallybookError as error:
        errors.append(error)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest of `choices`, or else lists them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {some(by_lower.values(), 20)}." if by_lower else "There are none."


def some(items: Iterable[str], most: int = 10) -> str:
    """Join items for a message, showing only the first `most` and a count of the rest."""
    listed = list(items)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
