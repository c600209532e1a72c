"""The middleware that signs people in with the shared password, and out again."""

import base64
import binascii
import hashlib
import re
import secrets
import time
from contextlib import suppress
from urllib.parse import quote, urlsplit

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tallybook.ui.console.access import SIGN_IN, SIGN_OUT, Access
from tallybook.ui.console.guard import limited
from tallybook.ui.console.templating import TEMPLATES
from tallybook.ui.console.throttle import Throttle

COOKIE = "tallybook_session"
SESSION_SECONDS = 12 * 3600
LONGEST_NAME, LARGEST_FORM = 100, 30_000


class PasswordLogin:
    """A browser gets a signed cookie, which every console with this password accepts. A script sends Basic auth."""

    def __init__(self, app: ASGIApp, access: Access, password: str) -> None:
        self._app, self._access, self._password = app, access, password
        # The key is slow to derive, so that a stolen cookie is of little help in guessing the password.
        key = hashlib.scrypt(password.encode(), salt=b"tallybook console", n=2**14, r=8, p=1)
        self._sessions, self._throttle = URLSafeTimedSerializer(key), Throttle()
        self._ended: dict[str, float] = {}  # the sessions that were signed out here, and when each expires anyway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if request.method == "POST" and scope["path"] in (SIGN_IN, SIGN_OUT):
            answer: ASGIApp = await self._sign_in(request) if scope["path"] == SIGN_IN else self._sign_out(request)
        elif scope["path"] == SIGN_IN:
            answer = _form(200, "/")
        elif scope["path"].startswith("/static/") or await self._admits(request):
            answer = self._app
        elif "text/html" in request.headers.get("accept", ""):
            is_action = request.method == "POST"
            message = "You are signed out, so nothing was changed. Sign in, and send the form again." * is_action
            answer = _form(401, _page_of(request), message=message)
        else:
            challenge = {"WWW-Authenticate": 'Basic realm="Tallybook", charset="UTF-8"'}
            is_browser = "sec-fetch-site" in request.headers  # it would keep a Basic login until it is closed
            message = "Sign in with your own name and the console's password."
            raise HTTPException(401, message, None if is_browser else challenge)
        await answer(scope, receive, send)

    async def _admits(self, request: Request) -> bool:
        if session := self._session(request):
            request.state.user = session[0]
        elif (login := _basic_login(request)) and await self._is_right(request, *login):
            request.state.user = login[0]
        return bool(request.state.user)

    def _session(self, request: Request) -> tuple[str, str] | None:
        """Return the name and the id of the request's session, unless that is forged, expired or ended."""
        with suppress(BadData):
            name, session = self._sessions.loads(request.cookies.get(COOKIE, ""), max_age=SESSION_SECONDS)
            return None if session in self._ended else (name, session)
        return None

    async def _is_right(self, request: Request, name: str, password: str) -> bool:
        guesser = self._access.address_of(request), name[:LONGEST_NAME]
        await self._throttle.wait_for_turn(*guesser)
        if not (is_right := secrets.compare_digest(password.encode(), self._password.encode())):
            self._throttle.note_mistake(*guesser)
        return is_right

    async def _sign_in(self, request: Request) -> Response:
        async with limited(request, LARGEST_FORM).form(max_files=0, max_fields=10) as form:
            name, password, page = (str(form.get(field, "")) for field in ("name", "password", "next"))
        page = page if re.fullmatch(r"/(?![/\\])[!-~]*", page) else "/"  # never another site's
        if not 0 < len(name := name.strip()) <= LONGEST_NAME:
            return _form(400, page, name, f"Give your own name, in up to {LONGEST_NAME} characters.")
        try:
            if not await self._is_right(request, name, password):
                return _form(401, page, name, "That is not the console's password.")
        except HTTPException as refusal:
            return _form(refusal.status_code, page, name, refusal.detail)
        response, cookie = RedirectResponse(page, 303), self._sessions.dumps([name, secrets.token_urlsafe(12)])
        is_tls = request.headers.get("origin", "").startswith("https:")  # a proxy in front speaks it
        response.set_cookie(COOKIE, cookie, SESSION_SECONDS, secure=is_tls, httponly=True)
        return response

    def _sign_out(self, request: Request) -> Response:
        if session := self._session(request):
            self._ended = {other: end for other, end in self._ended.items() if end > time.time()}
            self._ended[session[1]] = time.time() + SESSION_SECONDS
        response = RedirectResponse(SIGN_IN, 303)
        response.delete_cookie(COOKIE)
        return response


def _form(status: int, page: str, name: str = "", message: str = "") -> Response:
    """Return the sign-in page, which says nothing of the project. `page` is where it leads."""
    form = TEMPLATES.get_template("sign_in.html")
    return HTMLResponse(form.render(next=page, name=name, message=message, longest=LONGEST_NAME), status)


def _page_of(request: Request) -> str:
    """Return the address of the page that was asked for, or of the one whose form was sent."""
    path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    if request.method == "POST":
        with suppress(ValueError):
            path, query = urlsplit(request.headers.get("referer", "/"))[2:4]
    return f"{path}?{query}" if query else path


def _basic_login(request: Request) -> tuple[str, str] | None:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        name, _, password = base64.b64decode(encoded).decode().partition(":")
    except (binascii.Error, ValueError):
        return None
    return (name.strip(), password) if scheme.lower() == "basic" and name.strip() else None
