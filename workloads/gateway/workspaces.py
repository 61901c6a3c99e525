"""The ASGI application on a workspace's host name: who gets in."""

import secrets
from urllib.parse import parse_qsl

from django.http import parse_cookie
from django.utils.encoding import iri_to_uri

from tenants.auth.sessions import safe_redirect_path
from turnwell.errors import Forbidden, Refusal, Unauthenticated, Unavailable
from workloads.execution.web_tools import TOOL_ERRORS, Headers
from workloads.gateway import hosts
from workloads.gateway.access_watch import AccessWatch, Receive, Scope, Send, first_of
from workloads.gateway.proxy import Proxy
from workloads.gateway.tickets import COOKIE, ENTRY, AccessTicket

_NONCE_SECONDS = 1800  # long enough to sign in


class WorkspaceRequest:
    def __init__(self, key: str, scope: Scope, receive: Receive, send: Send) -> None:
        self.key, self.scope, self.receive, self.send = key, scope, receive, send
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.cookies = parse_cookie(
            "; ".join(value.decode("latin-1") for name, value in scope["headers"] if name == b"cookie")
        )
        self.is_socket = scope["type"] == "websocket"
        mode = self.headers.get("sec-fetch-mode") or (
            "navigate" if "text/html" in self.headers.get("accept", "") else ""
        )
        self.is_navigation = not self.is_socket and scope["method"] == "GET" and mode == "navigate"
        self.path = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")

    async def serve(self) -> None:
        proxy = Proxy(self.scope, self.receive, self.send, self.path)
        try:
            self.check_origin()
            if self.scope["path"] == hosts.ENTRY_PATH:
                await self.enter()
                return
            held = AccessTicket.opened(self.cookies.get(hosts.cookie_name("workspace"), ""), COOKIE)
            if held.workload != self.key:
                raise Unauthenticated("This cookie is another workspace's.")
            guard = AccessWatch(held, self.scope)
            await first_of(proxy.carry(await guard.admit()), guard.watch())
        except Refusal as refusal:
            await (proxy.cut_off() if proxy.has_answered else self.refuse(refusal))
        except TOOL_ERRORS:
            waiting = "The workspace's tool does not answer on its port. It may still be starting; its log says more."
            await (proxy.cut_off() if proxy.has_answered else self.reply(502, waiting, [(b"refresh", b"3")]))

    def check_origin(self) -> None:
        """Workspaces share a domain, so to a browser they are one site, and SameSite keeps nothing apart."""
        origin, site = self.headers.get("origin"), self.headers.get("sec-fetch-site", "none")
        is_own = origin == hosts.origin_of(self.key) if origin or self.is_socket else site in ("none", "same-origin")
        if not is_own and not self.is_navigation:
            raise Forbidden("A workspace takes calls only from its own pages.")

    async def enter(self) -> None:
        query = dict(parse_qsl(self.scope["query_string"].decode("latin-1")))
        try:
            held = AccessTicket.opened(query.get("pass", ""), ENTRY)
            if held.workload != self.key or held.nonce != self.cookies.get(hosts.cookie_name("nonce")):
                raise Unauthenticated("")
        except Unauthenticated:
            await self.reply(403, f"This link has run out, or is another browser's. Open {hosts.origin_of(self.key)}/")
            return
        lasting = hosts.cookie("workspace", AccessTicket(COOKIE, self.key, session=held.session).sealed())
        await self.redirect(iri_to_uri(safe_redirect_path(query.get("next"))), [lasting, hosts.cookie("nonce", "", 0)])

    async def refuse(self, refusal: Refusal) -> None:
        if not self.is_navigation or isinstance(refusal, Unavailable):
            await self.reply(refusal.status, refusal.detail)
            return
        # The portal's page lets them in, has them sign in, or says why not.
        known = self.cookies.get(hosts.cookie_name("nonce"), "")
        nonce = known if len(known) == 32 and known.isascii() and known.isalnum() else secrets.token_hex(16)
        page = hosts.opening_page(self.key, nonce=nonce, path=self.path.decode("latin-1"))
        await self.redirect(page, [hosts.cookie("nonce", nonce, _NONCE_SECONDS)])

    async def redirect(self, url: str, cookies: Headers) -> None:
        await self.reply(302, "", [(b"location", url.encode()), (b"referrer-policy", b"no-referrer"), *cookies])

    async def reply(self, status: int, text: str, headers: Headers | None = None) -> None:
        kind = "websocket.http.response" if self.is_socket else "http.response"
        plain = [(b"content-type", b"text/plain; charset=utf-8"), (b"x-content-type-options", b"nosniff")]
        await self.send(
            {
                "type": f"{kind}.start",
                "status": status,
                "headers": [*plain, (b"cache-control", b"no-store"), *(headers or [])],
            }
        )
        await self.send({"type": f"{kind}.body", "body": text.encode()})


Visit = WorkspaceRequest  # MOVED
