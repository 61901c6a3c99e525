import time
from typing import Any

from django.conf import settings
from django.core.cache import cache
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from tenants.models import Account
from tenants.services.tokens import account_for_token


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Account, str]:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise AuthenticationFailed("Send an API token, as `Authorization: Bearer TOKEN`.")
        account = account_for_token(secret.strip())
        if not account:
            raise AuthenticationFailed(
                "This token is wrong, expired or revoked. Make a new one on the API tokens page."
            )
        return account, "token"

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class AccountRate(BaseThrottle):
    """A count for each minute. DRF's own throttles keep a time for every request, which is slow at this rate."""

    def allow_request(self, request: Request, view: Any) -> bool:
        key = f"rate:{request.user.pk}:{int(time.time() // 60)}"
        cache.add(key, 0, timeout=120)
        return cache.incr(key) <= settings.API_REQUESTS_PER_MINUTE

    def wait(self) -> float:
        return 60 - time.time() % 60
