"""The wrappers that run before a worker's command, on any backend. They need only sh."""

import json
import os
from pathlib import Path

from turnwell.launchers import names_launcher
from workloads.backends.agent.stopper import SHELLS
from workloads.backends.plans import MPI, RAY, TORCH, AttemptPlan

_HOOK_SOURCE = Path(__file__).with_name("turnwell_launchers.py").read_text()
_RAY_SOURCE = Path(__file__).with_name("turnwell_ray.py").read_text()

# The hook is found through PYTHONPATH, which many scripts replace. So the launchers' names also lead to a shim that
# puts the hook back: through PATH, and in bash through functions, which outlast `conda activate`.
_SHIM = """\
#!/bin/sh
hook=${0%/bin/*}
case ":$PYTHONPATH:" in *":$hook:"*) ;; *) export PYTHONPATH="$hook${PYTHONPATH:+:$PYTHONPATH}" ;; esac
set -f; IFS=:
for folder in $PATH; do
  program=${folder:-.}/${0##*/}
  case $folder in */turnwell-launchers/bin) continue ;; esac
  [ ! -f "$program" ] || [ ! -x "$program" ] || exec "$program" "$@"
done
echo "${0##*/}: command not found. Add it to the workload's pip field: in a gang, 'command -v' always finds it." >&2
exit 127
"""
_BASH_FUNCTIONS = """\
[ ! -f "${TURNWELL_BASH_ENV-}" ] || . "$TURNWELL_BASH_ENV"
accelerate() { "${TURNWELL_LAUNCHERS-}/bin/accelerate" "$@"; }
deepspeed() { "${TURNWELL_LAUNCHERS-}/bin/deepspeed" "$@"; }
"""
_INSTALL_HOOK = """\
hook="${TURNWELL_METRICS_FILE%/*}/turnwell-launchers"
(
  set -e; mkdir -p "$hook/bin"; cd "$hook"
  printf %s "$2" >turnwell_launchers.py
  echo 'import turnwell_launchers; turnwell_launchers.install()' >sitecustomize.py
  printf %s "$3" >bin/accelerate; printf %s "$3" >bin/deepspeed; chmod +x bin/accelerate bin/deepspeed
  printf %s "$4" >functions
)
export TURNWELL_GANG="$1" TURNWELL_LAUNCHERS="$hook" TURNWELL_BASH_ENV="$BASH_ENV" BASH_ENV="$hook/functions"
export PYTHONPATH="$hook${PYTHONPATH:+:$PYTHONPATH}" PATH="$hook/bin:$PATH"
shift 4
exec "$@"
"""
# Ray's nodes must run in the same Python as the command, which may be named by its path.
_START_RAY = """\
program="${TURNWELL_METRICS_FILE%/*}/turnwell_ray.py" settings=$1
printf %s "$2" >"$program" || exit
shift 2
own=
case ${1##*/} in python*) own=$1 ;; *) case $1 in */*) own=${1%/*}/python3 ;; esac ;; esac
for python in "$own" python python3; do
  if "$python" -c 'import importlib.util as util; util.find_spec("ray").loader.get_source("ray")[0]' 2>/dev/null; then
    exec "$python" "$program" "$settings" "$@"
  fi
done
echo "This workload has framework: ray, but the python on its PATH has no Ray." \\
  "Add ray to the workload's pip field, or use an image that has it." >&2
exit 127
"""


def joins_launchers(plan: AttemptPlan) -> bool:
    """Whether the workers get the hook. Without a framework the image may lack sh, so the command must call for it."""
    if plan.framework in (MPI, RAY) or not (plan.command or plan.script):
        return False
    is_named = names_launcher([plan.script, *plan.command, *plan.args])
    if plan.workers == 1:
        return plan.framework == TORCH and is_named
    if plan.framework or plan.script or is_named:
        return True
    names = map(os.path.basename, plan.command)
    return any(name in (*SHELLS, "deepspeed") or name.endswith(".sh") for name in names)


def launcher_wrapper(plan: AttemptPlan, master: str, port: int) -> tuple[str, ...]:
    if not joins_launchers(plan):
        return ()
    processes = plan.processes if plan.framework == TORCH else plan.resources.gpus or 1
    gang = {"framework": plan.framework, "host": master, "port": port, "workers": plan.workers, "processes": processes}
    return "sh", "-c", _INSTALL_HOOK, "sh", json.dumps(gang), _HOOK_SOURCE, _SHIM, _BASH_FUNCTIONS


def ray_wrapper(plan: AttemptPlan, master: str, port: int, *, shares_machine: bool = False) -> tuple[str, ...]:
    """Goes last, since Ray's tasks inherit what the other wrappers have set up."""
    if plan.framework != RAY:
        return ()
    settings = {
        "host": master,
        "port": port,
        "workers": plan.workers,
        "cpus": max(1, plan.resources.cpu // 1000),
        "gpus": plan.resources.gpus,
        "memory": plan.resources.memory,
        "timeout": plan.gang_timeout,
        "shares_machine": shares_machine,
    }
    return "sh", "-c", _START_RAY, "sh", json.dumps(settings), _RAY_SOURCE
