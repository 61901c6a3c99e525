"""A version: a signed record of what a response was based on, which its reader can then wait on.

It is given only with a successful response, and holds only for the same account with the same permissions. So a wait
needs no check of its own on what the caller may see, and any web process can serve it.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from django.core import signing
from django.http import HttpRequest, HttpResponseBase

from portal.live.routes import WATCHED_ROUTES, WatchedRoute
from portal.live.topics import SOURCES, Topic, read_digests
from tenants.auth.principal import Principal
from turnwell.watch_protocol import VERSION_HEADER, WATCH_HEADER


@dataclass(frozen=True)
class Version:
    text: str  # as the client has it
    digests: Mapping[Topic, str]
    expires_at: int  # a Unix timestamp
    budget: str
    cost_seconds: float  # the processor time that its response took

    def is_outdated(self, current: Mapping[Topic, str]) -> bool:
        """A topic that is missing from `current` has not been read, and counts as unchanged."""
        has_changed = any(current.get(topic, digest) != digest for topic, digest in self.digests.items())
        return has_changed or time.time() >= self.expires_at


def watched_route(request: HttpRequest) -> WatchedRoute | None:
    """None unless the request asks for a version, and its route has one."""
    if request.method != "GET" or WATCH_HEADER not in request.headers or not request.resolver_match:
        return None
    return WATCHED_ROUTES.get(request.resolver_match.view_name)


class PendingVersion:
    """Reads the topics before the view reads its rows, so that a change in between outdates the version."""

    def __init__(self, request: HttpRequest, route: WatchedRoute) -> None:
        self._route = route
        self._began_at = time.thread_time()
        self.digests = read_digests(topic_of(request) for topic_of in route.topics)

    def add_to(self, response: HttpResponseBase, principal: Principal) -> None:
        if response.status_code != 200:
            return
        digests = [[*topic, digest] for topic, digest in self.digests.items()]
        expires_at = int(time.time()) + self._route.lifetime_seconds
        cost_seconds = round(time.thread_time() - self._began_at, 3)
        fields = [digests, expires_at, self._route.budget, cost_seconds]
        response[VERSION_HEADER] = _signer_for(principal).sign_object(fields, compress=True)


def parse_version(text: str, principal: Principal) -> Version | None:
    """None for one that was not given to this caller, or whose reader's permissions have changed since."""
    try:
        rows, expires_at, budget, cost_seconds = _signer_for(principal).unsign_object(text)
    except signing.BadSignature:
        return None
    digests = {Topic(source, key): digest for source, key, digest in rows}
    if any(topic.source not in SOURCES for topic in digests):  # Another release has made it, during an upgrade.
        return None
    return Version(text, digests, expires_at, budget, cost_seconds)


def _signer_for(principal: Principal) -> signing.Signer:
    held = sorted(
        (scoped.path, sorted(map(str, scoped.permissions)), scoped.opens_contents)
        for scoped in principal.scoped_permissions
    )
    return signing.Signer(salt=f"live:{principal.name}:{held}")
