from typing import Any

from tenants.api.authentication import AccountThrottle
from turnwell.errors import Unauthenticated
from workloads.lifecycle.attempt_tokens import attempt_for_token
from workloads.models import Attempt


def authenticate_attempt(request: Any) -> Attempt:
    """The one whose token the request has."""
    if not (attempt := attempt_for_token(request.headers.get("Authorization", "").removeprefix("Bearer "))):
        raise Unauthenticated("This is not a workload's token, or its attempt has ended.")
    AccountThrottle().require(attempt.key)
    return attempt


attempt_of = authenticate_attempt  # MOVED
