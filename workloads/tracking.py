"""How a training workload reports to the portal. What becomes of its reports is the experiments app's affair."""

from dataclasses import dataclass, field
from hmac import compare_digest

from django.conf import settings
from django.dispatch import Signal
from django.utils.crypto import salted_hmac
from django.utils.module_loading import import_string

from workloads.backends import courier
from workloads.models import Attempt, Workload

TOKEN_PREFIX = "twa_"
ROUTES = "/api/2.0/", "/api/3.0/", courier.ROUTE  # all that an attempt's token is good for

# Sent with `workloads` inside the transaction that changes their state, or deletes them.
changed = Signal()


@dataclass(frozen=True)
class Outfit:
    """What an attempt has from earlier ones, and from its experiment."""

    restores: bool = False  # there are checkpoints to fetch before it starts
    command: tuple[str, ...] = ()  # in place of the workload's
    env: dict[str, str] = field(default_factory=dict)
    secret_env: dict[str, str] = field(default_factory=dict, repr=False)


def outfit_for(attempt: Attempt) -> Outfit:
    return import_string(settings.OUTFITTER)(attempt)


def token_of(attempt_key: str) -> str:
    return f"{TOKEN_PREFIX}{attempt_key}_{salted_hmac('turnwell.attempt', attempt_key, algorithm='sha256').hexdigest()}"


def attempt_with(token: str) -> Attempt | None:
    """A token ends with its attempt."""
    key = token.removeprefix(TOKEN_PREFIX).partition("_")[0]
    if not token.isascii() or not compare_digest(token, token_of(key)):
        return None
    return Attempt.objects.select_related("workload__project").filter(key=key, ended_at=None).first()


def is_report(path: str, authorization: str) -> bool:
    """Whether a request claims to be a workload's. Its view checks that."""
    return path.startswith(ROUTES) and authorization.startswith(f"Bearer {TOKEN_PREFIX}")


def variables_for(attempt: Attempt, own: set[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The plain ones and the secret ones. A workload that names an MLflow server of its `own` is left to it."""
    url, token = settings.CALLBACK_URL or settings.PUBLIC_URL, token_of(attempt.key)
    plain, secret = {courier.URL: url}, {courier.TOKEN: token}
    if "MLFLOW_TRACKING_URI" not in own:
        # With 9 tries its client outlasts a portal that is away for eight minutes.
        plain |= {
            "MLFLOW_TRACKING_URI": url,
            "MLFLOW_RUN_ID": attempt.workload.key,
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "9",
        }
        secret["MLFLOW_TRACKING_TOKEN"] = token
    return plain, secret


def warnings_for(workload: Workload) -> list[str]:
    if settings.CALLBACK_URL or workload.is_workspace or workload.is_final:
        return []
    return [
        "There is no durable storage for checkpoints, and no metrics are recorded, because pods have no address at "
        "which to reach this portal. An administrator can set TURNWELL_CALLBACK_URL."
    ]
