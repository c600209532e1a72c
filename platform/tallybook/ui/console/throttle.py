"""Slows down whoever guesses at the password, and nobody else for long."""

import time
from collections.abc import Hashable
from dataclasses import dataclass

import anyio
from starlette.exceptions import HTTPException

FREE_MISTAKES = 3
NAME_PAUSE, ADDRESS_PAUSE = 2.0, 1.0  # seconds between tries, once the free mistakes are used up
LONGEST_QUEUE = 8  # seconds
FORGOTTEN_AFTER = 900  # seconds without a mistake
MOST_REMEMBERED = 10_000


@dataclass
class _Record:
    mistakes: int = 0
    last_mistake: float = 0
    next_turn: float = 0


class Throttle:
    """A right password waits its turn too, or else a guesser could take any delay for a no.

    Each name at an address has a slow queue, which leads into the address's faster one. So a flood under one name
    leaves turns for colleagues at the same address, and a flood under many names is still slowed.
    """

    def __init__(self) -> None:
        self._records: dict[Hashable, _Record] = {}  # in order of their last mistakes

    async def wait_for_turn(self, address: str, name: str) -> None:
        """Raise if the queue is full. The caller then checks the password, and awaits nothing until it has."""
        for who, pause in ((address, name), NAME_PAUSE), (address, ADDRESS_PAUSE):
            record, now = self._records.get(who), time.monotonic()
            if record and record.mistakes >= FREE_MISTAKES and now < record.last_mistake + FORGOTTEN_AFTER:
                turn = max(record.next_turn, record.last_mistake + pause, now)
                if turn > now + LONGEST_QUEUE:
                    message = "Too many wrong passwords have come from your address. Try again in a few seconds."
                    raise HTTPException(429, message, {"Retry-After": str(LONGEST_QUEUE)})
                record.next_turn = turn + pause
                await anyio.sleep(turn - now)

    def note_mistake(self, address: str, name: str) -> None:
        now = time.monotonic()
        for who in (address, name), address:
            record = self._records.pop(who, _Record())
            record.mistakes = 1 + (record.mistakes if now < record.last_mistake + FORGOTTEN_AFTER else 0)
            record.last_mistake, self._records[who] = now, record
        while len(self._records) > MOST_REMEMBERED:
            del self._records[next(iter(self._records))]
