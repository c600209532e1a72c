"""Serves the console on a port."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from tallybook.errors import UsageError
from tallybook.project import Project
from tallybook.ui.console.access import Access
from tallybook.ui.console.app import create_app


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        why = (error.strerror or "").partition(" (")[0].lower()
        raise UsageError(
            f"The console cannot listen on {host}, port {port}: {why}. Choose another port or address."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(project: Project, access: Access) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(project, access),
        access_log=False,  # a URL may hold a key's values
        log_config=None,
        proxy_headers=False,  # a trusted proxy is known by the address that really connected
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


@contextmanager
def in_background(project: Project, access: Access, listener: socket.socket) -> Iterator[str]:
    """Serve the console from a thread while the block runs, and yield its URL."""
    server, url = server_for(project, access), url_of(listener)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
