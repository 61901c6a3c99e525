"""How the API learns who is calling, and limits how often they may call."""

from django.conf import settings
from django.core.cache import cache
from django.utils import timezone
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from tenants.auth.callers import address_of, keep_token_validity
from tenants.models import Account
from tenants.services.tokens import find_unexpired_token, invalid_token_error, require_valid_token
from turnwell.errors import TooMany, Unauthenticated


class BearerAuthentication(BaseAuthentication):
    """Takes the portal's own tokens, and providers' JWT access tokens."""

    def authenticate(self, request: Request) -> tuple[Account, object]:
        words = request.headers.get("Authorization", "").split()
        if len(words) != 2 or words[0].lower() != "bearer":
            raise Unauthenticated("Send an API token, as `Authorization: Bearer TOKEN`.")
        secret = words[1]
        if secret.count(".") == 2 and secret.isascii():
            from tenants.auth.sso.bearer import AccessTokenAuthentication

            account, _ = AccessTokenAuthentication(address_of(request)).authenticate(request)
            return account, "jwt"
        token = find_unexpired_token(secret)
        if not token:
            raise invalid_token_error(secret)
        validity = require_valid_token(token)
        keep_token_validity(request, validity)
        warning = validity.lapse_warning(token)
        view = getattr(request, "parser_context", {}).get("view")  # the MLflow routes pass a plain Django request
        if warning and view:
            view.headers["Turnwell-Warning"] = warning
        return token.account, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: object) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class AccountThrottle(BaseThrottle):
    """Keeps one count a minute. DRF's own throttles keep the time of every request, which is slow at this rate."""

    def allow_request(self, request: Request, view: object) -> bool:
        return self.allows(str(request.user.pk))

    def allows(self, caller: str) -> bool:
        key = f"rate:{caller}:{int(timezone.now().timestamp() // 60)}"
        try:
            count = cache.incr(key)
        except ValueError:  # the minute's first request, or the cache has evicted the count
            count = 1
            cache.add(key, count, timeout=120)
        return count <= settings.API_REQUESTS_PER_MINUTE

    def require(self, caller: str) -> None:
        if not self.allows(caller):
            raise TooMany("There have been too many requests in this minute.", int(self.wait()) + 1)

    def wait(self) -> float:
        return 60 - timezone.now().timestamp() % 60
