"""The ASGI application on a workspace's host name. It decides who gets in, and passes their requests to the proxy."""

import secrets
from collections.abc import Sequence
from urllib.parse import parse_qsl

from django.http import parse_cookie
from django.utils.encoding import iri_to_uri

from tenants.auth.sessions import safe_redirect_path
from turnwell.errors import Forbidden, Refusal, Unauthenticated, Unavailable
from workloads.execution.web_tools import TOOL_ERRORS, Headers
from workloads.gateway import hosts
from workloads.gateway.access_watch import AccessWatch, Receive, Scope, Send, race
from workloads.gateway.proxy import ToolProxy
from workloads.gateway.tickets import COOKIE, ENTRY, AccessTicket

_NONCE_SECONDS = 1800  # long enough to sign in
_TOOL_IS_DOWN = "The workspace's tool does not answer on its port. It may still be starting; its log says more."


class WorkspaceRequest:
    """One HTTP request, or one websocket, to the host of the workspace with this key."""

    def __init__(self, key: str, scope: Scope, receive: Receive, send: Send) -> None:
        self.key = key
        self.scope = scope
        self.receive = receive
        self.send = send
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        self.headers = dict(headers)
        self.cookies = parse_cookie("; ".join(value for name, value in headers if name == "cookie"))
        self.is_websocket = scope["type"] == "websocket"
        self.path = scope["raw_path"]
        if scope["query_string"]:
            self.path += b"?" + scope["query_string"]

    async def serve(self) -> None:
        proxy = ToolProxy(self.scope, self.receive, self.send, self.path)
        try:
            self._require_own_origin()
            if self.scope["path"] == hosts.ENTRY_PATH:
                await self._exchange_ticket_for_cookie()
                return
            ticket = AccessTicket.unseal(self._cookie("workspace"), COOKIE)
            if ticket.workload != self.key:
                raise Unauthenticated("This cookie is another workspace's.")
            access = AccessWatch(ticket, self.scope)
            target = await access.authorize()
            await race(proxy.forward(target), access.watch())
        except Refusal as refusal:
            if proxy.has_responded:
                await proxy.abort()
            else:
                await self._send_refusal(refusal)
        except TOOL_ERRORS:
            if proxy.has_responded:
                await proxy.abort()
            else:
                await self._respond(502, _TOOL_IS_DOWN, [(b"refresh", b"3")])

    @property
    def _is_navigation(self) -> bool:
        """Whether the browser is loading a page, and so can follow a redirect to the portal."""
        if self.is_websocket or self.scope["method"] != "GET":
            return False
        mode = self.headers.get("sec-fetch-mode")
        return mode == "navigate" if mode else "text/html" in self.headers.get("accept", "")

    def _cookie(self, purpose: str) -> str:
        return self.cookies.get(hosts.cookie_name(purpose), "")

    def _require_own_origin(self) -> None:
        """Workspaces share a domain, so to a browser they are one site, and SameSite cookies keep nothing apart."""
        origin = self.headers.get("origin")
        if origin or self.is_websocket:
            is_own_origin = origin == hosts.origin_of(self.key)
        else:
            is_own_origin = self.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if not is_own_origin and not self._is_navigation:
            raise Forbidden("A workspace takes calls only from its own pages.")

    async def _exchange_ticket_for_cookie(self) -> None:
        query = dict(parse_qsl(self.scope["query_string"].decode("latin-1")))
        try:
            ticket = AccessTicket.unseal(query.get("pass", ""), ENTRY)
        except Unauthenticated:
            ticket = None
        # A browser without the cookie must not match a ticket without a nonce, so a missing cookie is None here.
        nonce = self.cookies.get(hosts.cookie_name("nonce"))
        if not ticket or ticket.workload != self.key or ticket.nonce != nonce:
            message = f"This link has run out, or is another browser's. Open {hosts.origin_of(self.key)}/"
            await self._respond(403, message)
            return
        cookies = [
            hosts.set_cookie_header("workspace", AccessTicket(COOKIE, self.key, session=ticket.session).sealed()),
            hosts.set_cookie_header("nonce", "", max_age_seconds=0),
        ]
        await self._redirect(iri_to_uri(safe_redirect_path(query.get("next"))), cookies)

    async def _send_refusal(self, refusal: Refusal) -> None:
        """A page load goes to the portal instead, which lets the person in, has them sign in, or says why not."""
        if not self._is_navigation or isinstance(refusal, Unavailable):
            await self._respond(refusal.status, refusal.detail)
            return
        nonce = self._cookie("nonce")
        if not (len(nonce) == 32 and nonce.isascii() and nonce.isalnum()):
            nonce = secrets.token_hex(16)
        url = hosts.open_page_url(self.key, nonce=nonce, path=self.path.decode("latin-1"))
        await self._redirect(url, [hosts.set_cookie_header("nonce", nonce, max_age_seconds=_NONCE_SECONDS)])

    async def _redirect(self, url: str, cookies: Headers) -> None:
        await self._respond(302, "", [(b"location", url.encode()), (b"referrer-policy", b"no-referrer"), *cookies])

    async def _respond(self, status: int, text: str, extra_headers: Sequence[tuple[bytes, bytes]] = ()) -> None:
        event = "websocket.http.response" if self.is_websocket else "http.response"
        headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"x-content-type-options", b"nosniff"),
            (b"cache-control", b"no-store"),
            *extra_headers,
        ]
        await self.send({"type": f"{event}.start", "status": status, "headers": headers})
        await self.send({"type": f"{event}.body", "body": text.encode()})
