import time
from typing import Any

from django.conf import settings
from django.core.cache import cache
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from tenants.auth.callers import address_of
from tenants.models import Account
from tenants.services.tokens import find_unexpired_token, require_valid_token
from turnwell.errors import InvalidToken, TooMany, Unauthenticated


class BearerAuthentication(BaseAuthentication):
    """Takes the portal's own tokens, and providers' JWT access tokens."""

    def authenticate(self, request: Request) -> tuple[Account, object]:
        scheme, *rest = request.headers.get("Authorization", "").split() or [""]
        if scheme.lower() != "bearer" or len(rest) != 1:
            raise Unauthenticated("Send an API token, as `Authorization: Bearer TOKEN`.")
        if rest[0].count(".") == 2 and rest[0].isascii():
            from tenants.auth.sso.bearer import AccessTokens

            return AccessTokens(address_of(request)).authenticate(request)[0], "jwt"
        if not (token := find_unexpired_token(rest[0])):
            raise InvalidToken
        warning = require_valid_token(token)
        view = getattr(request, "parser_context", {}).get("view")  # the MLflow routes pass a plain Django request
        if warning and view:
            view.headers["Turnwell-Warning"] = warning
        return token.account, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class AccountThrottle(BaseThrottle):
    """A count for each minute. DRF's own throttles keep a time for every request, which is slow at this rate."""

    def allow_request(self, request: Request, view: Any) -> bool:
        return self.allows(str(request.user.pk))

    def allows(self, who: str) -> bool:
        key = f"rate:{who}:{int(time.time() // 60)}"
        try:
            count = cache.incr(key)
        except ValueError:  # the minute's first request, or the cache has evicted the count
            count = 1
            cache.add(key, count, timeout=120)
        return count <= settings.API_REQUESTS_PER_MINUTE

    def require(self, who: str) -> None:
        if not self.allows(who):
            raise TooMany("There have been too many requests in this minute.", int(self.wait()) + 1)

    def wait(self) -> float:
        return 60 - time.time() % 60


AccountRate = AccountThrottle  # MOVED
