from typing import Any

from tenants.api.authentication import AccountThrottle
from turnwell.errors import Unauthenticated
from workloads.lifecycle.tracking import attempt_with
from workloads.models import Attempt


def attempt_of(request: Any) -> Attempt:
    """The one whose token the request has."""
    if not (attempt := attempt_with(request.headers.get("Authorization", "").removeprefix("Bearer "))):
        raise Unauthenticated("This is not a workload's token, or its attempt has ended.")
    AccountThrottle().require(attempt.key)
    return attempt
