"""What a request runs: its environment and preset copied in, its launcher, and a workspace's tool."""

import re
from typing import Any

from django.conf import settings

from tenants.models import Scope
from turnwell.errors import FieldErrors, Invalid, errors_under
from workloads.backends.agent_setup import is_inside_code
from workloads.backends.plans import MPI
from workloads.models import Environment, Preset, Workload
from workloads.models.catalog import Use
from workloads.selectors.environments import LAUNCHER, PORTAL, WORKERS, paths_of, taken_from
from workloads.specs.workloads import ProgramSpec, ResourcesSpec, WorkloadSpec

SSHD = ["/usr/sbin/sshd", "-De"]
# On loopback, where only the portal reaches it. Its port and its token come from the environment.
JUPYTER_LAB = ["jupyter", "lab", "--ip=127.0.0.1", "--no-browser", "--allow-root", "--ServerApp.port_retries=0"]
JUPYTER_LAB += ["--ServerApp.quit_button=False", "--ServerApp.answer_yes=True"]


class ContainerSpecResolver:
    def __init__(self, project: Scope) -> None:
        self.project = project
        self._items: dict[tuple[type, str], Any] = {}

    def fill_in(self, workload: Workload, entry: WorkloadSpec) -> None:
        _refuse_mismatches(entry)
        is_distributed = entry.workers > 1 or entry.framework == MPI
        use = Use.WORKSPACE if workload.is_workspace else Use.DISTRIBUTED if is_distributed else Use.STANDARD
        environment = self._environment(entry)
        if use not in environment.use:
            meant = " and ".join(environment.use)
            raise Invalid.at("environment", f"{environment.name} is for {meant} use, and this is {use} use.")
        taken = taken_from(environment, dict(entry), WORKERS)
        workload.environment = environment.name
        workload.image = entry.image or taken.get("image", "")
        workload.command = entry.command or taken.get("command", [])
        workload.env = taken.get("env", {}) | entry.env
        workload.working_dir = entry.working_dir or taken.get("working_dir", "")
        if not workload.command and not workload.script:
            workload.command = SSHD if entry.framework == MPI else JUPYTER_LAB if entry.tool else []
            workload.filled_in[PORTAL].append("command")
        workload.port = entry.port or taken.get("port")
        if not entry.port and (jupyters_port := _jupyters_port(workload)):
            workload.port = jupyters_port
            workload.filled_in[PORTAL].append("port")
            taken.pop("port", None)
        workload.filled_in[WORKERS] = paths_of(taken)
        is_in_code = entry.code and is_inside_code(workload.working_dir)
        if entry.outputs and not (is_in_code or workload.command or workload.script or settings.LOCAL_BACKEND):
            raise Invalid.at(
                "outputs",
                "Outputs in a folder of the image are restored before the command starts, and the image's own "
                "entrypoint cannot be held back. Give it as `command`, or send `code`.",
            )
        if settings.LOCAL_BACKEND and not workload.command and not workload.script:
            raise Invalid.at(
                "command", "Give a command or a script. This portal runs local processes, so no image supplies one."
            )
        if not settings.LOCAL_BACKEND and not workload.image:
            names = Environment.objects.usable_in(self.project).exclude(image="").values_list("name", flat=True)[:10]
            such = f", such as {', '.join(names)}" if names else ""
            raise Invalid.at("image", f"Give an image, or an environment that has one{such}.")
        if entry.idle_timeout and not workload.tool_port:
            raise Invalid.at("idle_timeout", "Idleness is told from a web tool. Give this workspace a tool or a port.")
        if entry.launcher:
            with errors_under("launcher"):
                self._fill_in_launcher(workload, entry.launcher)

    def fill_in_resources(self, workload: Workload, entry: WorkloadSpec) -> None:
        workload.preset, workload.gpus, workload.cpu, workload.memory = self._resources(entry.resources)

    def _fill_in_launcher(self, workload: Workload, entry: ProgramSpec) -> None:
        environment = self._environment(entry)
        taken = taken_from(environment, dict(entry), LAUNCHER)
        command = entry.command or taken.get("command", [])
        if not command and not entry.script:
            raise Invalid.at("command", "Give the launcher's command, such as `mpirun python train.py`.")
        _, gpus, cpu, memory = self._resources(entry.resources)
        if gpus:
            raise Invalid.at("resources", "A launcher runs no ranks, so it has no GPUs. Give it only CPUs and memory.")
        workload.launcher = {
            "environment": environment.name,
            "image": entry.image or taken.get("image") or workload.image,
            "command": command,
            "script": entry.script,
            "args": entry.args,
            "env": taken.get("env", {}) | entry.env,
            "cpu": cpu,
            "memory": memory,
        }
        workload.filled_in[LAUNCHER] = paths_of(taken)

    def _environment(self, entry: ProgramSpec) -> Environment:
        if entry.environment and entry.image:
            raise Invalid.at("image", "Give an environment or an image, not both.")
        return self._item(Environment, entry.environment, "environment") if entry.environment else Environment()

    def _resources(self, asked: ResourcesSpec) -> tuple[str, int, int | None, int | None]:
        preset = self._item(Preset, asked.preset, "resources") if asked.preset else Preset()
        gpus = preset.gpus if asked.gpus is None else asked.gpus
        return preset.name, gpus, asked.cpu or preset.cpu, asked.memory or preset.memory

    def _item(self, model: Any, name: str, field: str) -> Any:
        if (model, name) not in self._items:
            self._items[model, name] = model.objects.usable_in(self.project).resolve_nearest(name, field)
        return self._items[model, name]


def _refuse_mismatches(entry: WorkloadSpec) -> None:
    problems = FieldErrors()
    if entry.kind == "workspace":
        if entry.workers > 1:
            problems.add("workers", "A workspace has one worker.")
        if entry.framework:
            problems.add("framework", "A workspace has no framework. Leave it out, or make this a training workload.")
    else:
        for field in entry.given("tool", "port", "idle_timeout"):
            problems.add(field, "That is for `kind: workspace`. `turnwell port-forward` reaches any workload's ports.")
    if entry.framework == MPI and not entry.launcher:
        problems.add("launcher.command", "MPI needs a launcher, with a command such as `mpirun python train.py`.")
    if entry.launcher and entry.framework != MPI:
        problems.add("launcher", "Only `framework: mpi` has a launcher.")
    if entry.processes and not entry.framework:
        problems.add("processes", "That is for `framework: mpi` or `torch`.")
    problems.raise_if_any()


def _jupyters_port(workload: Workload) -> int | None:
    found = re.search(r"--(?:\w+App\.)?port[= ]([1-9][0-9]{0,4})\b", " ".join(workload.words))
    return int(found[1]) if found and workload.runs_jupyter and int(found[1]) < 2**16 else None
