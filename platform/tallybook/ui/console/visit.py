"""Turns a plain function into a page, which runs in a worker thread and has the stores only while it runs."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlencode

from anyio import to_thread
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from tallybook.errors import (
    BusyError,
    LockTimeoutError,
    TallybookError,
    UnavailableError,
    UsageError,
    plain_system_errors,
)
from tallybook.project import Project, Stores
from tallybook.service.read.dashboards import dashboards
from tallybook.ui.console.access import Access
from tallybook.ui.console.guard import limited
from tallybook.ui.console.templating import TEMPLATES

LARGEST_FORM, LARGEST_UPLOAD = 100_000, 100_000_000  # bytes
LONGEST_QUERY, LONGEST_FOLLOW_UP = 60, 5  # seconds
# Seconds that a page waits for a lock if it can do without the data, for one if it cannot, and for a free engine.
SHORT_WAIT, LONGEST_WAIT, LONGEST_QUEUE = 0.3, 1, 10
LARGEST_NUMBER = 10**12
MOST_MARTS_PARSED = 50

T = TypeVar("T")
log = logging.getLogger(__name__)


class EarlyAnswer(Exception):
    """Ends a page's function from within, with a response such as an export."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Visit:
    """One request, with all that a page needs to answer it. Templates know it as `visit`."""

    def __init__(self, request: Request, form: FormData | None = None) -> None:
        self.request, self.form = request, form or FormData()
        self.path, self.query = request.path_params, request.query_params
        self.access: Access = request.app.state.access
        self.user: str | None = request.state.user  # None if the console has no login
        self.token = self.access.token_for(request)  # for the page's forms
        self.exits = ExitStack()  # it is closed when the page's function returns
        self.timed_out = False
        self.slips: dict[str, str] = {}  # what is wrong with each field, which the page shows beside it
        # Work that an action has left to the background. Its answer waits a little for that, and other pages do not.
        self.follow_up: threading.Thread | None = None

    @cached_property
    def patient_project(self) -> Project:
        """The project as its files are now. It waits for a lock for as long as its settings say."""
        return Project(self.request.app.state.root)

    @cached_property
    def project(self) -> Project:
        """The project for a page, which hardly waits for a lock: it says that it is waiting, and reloads itself."""
        return self.patient_project.waiting_at_most(SHORT_WAIT)

    @cached_property
    def stores(self) -> Stores:
        """The stores, opened for reading at first use."""
        engines = self.request.app.state.engines
        if not engines.acquire(timeout=LONGEST_QUEUE):
            raise BusyError("The console is busy with other pages.")
        self.exits.callback(engines.release)
        stores = self.exits.enter_context(self.patient_project.waiting_at_most(LONGEST_WAIT).open_stores())
        self.exits.enter_context(self._time_limit(stores))
        return stores

    @contextmanager
    def _time_limit(self, stores: Stores) -> Iterator[None]:
        finished = threading.Event()

        def watch() -> None:
            pause: float = LONGEST_QUERY
            while not finished.wait(pause):
                self.timed_out, pause = True, 0.05  # an interrupt between two queries has no effect, so it is repeated
                stores.warehouse.interrupt()
                stores.engine.db.interrupt()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()

    @property
    def is_upload(self) -> bool:
        """Whether the page shows a file that came with the request, so that another view must send it again."""
        return any(isinstance(value, UploadFile) for value in self.form.values())

    def number(self, name: str, default: int = 1) -> int:
        """Return a positive whole number from the query string, such as `page`."""
        text = self.query.get(name) or str(default)
        if not (text.isdecimal() and len(text) < 20 and 0 < int(text) < LARGEST_NUMBER):
            raise UsageError(f"In this address, {name} has to be a whole number from 1.")
        return int(text)

    @contextmanager
    def checking(self, field: str) -> Iterator[None]:
        """Keep a UsageError of the block as the slip of a field, and go on after the block."""
        try:
            yield
        except UsageError as error:
            self.slips[field] = str(error)

    def field(self, name: str, parse: Callable[[str], T], *, strip: bool = True) -> T | None:
        """Return a parsed field of the query string, or None if it is empty or has a slip. `ui.field` draws it."""
        text = self.query.get(name, "")
        with self.checking(name):
            if text := text.strip() if strip else text:
                return parse(text)
        return None

    def url(self, **changes: object) -> str:
        """Return this page's URL with some parameters changed. None removes one, and a list repeats it."""
        kept = [(name, value) for name, value in self.query.multi_items() if name not in changes]
        given = [(name, value) for name, value in changes.items() if value is not None]
        return "?" + urlencode([*kept, *given], doseq=True)

    def render(self, template: str, /, status_code: int = 200, **context: Any) -> HTMLResponse:
        status_code = 400 if self.slips and status_code == 200 else status_code
        text = TEMPLATES.get_template(template).render(visit=self, **context)
        return HTMLResponse(text, status_code, {"Retry-After": "2"} if status_code == 503 else None)

    def redirect(self, url: str) -> RedirectResponse:
        """Answer an action with the page to see next, so that a reload does not repeat the action."""
        return RedirectResponse(url, 303)

    @property
    def navigation(self) -> tuple[str, list[str], list[str]]:
        """The names of the project, its sources and its marts. An error page has them too, if they can be read."""
        try:
            marts = [paths[0].stem for paths in self.project.mart_files.values()]
            return self.project.root.name, self.project.source_names, marts
        except (TallybookError, OSError):
            return "", [], []

    @cached_property
    def dashboard_titles(self) -> list[str]:
        """The dashboards that configs name, for the menu. If there are many marts, none is parsed and none listed."""
        if not 0 < len(self.navigation[2]) <= MOST_MARTS_PARSED:
            return []
        return [title for title, marts in dashboards(self.project).items() if any(mart.dashboard for mart in marts)]

    def problem(self, status: int, message: str, title: str | None = None, *, reloads: bool = False) -> Response:
        title = title or HTTPStatus(status).phrase
        return self.render("problem.html", status, title=title, message=message, reloads=reloads)


View = Callable[[Visit], Response]


def page(path: str, view: View) -> Route:
    """Return the route of a page that changes nothing."""

    async def endpoint(request: Request) -> Response:
        return await _in_worker(view, Visit(request))

    return Route(path, endpoint, methods=["GET"])


def action(path: str, view: View, *, upload: bool = False) -> Route:
    """Return the route of a form that the `post_form` macro made. With `upload`, `visit.form` may hold one file."""

    async def endpoint(request: Request) -> Response:
        body = limited(request, LARGEST_UPLOAD if upload else LARGEST_FORM)
        async with body.form(max_files=int(upload), max_fields=100) as form:
            visit = Visit(request, form)
            visit.access.check_token(request, form.get("token"))
            response = await _in_worker(view, visit)
        if visit.follow_up:
            await to_thread.run_sync(visit.follow_up.join, LONGEST_FOLLOW_UP)
        return response

    return Route(path, endpoint, methods=["POST"])


async def _in_worker(view: View, visit: Visit) -> Response:
    return await to_thread.run_sync(_answer, view, visit, limiter=visit.request.app.state.threads)


def _answer(view: View, visit: Visit) -> Response:
    try:
        with plain_system_errors(), visit.exits:
            return view(visit)
    except EarlyAnswer as answer:
        return answer.response
    except HTTPException:
        raise
    except (Exception, KeyboardInterrupt) as error:  # the engine reports an interrupted query as Ctrl-C
        return _explain(visit, error)


def _explain(visit: Visit, error: BaseException) -> Response:
    if visit.timed_out:
        message = f"The query was stopped after {LONGEST_QUERY} s. Ask for less, or use `tallybook sql`."
        return visit.problem(504, message, "That took too long")
    if isinstance(error, LockTimeoutError):
        reloads = visit.request.method != "POST"
        then = (
            "When that has finished, this page will appear, or your download will start, by itself."
            if reloads
            else "Nothing was done. Send it again in a moment."
        )
        message = f"A load, a query or another program is using the data. {then}"
        return visit.problem(503, message, "Waiting for a load", reloads=reloads)
    if isinstance(error, UsageError):
        return visit.problem(400, str(error), "That cannot be done" if visit.form else "That cannot be shown")
    if isinstance(error, TallybookError):
        return visit.problem(503 if isinstance(error, UnavailableError) else 500, str(error), "Something is in the way")
    # The message of an unexpected error may quote a cell, so only the page shows it.
    log.error("%s in the console:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return visit.problem(500, f"{type(error).__name__}: {error}", "Tallybook has a fault")
