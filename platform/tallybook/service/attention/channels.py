"""Sends a message by mail or to a webhook. What to send, and when, is decided elsewhere."""

import html
import json
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from http.client import HTTPException
from typing import Protocol
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from tallybook.config.base import from_environment
from tallybook.config.operations import Alerts, Email
from tallybook.errors import ConfigError, UnavailableError
from tallybook.service.attention.alert import Message

TIMEOUT = 10  # seconds


class Channel(Protocol):
    """A way to deliver a message. Both methods raise a TallybookError that is safe to show."""

    def send(self, message: Message) -> None: ...

    def probe(self) -> None:
        """Test the connection without sending a message."""


def channels_of(alerts: Alerts) -> dict[str, Channel]:
    channels: dict[str, Channel] = {}
    if alerts.email:
        channels["email"] = Mail(alerts.email)
    if alerts.webhook:
        channels["webhook"] = Webhook(alerts.webhook)
    return channels


class Mail:
    def __init__(self, settings: Email) -> None:
        self._settings = settings

    def send(self, message: Message) -> None:
        mail, sender = EmailMessage(), self._settings.sender
        # The header parser would decode `=?…?=` in a file's name, perhaps to a line break.
        mail["Subject"] = message.subject.replace("=?", "= ?")
        mail["From"], mail["To"], mail["Auto-Submitted"] = sender, ", ".join(self._settings.to), "auto-generated"
        mail["Date"], mail["Message-ID"] = formatdate(usegmt=True), make_msgid(domain=sender.partition("@")[2])
        mail.set_content(message.body, cte="quoted-printable")
        with self._session() as smtp:
            smtp.send_message(mail)

    def probe(self) -> None:
        with self._session() as smtp:
            smtp.ehlo_or_helo_if_needed()

    @contextmanager
    def _session(self) -> Iterator[smtplib.SMTP]:
        settings, verified = self._settings, ssl.create_default_context()
        host, port = from_environment(settings.host), settings.port
        try:
            with closing(
                smtplib.SMTP_SSL(host, port, timeout=TIMEOUT, context=verified)
                if settings.tls == "implicit"
                else smtplib.SMTP(host, port, timeout=TIMEOUT)
            ) as smtp:
                if settings.tls == "starttls":
                    smtp.starttls(context=verified)
                if settings.user and settings.password:
                    smtp.login(from_environment(settings.user), from_environment(settings.password))
                yield smtp
                with suppress(OSError):  # the mail has been taken, and must not be sent again
                    smtp.quit()
        except (OSError, ValueError) as error:
            raise UnavailableError(f"The mail server {host}:{port} {_why(error)}. Check `alerts.email`.") from None


class Webhook:
    def __init__(self, url: str) -> None:
        self._url = url

    def send(self, message: Message) -> None:
        # Escaping rules out Slack's <!channel> and <url|label>, and a code block every other kind of markup.
        text = html.escape(f"{message.subject}\n\n{message.body}", quote=False).replace("``", "`\u200b`\u200b")
        payload = {"text": f"```\n{text}\n```", "parse": "none", "unfurl_links": False, "unfurl_media": False}
        self._request("POST", json.dumps(payload).encode())

    def probe(self) -> None:
        self._request("HEAD", None)

    def _request(self, method: str, body: bytes | None) -> None:
        url = from_environment(self._url).strip()
        try:
            if urlsplit(url).scheme not in ("http", "https"):
                raise ConfigError("`alerts.webhook` should be a URL that starts with https://.")
            request = Request(url, body, {"Content-Type": "application/json", "User-Agent": "tallybook"}, method=method)
            build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()
        except (OSError, HTTPException, ValueError) as error:
            if body is None and isinstance(error, HTTPError):
                return  # the server answered, and it may refuse every method but POST
            raise UnavailableError(f"The webhook {_why(error)}. Check `alerts.webhook`.") from None


class _NoRedirects(HTTPRedirectHandler):
    """Refuses redirects. urllib would follow one with a GET, which loses the message and looks like success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _why(error: BaseException) -> str:
    """Describe an error in our own words, because a library's or a server's message may quote the URL or the login."""
    match error:
        case HTTPError():
            return f"answered with HTTP {error.code}"
        case URLError(reason=BaseException() as cause):
            return _why(cause)
        case ssl.SSLCertVerificationError():
            return "has a certificate that cannot be verified (SSL_CERT_FILE names a private authority's)"
        case smtplib.SMTPAuthenticationError():
            return "refused the login"
        case smtplib.SMTPNotSupportedError():
            return "does not offer STARTTLS, or a login"
        case smtplib.SMTPRecipientsRefused():
            return "refused the recipients"
        case smtplib.SMTPResponseException():
            return f"answered with {error.smtp_code}"
        case OSError():
            return f"cannot be reached: {(error.strerror or 'no answer').lower()}"
    return "cannot be used: its address, its login or its answer is malformed"
