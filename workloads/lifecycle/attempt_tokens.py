"""The token with which an attempt reports to the portal. It is an HMAC of the attempt's key, so it is never stored."""

from hmac import compare_digest

from django.utils.crypto import salted_hmac

from workloads.backends.agent.config import ROUTE as AGENT_ROUTE
from workloads.models import Attempt

TOKEN_PREFIX = "twa_"
_ROUTES = "/api/2.0/", "/api/3.0/", AGENT_ROUTE  # An attempt's token is valid only for MLflow's API and the agent's.


def attempt_token(attempt_key: str) -> str:
    signature = salted_hmac("turnwell.attempt", attempt_key, algorithm="sha256").hexdigest()
    return f"{TOKEN_PREFIX}{attempt_key}_{signature}"


def attempt_for_token(token: str) -> Attempt | None:
    """None if the token is wrong, or if its attempt has ended."""
    key = token.removeprefix(TOKEN_PREFIX).partition("_")[0]
    if not token.isascii() or not compare_digest(token, attempt_token(key)):
        return None
    return Attempt.objects.select_related("workload__project").filter(key=key, ended_at=None).first()


def has_attempt_token(path: str, authorization: str) -> bool:
    """Whether a request claims to come from an attempt. The view still has to verify the token."""
    return path.startswith(_ROUTES) and authorization.startswith(f"Bearer {TOKEN_PREFIX}")
