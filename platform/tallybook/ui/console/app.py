"""Puts the pages, the static files and the guard together."""

import pkgutil
from importlib import import_module
from threading import Semaphore, Thread

from anyio import CapacityLimiter
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from tallybook.project import Project
from tallybook.service.attention.inbox import SourceMemory
from tallybook.ui.console import pages
from tallybook.ui.console.access import Access
from tallybook.ui.console.guard import Guard
from tallybook.ui.console.login import PasswordLogin
from tallybook.ui.console.output_updates import OutputUpdates
from tallybook.ui.console.visit import Visit

# Each request has a thread, which costs little. A page that runs queries also needs one of the few engines, which
# bound the console's memory. So pages that run none, and decisions that wait, never queue behind a query.
THREADS, ENGINES = 100, 4


def create_app(project: Project, access: Access) -> ASGIApp:
    modules = [import_module(f"{pages.__name__}.{found.name}") for found in pkgutil.iter_modules(pages.__path__)]
    static = StaticFiles(packages=[("tallybook.ui.console", "static"), ("tallybook.ui.report", "page")])
    routes = [*(route for module in modules for route in module.ROUTES), Mount("/static", static)]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refusal})
    app.state.root, app.state.access = project.root, access
    app.state.memory, app.state.output_updates = SourceMemory(), OutputUpdates()
    # Parsing many configs takes seconds, so it starts before the first request.
    Thread(target=app.state.memory.configs.read, args=(project,), daemon=True).start()
    app.state.threads, app.state.engines = CapacityLimiter(THREADS), Semaphore(ENGINES)
    return Guard(PasswordLogin(app, access, access.password) if access.password else app, access)


def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = "There is no page at this address." if error.detail == "Not Found" else error.detail
    return Visit(request).problem(error.status_code, message)
