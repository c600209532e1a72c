"""Shows a hook's error message only on the command line, since it may quote a cell or a secret."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SECRET_NAME = re.compile("TOKEN|SECRET|PASS|CREDENTIAL|KEY", re.IGNORECASE)
IN_URL = re.compile(r"(?<=://)[^/\s]*(?=@)|(?<=\S\?)\S*=\S*")  # a login, or a query
HIDDEN = "***"

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


@contextmanager
def showing_hook_messages(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def show_message(message: str) -> None:
    if listener := _listener.get():
        secrets = [value for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) > 3]
        for secret in sorted(secrets, key=len, reverse=True):
            message = message.replace(secret, HIDDEN)
        listener(IN_URL.sub(HIDDEN, message))
