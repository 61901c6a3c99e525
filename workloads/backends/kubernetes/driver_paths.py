"""Appends the folders of a node's GPU driver to a program's search paths, where the container runtime does not.

A variable in the pod's spec would replace the image's own value, which only a process in that image can read. So a
shell appends the folders and then runs the command. An image's own command is not known, and cannot be wrapped. There
an init container reports the values, and the portal puts them into a ConfigMap before it lets the program start.
An image that turns out to have no shell is tried again with its own paths.
"""

from collections.abc import Mapping
from dataclasses import replace

from workloads.backends.gpu_limits import has_hook
from workloads.backends.kubernetes import names, status
from workloads.backends.kubernetes.api import Json
from workloads.backends.plans import AttemptPlan, Program
from workloads.backends.protocol import FailureReason, Observation

_SUBFOLDERS = {"LD_LIBRARY_PATH": "lib64", "PATH": "bin"}
_SCRIPT_START = 'case ":$'


def wrapper(plan: AttemptPlan, program: Program) -> tuple[str, ...]:
    """The words that go before a command. Empty if no shell is needed."""
    return ("sh", "-c", f'{_append_script(plan)}exec "$@"', "sh") if _needs_shell(plan, program) else ()


def is_wrapped(pod: Json) -> bool:
    """Whether the pod's program was started through `wrapper`."""
    return any(word.startswith(_SCRIPT_START) for word in status.main_command(pod))


def with_missing_shells(observation: Observation, pods: list[Json]) -> Observation:
    """Marks the workers that could not start only for want of the shell that appends the folders, or adds a hook."""
    workers = dict(observation.workers)
    for member in map(status.member_index, filter(_lacks_shell, pods)):
        if member in workers and workers[member].failure_reason is FailureReason.UNSTARTABLE:
            workers[member] = replace(workers[member], failure_reason=FailureReason.NO_SHELL)
    return replace(observation, workers=workers)


def literal_values(plan: AttemptPlan, variables: Mapping[str, str]) -> dict[str, str]:
    """The search paths that `variables` set, with the driver's folders appended."""
    appended = {}
    for name, folder in _folders(plan).items():
        if name in variables and folder not in variables[name].split(":"):
            appended[name] = f"{variables[name]}:{folder}" if variables[name] else folder
    return appended


def needs_report(plan: AttemptPlan, program: Program) -> bool:
    return _needs_shell(plan, program) and not (program.command or program.script)


def report_command(plan: AttemptPlan) -> list[str]:
    values = " ".join(f'"{name}=${name}"' for name in _SUBFOLDERS)
    return ["sh", "-c", f"{_append_script(plan)}printf '%s\\n' {values} >/dev/termination-log"]


def with_reported_values(env: list[Json], job_name: str) -> list[Json]:
    """A container's `env`, with its search paths taken from the ConfigMap."""
    source = {"name": _config_map_name(job_name)}
    reported = [{"name": name, "valueFrom": {"configMapKeyRef": source | {"key": name}}} for name in _SUBFOLDERS]
    return [variable for variable in env if variable["name"] not in _SUBFOLDERS] + reported


def config_map(pod: Json, job_name: str) -> Json | None:
    """None unless the pod has reported its search paths."""
    report = status.container_state(pod, names.READ_PATHS_CONTAINER).get("terminated", {}).get("message")
    if not report:
        return None
    values = dict(line.split("=", 1) for line in report.splitlines() if "=" in line)
    return {
        "metadata": {"name": _config_map_name(job_name)},
        "data": {name: values.get(name, "") for name in _SUBFOLDERS},
    }


def _lacks_shell(pod: Json) -> bool:
    for name in names.READ_PATHS_CONTAINER, names.MAIN_CONTAINER:
        end = status.container_state(pod, name).get("terminated", {})
        if end.get("reason") == "StartError" and '"sh"' in end.get("message", ""):
            return name == names.READ_PATHS_CONTAINER or is_wrapped(pod) or has_hook(status.main_command(pod))
    return False


def _config_map_name(job_name: str) -> str:
    return f"{job_name}-paths"


def _folders(plan: AttemptPlan) -> dict[str, str]:
    """A launcher has no GPUs, but gets the folders too: `mpirun -x LD_LIBRARY_PATH` hands its value to the ranks."""
    driver_folder = plan.pod_settings.driver_folder
    if not (driver_folder and plan.resources.gpus):
        return {}
    return {name: f"{driver_folder}/{subfolder}" for name, subfolder in _SUBFOLDERS.items()}


def _needs_shell(plan: AttemptPlan, program: Program) -> bool:
    """A workload that sets both paths has replaced its image's, so nothing has to read those."""
    return bool(_folders(plan).keys() - program.env.keys())


def _append_script(plan: AttemptPlan) -> str:
    return "".join(
        f'{_SCRIPT_START}{name}:" in *:{folder}:*) ;; *) export {name}="${{{name}:+${name}:}}{folder}";; esac\n'
        for name, folder in _folders(plan).items()
    )
