"""Decides who may see the console, and which requests may change anything."""

import base64
import binascii
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from tallybook.errors import UsageError

PASSWORD_VARIABLE = "TALLYBOOK_CONSOLE_PASSWORD"
SHORTEST_PASSWORD = 12


@dataclass(frozen=True)
class Access:
    """The rules of one running console. By default it serves this machine alone, with no login."""

    hosts: frozenset[str] = frozenset()  # the names that browsers may use, besides those of loopback
    password: str | None = field(default=None, repr=False)
    user_header: str | None = None
    proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    read_only: bool = False
    # Every form carries this token. Another site cannot read our pages, so it cannot learn it.
    token: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def check_host(self, request: Request) -> None:
        """Refuse an unknown Host, which is how another site would reach us through a name that it controls."""
        host = _host_name(request.headers.get("host", ""))
        if not (is_loopback(host) or host in self.hosts):
            raise HTTPException(
                421, "The console does not answer to this host name. Put its address in the setting console_url."
            )

    def user(self, request: Request) -> str | None:
        """Return the name of whoever is signed in, or None if there is no login. Refuse anyone else."""
        if self.user_header:
            names = request.headers.getlist(self.user_header)
            peer = request.client and ip_address(request.client.host)
            if not (peer and any(peer in proxy for proxy in self.proxies) and len(names) == 1 and names[0]):
                raise HTTPException(403, "Open the console through its proxy, which signs you in.")
            return names[0].encode("latin-1").decode(errors="replace")
        if self.password:
            name, password = _basic_login(request.headers.get("authorization", ""))
            if not (secrets.compare_digest(password.encode(), self.password.encode()) and name):
                challenge = {"WWW-Authenticate": 'Basic realm="Tallybook", charset="UTF-8"'}
                raise HTTPException(401, "Sign in with your own name and the console's password.", challenge)
            return name
        return None

    def check_action(self, request: Request) -> None:
        """Refuse a POST to a read-only console, or one that the browser says comes from another site."""
        if self.read_only:
            raise HTTPException(403, "This console is read-only. Nothing was changed.")
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site:
            is_ours = site == "same-origin"
        else:  # browsers send Sec-Fetch-Site only over HTTPS and to loopback
            is_ours = origin is None or origin.partition("://")[2] == request.headers["host"]
        if not is_ours:
            raise HTTPException(403, "The console takes no action from another site's page. Nothing was changed.")

    def check_token(self, given: object) -> None:
        if not (isinstance(given, str) and secrets.compare_digest(given.encode(), self.token.encode())):
            raise HTTPException(
                403, "That page was opened before the console last started. Nothing was changed. Reload it, and retry."
            )


def access_for(
    address: str,
    environment: Mapping[str, str],
    *,
    url: str | None = None,
    user_header: str | None = None,
    proxies: tuple[str, ...] = (),
    read_only: bool = False,
) -> Access:
    """Return the rules for a console that listens on `address`. Raise if they would leave it open to a network."""
    password = environment.get(PASSWORD_VARIABLE) or None
    if bool(user_header) != bool(proxies):
        raise UsageError("Give --user-header and --trusted-proxy together: only a proxy may say who is signed in.")
    if password and user_header:
        raise UsageError(f"Choose one login: unset {PASSWORD_VARIABLE}, or leave out --user-header.")
    if password and len(password) < SHORTEST_PASSWORD:
        raise UsageError(f"{PASSWORD_VARIABLE} is too short. Use at least {SHORTEST_PASSWORD} characters.")
    has_login = bool(password or user_header)
    if not (has_login or is_loopback(address)):
        raise UsageError(
            f"The console shows your data, so it needs a login to listen on {address or 'every address'}. "
            f"Set {PASSWORD_VARIABLE}, or give --user-header and --trusted-proxy."
        )
    try:
        networks = tuple(ip_network(proxy) for proxy in proxies)
    except ValueError as error:
        raise UsageError(f"--trusted-proxy takes an address, or a network such as 10.0.0.0/24: {error}.") from None
    if any(network.prefixlen == 0 for network in networks):
        raise UsageError("That --trusted-proxy would let anyone say who they are. Give the proxy's own address.")
    # Without a login, a proxy that forwards a public name to loopback must not be served.
    hosts = {address.lower(), urlsplit(url or "").hostname or ""} - {""} if has_login else set()
    return Access(frozenset(hosts), password, user_header, networks, read_only)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(header: str) -> str:
    try:
        parts = urlsplit(f"//{header}")
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.netloc == header and "@" not in header else ""


def _basic_login(header: str) -> tuple[str, str]:
    scheme, _, encoded = header.partition(" ")
    try:
        name, _, password = base64.b64decode(encoded).decode().partition(":")
    except (binascii.Error, ValueError):
        return "", ""
    return (name.strip(), password) if scheme.lower() == "basic" else ("", "")
