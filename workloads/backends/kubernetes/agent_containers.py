"""Where the agent and the program find a worker's folders in a pod, and what the agent's containers are told."""

import posixpath
from dataclasses import replace

from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.hook import HOOK_PORT
from workloads.backends.agent.shared_folder import LIVE_FOLDER
from workloads.backends.agent_setup import build_agent_config, working_dir_in_code
from workloads.backends.kubernetes import agent_bundle
from workloads.backends.kubernetes.api import Json
from workloads.backends.plans import CODE_FOLDER, AttemptPlan

CHECKPOINTS = "/run/turnwell-checkpoints"
REPORTS = "/run/turnwell-reports"
VOLUME = "/run/turnwell-volume"  # only the agent mounts the whole of a volume that keeps checkpoints

MEMORY_LIMIT = "512Mi"
PRE_STOP_HOOK = {"preStop": {"httpGet": {"port": HOOK_PORT}}}
# The program's first process pauses itself, and the agent wakes it once the outputs are back in its working folder.
WAIT_FOR_AGENT = "sh", "-c", 'kill -STOP $$; exec "$@"', "sh"


def config_for(plan: AttemptPlan, home: str) -> AgentConfig:
    storage = plan.inputs.storage
    run_dir = f"{VOLUME}/{storage.run_folder}"
    in_code = working_dir_in_code(plan)
    config = build_agent_config(
        plan,
        state_dir=agent_bundle.STATE_DIR,
        reports_dir=REPORTS,
        checkpoint_dir=f"{run_dir}/{LIVE_FOLDER}" if storage.volume else CHECKPOINTS,
        run_dir=run_dir,
        code_dir=CODE_FOLDER,
        working_dir="" if in_code is None else posixpath.normpath(f"{CODE_FOLDER}/{in_code}"),
        home_dir=home,
    )
    return replace(config, widens_modes=not plan.is_unprivileged)


def source_variable(plan: AttemptPlan) -> Json:
    """For the pod's first agent container, which unpacks the source for the others."""
    name = agent_bundle.SOURCE_VARIABLE
    if plan.has_agent_config_map:
        return {"name": name, "valueFrom": {"configMapKeyRef": {"name": agent_bundle.config_map_name(), "key": name}}}
    return {"name": name, "value": agent_bundle.source()}
