"""Authenticates a request that comes from inside a workload."""

from django.http import HttpRequest

from tenants.api.authentication import AccountThrottle
from turnwell.errors import Unauthenticated
from workloads.lifecycle.attempt_tokens import attempt_for_token
from workloads.models import Attempt


def authenticate_attempt(request: HttpRequest) -> Attempt:
    """The attempt whose token the request carries. Its requests are rate-limited like an account's."""
    attempt = attempt_for_token(request.headers.get("Authorization", "").removeprefix("Bearer "))
    if not attempt:
        raise Unauthenticated("This is not a workload's token, or its attempt has ended.")
    AccountThrottle().require(attempt.key)
    return attempt
