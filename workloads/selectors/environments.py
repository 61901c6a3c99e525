"""Which values a request takes from its environment."""

import os
import re
from collections.abc import Mapping
from typing import Any

from workloads.backends.plans import MPI
from workloads.models import Environment
from workloads.models.catalog import Use
from workloads.models.workloads import WorkloadKind

# The keys of `Workload.filled_in`: what the workers and the launcher took from their environments,
# and the fields that the portal worked out because the request left them open.
WORKERS = "workers"
LAUNCHER = "launcher"
PORTAL = "portal"


def inherited_values(environment: Environment, asked: Mapping[str, Any], program: str) -> dict[str, Any]:
    """The environment's values that count, as fields of a workload file. `asked` has the program's own fields."""
    own_variables = asked.get("env") or {}
    taken: dict[str, Any] = {
        "image": environment.image,
        "env": {name: value for name, value in environment.env.items() if name not in own_variables},
    }
    if not asked.get("script") and _command_suits(environment, asked):
        taken["command"] = environment.command
    if program == WORKERS and not asked.get("code"):  # otherwise it would start in the image's own copy of the code
        taken["working_dir"] = environment.working_dir
    if asked.get("kind") == WorkloadKind.WORKSPACE:
        taken["port"] = environment.port
    return {field: value for field, value in taken.items() if value and (field == "env" or not asked.get(field))}


def paths_of(values: Mapping[str, Any]) -> list[str]:
    """Names the fields that `inherited_values` gave. A variable is `env.NAME`."""
    fields = [field for field in values if field != "env"]
    return [*fields, *(f"env.{name}" for name in values.get("env", {}))]


def values_at(program: Mapping[str, Any], paths: list[str]) -> dict[str, Any]:
    """The reverse of `paths_of`: those fields and variables of a workload file or its launcher."""
    values = {field: value for field, value in program.items() if field in paths}
    variables = {name: value for name, value in program.get("env", {}).items() if f"env.{name}" in paths}
    return values | ({"env": variables} if variables else {})


def _command_suits(environment: Environment, asked: Mapping[str, Any]) -> bool:
    """JupyterLab and MPI's workers need a certain program, which a command for ordinary jobs must not replace."""
    words = " ".join(os.path.basename(word) for part in environment.command for word in part.split())
    if asked.get("tool"):
        return bool(re.search(r"\bjupyter[ -]lab\b", words))
    if asked.get("framework") == MPI:
        return "sshd" in words or Use.STANDARD not in environment.use
    return True


taken_from = inherited_values  # MOVED
