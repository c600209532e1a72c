"""A web server on loopback that does as a test says, and notes what it was asked."""

import json
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

DROP = object()  # in place of a reply: hang up


@dataclass
class Reply:
    body: object = b""  # bytes, text, or what is to be sent as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: str
    status: int | None = None


class Web:
    """`routes` maps a path to a Reply, its body, or a function of the request. A path's `faults` are served first."""

    def __init__(self, certificate=None):
        """With a certificate from trustme, the server speaks HTTPS."""
        self.routes, self.faults, self.requests, self.takes_head = {}, {}, [], True
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.web, self.url = self, f"http://127.0.0.1:{self._server.server_port}"
        if certificate:
            certificate.configure_cert(context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            self.url = self.url.replace("http:", "https:")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def asked(self):
        """Method, path and status of each request since the last call."""
        requests, self.requests = self.requests, []
        return [(request.method, request.path, request.status) for request in requests]

    def reply_to(self, request):
        if request.method == "HEAD" and not self.takes_head:
            return Reply(status=405)
        if request.method != "HEAD" and self.faults.get(request.path):
            return self.faults[request.path].pop(0)
        reply = self.routes.get(request.path, Reply(status=404))
        reply = reply(request) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) or reply is DROP else Reply(reply)
        for condition, stated in ("If-None-Match", "ETag"), ("If-Modified-Since", "Last-Modified"):
            if condition in request.headers and request.headers[condition] == reply.headers.get(stated):
                return Reply(status=304)
        return reply


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers.get("Expect") == "100-continue":
            self.handle_expect_100()
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), dict(self.headers), sent.decode())
        self.server.web.requests.append(request)
        if (reply := self.server.web.reply_to(request)) is DROP:
            return
        body = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
        body, request.status = body.encode() if isinstance(body, str) else body, reply.status
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(body)} | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_PUT = do_POST = do_GET

    def log_message(self, *_):
        pass
