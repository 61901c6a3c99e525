"""Builds the agent's configuration from a plan. Each backend supplies only where the folders are."""

import posixpath

from workloads.backends.agent.config import HOME, OUTPUTS, AgentConfig, OutputFolder
from workloads.backends.agent.tensorboard_sync import SERVER_FILE, SERVER_VARIABLE, tensorboard_dir
from workloads.backends.plans import CODE_FOLDER, AttemptPlan

CHECKPOINT_DIR_VARIABLE = "TURNWELL_CHECKPOINT_DIR"
METRICS_FILE_VARIABLE = "TURNWELL_METRICS_FILE"
INPUTS_DIR_VARIABLE = "TURNWELL_INPUTS_DIR"
_MLFLOW_CA_VARIABLE = "MLFLOW_TRACKING_SERVER_CERT_PATH"


def is_inside_code(working_dir: str) -> bool:
    """Whether a working folder lies in the code folder. An empty one does, since that is the default with code."""
    folder = posixpath.normpath(working_dir or CODE_FOLDER)
    return f"{folder}/".startswith(f"{CODE_FOLDER}/")


def working_dir_in_code(plan: AttemptPlan) -> str | None:
    """The working folder, relative to the code folder. None if it lies elsewhere."""
    if not plan.code or not is_inside_code(plan.working_dir):
        return None
    return posixpath.relpath(plan.working_dir or CODE_FOLDER, CODE_FOLDER)


def build_agent_config(
    plan: AttemptPlan,
    *,
    state_dir: str,
    reports_dir: str,
    checkpoint_dir: str,
    run_dir: str,
    code_dir: str,
    inputs_dir: str,
    working_dir: str,
    home_dir: str,
) -> AgentConfig:
    """The folders are as the agent sees them. `working_dir` is empty if only the program's container has it."""
    storage = plan.inputs.storage
    outputs = []
    if storage.outputs:
        outputs.append(OutputFolder(OUTPUTS, working_dir, patterns=list(storage.outputs)))
    elif storage.outputs is None and plan.code:
        outputs.append(OutputFolder(OUTPUTS, code_dir))
    if plan.is_workspace and not plan.inputs.home:
        outputs.append(OutputFolder(HOME, home_dir))
    return AgentConfig(
        state_dir=state_dir,
        reports_dir=reports_dir,
        grace_period=plan.grace_period,
        upload_timeout=plan.upload_timeout,
        attempt=storage.attempt,
        is_gang=plan.is_gang,
        is_workspace=plan.is_workspace,
        url=storage.url,
        authorities=storage.authorities,
        restores=storage.restores,
        earlier_steps=storage.earlier_steps,
        checkpoint_dir="" if plan.is_workspace else checkpoint_dir,
        run_dir=run_dir if storage.volume else "",
        code_dir=code_dir if plan.code else "",
        inputs_dir=inputs_dir if storage.has_inputs else "",
        working_dir=working_dir,
        keeps_event_files=not plan.is_workspace and storage.outputs != (),
        shows_event_files=storage.shows_event_files,
        pip=plan.inputs.pip,
        pip_pins=plan.inputs.pip_pins,
        is_task=plan.inputs.is_task,
        outputs=outputs,
        max_file_size=storage.max_file_size,
        max_output_size=storage.max_output_size,
    )


def storage_variables(plan: AttemptPlan, checkpoint_dir: str, config: AgentConfig) -> dict[str, str]:
    """Tells the program where its inputs, checkpoints and metrics are, and how to trust the portal."""
    variables = _trust_variables(plan, config)
    if config.shows_event_files:
        variables[SERVER_VARIABLE] = f"{tensorboard_dir(config.reports_dir)}/{SERVER_FILE}"
    if config.inputs_dir:
        variables[INPUTS_DIR_VARIABLE] = config.inputs_dir
    if plan.is_workspace:
        return variables
    return variables | {CHECKPOINT_DIR_VARIABLE: checkpoint_dir, METRICS_FILE_VARIABLE: config.metrics_file}


def _trust_variables(plan: AttemptPlan, config: AgentConfig) -> dict[str, str]:
    """Only the portal's own clients read these. SSL_CERT_FILE would replace the authorities of the user's image."""
    if not config.authorities:
        return {}
    variables = {"TURNWELL_CA_BUNDLE": config.ca_bundle_file}
    given = {*plan.env, *plan.inputs.secret_env, *(plan.launcher.env if plan.launcher else ())}
    # MLflow's client refuses to have both of its variables.
    if "MLFLOW_TRACKING_URI" in plan.inputs.env and not given & {_MLFLOW_CA_VARIABLE, "MLFLOW_TRACKING_INSECURE_TLS"}:
        variables[_MLFLOW_CA_VARIABLE] = config.ca_bundle_file
    return variables
