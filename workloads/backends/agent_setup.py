"""What both backends tell the agent about a worker, apart from where its folders are."""

import posixpath

from workloads.backends.agent.config import HOME, OUTPUTS, AgentConfig, OutputFolder
from workloads.backends.plans import CODE_FOLDER, Plan

CHECKPOINT_DIR, METRICS_FILE = "TURNWELL_CHECKPOINT_DIR", "TURNWELL_METRICS_FILE"


def is_inside_code(working_dir: str) -> bool:
    """For work with code, whose working folder is by default the code's."""
    return f"{posixpath.normpath(working_dir or CODE_FOLDER)}/".startswith(f"{CODE_FOLDER}/")


def folder_in_code(plan: Plan) -> str | None:
    """The working folder, relative to the code. None if it is not there."""
    if not plan.code or not is_inside_code(plan.working_dir):
        return None
    return posixpath.relpath(plan.working_dir or CODE_FOLDER, CODE_FOLDER)


def agent_config(
    plan: Plan,
    *,
    state_dir: str,
    reports_dir: str,
    checkpoint_dir: str,
    run_dir: str,
    code_dir: str,
    working_dir: str,
    home_dir: str,
) -> AgentConfig:
    """The folders are as the agent sees them. `working_dir` is empty if only the program's container has it."""
    storage, outputs = plan.supplies.storage, []
    if storage.outputs:
        outputs.append(OutputFolder(OUTPUTS, working_dir, list(storage.outputs)))
    elif storage.outputs is None and plan.code:
        outputs.append(OutputFolder(OUTPUTS, code_dir))
    if plan.is_workspace and not plan.supplies.home:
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
        restores=storage.restores,
        earlier_steps=storage.earlier_steps,
        checkpoint_dir="" if plan.is_workspace else checkpoint_dir,
        run_dir=run_dir if storage.volume else "",
        code_dir=code_dir if plan.code else "",
        outputs=outputs,
        max_file_size=storage.max_file_size,
        max_output_size=storage.max_output_size,
    )


def storage_variables(plan: Plan, checkpoint_dir: str, config: AgentConfig) -> dict[str, str]:
    return {} if plan.is_workspace else {CHECKPOINT_DIR: checkpoint_dir, METRICS_FILE: config.metrics_file}
