"""The middleware that every request passes: it applies the access rules and the size limits."""

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tallybook.ui.console.access import TOKEN_COOKIE, Access

LONGEST_URL = 8_000  # bytes
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # a URL may hold a key's values
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
                is_signed_in = not self._access.password or scope.get("state", {}).get("user")
                is_page = headers.get("content-type", "").startswith("text/html")
                if is_page and is_signed_in and TOKEN_COOKIE not in request.cookies:
                    headers.append("Set-Cookie", f"{TOKEN_COOKIE}={self._access.token}; Path=/; HttpOnly; SameSite=Lax")
            await send(message)

        try:
            self._admit(request)
            await self._app(scope, receive, send_with_headers)
        except HTTPException as refusal:  # plain text, since a page would name the project's sources
            await PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)(
                scope, receive, send_with_headers
            )

    def _admit(self, request: Request) -> None:
        self._access.check_host(request)
        request.state.user = self._access.user(request)
        if len(request.scope["path"]) + len(request.scope["query_string"]) > LONGEST_URL:
            raise HTTPException(414, "This address is too long.")
        if request.method not in ("GET", "HEAD"):
            self._access.check_action(request)


def limited(request: Request, most: int) -> Request:
    """Return the request with a body that cannot be read beyond `most` bytes, whatever length it declares."""
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > most:
            raise HTTPException(413, f"That is more than the {most / 1e6:g} MB that this page takes. Nothing was kept.")
        return message

    return Request(request.scope, receive)
