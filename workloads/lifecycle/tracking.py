"""How a training workload reports to the portal. What becomes of its reports is the experiments app's affair."""

from dataclasses import dataclass, field
from hmac import compare_digest

from django.conf import settings
from django.dispatch import Signal
from django.utils.crypto import salted_hmac
from django.utils.module_loading import import_string

from turnwell.errors import suggest
from workloads.backends.agent.config import ROUTE as AGENT_ROUTE
from workloads.backends.agent_setup import CHECKPOINT_DIR, METRICS_FILE
from workloads.backends.commands import VARIABLE, is_shell_text
from workloads.backends.plans import data_variable
from workloads.models import Attempt, Workload
from workloads.specs.shell_warnings import shell_text_warnings

TOKEN_PREFIX = "twa_"
ROUTES = "/api/2.0/", "/api/3.0/", AGENT_ROUTE  # all that an attempt's token is good for
_VARIABLES = [f"TURNWELL_{name}" for name in ("WORKLOAD", "ATTEMPT", "WORKER", "WORKERS", "PORT")]
_TRAINING_VARIABLES = [CHECKPOINT_DIR, METRICS_FILE]

# Sent with `workloads` inside the transaction that changes their state, or deletes them.
changed = Signal()


@dataclass(frozen=True)
class LaunchOverrides:
    """What an attempt has from earlier ones, and from its experiment."""

    earlier_steps: int = 0  # lines of metrics without a step are counted on from here
    wrapper: tuple[str, ...] = ()
    command: tuple[str, ...] = ()  # in place of the workload's
    env: dict[str, str] = field(default_factory=dict)
    secret_env: dict[str, str] = field(default_factory=dict, repr=False)
    masked: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # names and values, as in `Supplies`


def launch_overrides_for(attempt: Attempt) -> LaunchOverrides:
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


def mlflow_variables(attempt: Attempt, own: set[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The plain ones and the secret ones. A workload that names an MLflow server of its `own` is left to it."""
    if "MLFLOW_TRACKING_URI" in own:
        return {}, {}
    plain = {
        "MLFLOW_TRACKING_URI": settings.CALLBACK_URL or settings.PUBLIC_URL,
        "MLFLOW_RUN_ID": attempt.workload.key,
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "9",  # with which its client outlasts a portal that is away for 8 minutes
    }
    return plain, {"MLFLOW_TRACKING_TOKEN": token_of(attempt.key)}


def warnings_for(workload: Workload) -> list[str]:
    warnings = [workload.storage_problem] if workload.storage_problem else []
    if workload.is_final:
        return warnings
    if not settings.CALLBACK_URL and (workload.code_id or not workload.is_workspace):
        warnings.append(
            "There is no durable storage for checkpoints and outputs, and no metrics are recorded, because pods have "
            "no address at which to reach this portal. An administrator can set TURNWELL_CALLBACK_URL."
        )
    if not workload.trial and not workload.script:
        warnings += shell_text_warnings([*workload.command, *workload.args])
    return warnings + unknown_variables(workload)


def unknown_variables(workload: Workload) -> list[str]:
    """A mistyped $TURNWELL_NAME stays as it is, and the program would save into a folder of that name."""
    words = [*workload.command, *workload.args]
    asked = {
        match[1] or match[2]
        for index, word in enumerate(words)
        for match in VARIABLE.finditer(word)
        if not is_shell_text(words, index)
    }
    given = {*_TRAINING_VARIABLES * (not workload.is_workspace), *_VARIABLES, *workload.env}
    sources = tuple(data_variable(mount["source"]) for mount in workload.data)
    return [
        f"Its command has ${name}, which is not among its variables, and so is left as it is. {suggest(name, given)}"
        for name in sorted(asked - given)
        if not name.startswith(sources) and not workload.trial
    ]
