"""Decides who may see the console, and which requests may change anything."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from tallybook.errors import UsageError

PASSWORD_VARIABLE = "TALLYBOOK_CONSOLE_PASSWORD"
SHORTEST_PASSWORD = 12
SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
TOKEN_COOKIE = "tallybook_token"


@dataclass(frozen=True)
class Access:
    """The rules of one running console. By default it serves this machine alone, with no login."""

    hosts: frozenset[str] = frozenset()  # the names that browsers may use, besides those of loopback
    password: str | None = field(default=None, repr=False)
    user_header: str | None = None
    proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    read_only: bool = False
    sign_out_url: str | None = None  # the proxy's
    # Every form carries a token, which another site cannot read. A browser keeps its first one in a cookie, so its
    # forms are good at any console behind the same proxy, and after a restart.
    token: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def check_host(self, request: Request) -> None:
        """Refuse an unknown Host, which is how another site would reach us through a name that it controls."""
        host = _host_name(request.headers.get("host", ""))
        if not (is_loopback(host) or host in self.hosts):
            raise HTTPException(
                421, "The console does not answer to this host name. Put its address in the setting console_url."
            )

    def user(self, request: Request) -> str | None:
        """Return whom a proxy has signed in, or None if no proxy does that. Refuse anyone else."""
        if not self.user_header:
            return None
        names = request.headers.getlist(self.user_header)
        if not (self._is_from_proxy(request) and len(names) == 1 and names[0]):
            raise HTTPException(403, "Open the console through its proxy, which signs you in.")
        return names[0].encode("latin-1").decode(errors="replace")

    def _is_from_proxy(self, request: Request) -> bool:
        return bool(request.client and any(ip_address(request.client.host) in proxy for proxy in self.proxies))

    def address_of(self, request: Request) -> str:
        """Return where a request comes from, as a trusted proxy tells it. One IPv6 network counts as one address."""
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()
        with suppress(ValueError):
            peer = request.client.host if request.client else ""
            address = ip_address(forwarded if forwarded and self._is_from_proxy(request) else peer)
            if isinstance(address, IPv6Address):
                return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
            return str(address)
        return ""

    def check_action(self, request: Request) -> None:
        """Refuse a POST to a read-only console, or one that the browser says comes from another site."""
        if self.read_only and request.scope["path"] not in (SIGN_IN, SIGN_OUT):
            raise HTTPException(403, "This console is read-only. Nothing was changed.")
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site:
            is_ours = site == "same-origin"
        else:  # browsers send Sec-Fetch-Site only over HTTPS and to loopback
            is_ours = origin is None or origin.partition("://")[2] == request.headers["host"]
        if not is_ours:
            raise HTTPException(403, "The console takes no action from another site's page. Nothing was changed.")

    def token_for(self, request: Request) -> str:
        return request.cookies.get(TOKEN_COOKIE) or self.token

    def check_token(self, request: Request, given: object) -> None:
        tokens = self.token, self.token_for(request)
        if not (isinstance(given, str) and any(secrets.compare_digest(given.encode(), t.encode()) for t in tokens)):
            raise HTTPException(403, "That form has expired. Nothing was changed. Go back, reload the page, and retry.")


def access_for(
    address: str,
    environment: Mapping[str, str],
    *,
    url: str | None = None,
    user_header: str | None = None,
    proxies: tuple[str, ...] = (),
    read_only: bool = False,
    sign_out_url: str | None = None,
) -> Access:
    """Return the rules for a console that listens on `address`. Raise if they would leave it open to a network."""
    password = environment.get(PASSWORD_VARIABLE) or None
    if bool(user_header) != bool(proxies) and not (password and proxies):
        raise UsageError("Give --user-header and --trusted-proxy together: only a proxy may say who is signed in.")
    if password and user_header:
        raise UsageError(f"Choose one login: unset {PASSWORD_VARIABLE}, or leave out --user-header.")
    if sign_out_url and not (user_header and sign_out_url.startswith(("/", "http://", "https://"))):
        raise UsageError("--sign-out-url goes with --user-header, and takes the proxy's path or URL for signing out.")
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
    return Access(frozenset(hosts), password, user_header, networks, read_only, sign_out_url)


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
