"""Works out what a workload runs, from its spec, its environment and its preset: the workers and any launcher."""

import re
from functools import cache
from typing import NamedTuple

from django.conf import settings

from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.errors import FieldErrors, Invalid, errors_under
from turnwell.launchers import names_launcher
from turnwell.quantities import WHOLE_GPU
from workloads.backends.agent_setup import is_inside_code
from workloads.backends.plans import MPI, RAY, SLURM, TORCH
from workloads.models import Environment, Preset, Workload
from workloads.models.catalog import Use
from workloads.models.workloads import WorkloadKind
from workloads.selectors.catalog import choose_item
from workloads.selectors.environments import LAUNCHER, PORTAL, WORKERS, inherited_values, paths_of
from workloads.specs.gpus import GpuRequest
from workloads.specs.workloads import ProgramSpec, ResourcesSpec, WorkloadSpec

SSHD = ["/usr/sbin/sshd", "-De"]
# On loopback, where only the portal reaches it. Its port and its token come from the environment.
JUPYTER_LAB = [
    *("jupyter", "lab", "--ip=127.0.0.1", "--no-browser", "--allow-root", "--ServerApp.port_retries=0"),
    *("--ServerApp.quit_button=False", "--ServerApp.answer_yes=True"),
]
# For a spec that names none. They are only read.
_NO_ENVIRONMENT = Environment()
_NO_PRESET = Preset()


class _WorkerSize(NamedTuple):
    preset: str
    gpu: GpuRequest
    cpu: int | None
    memory: int | None
    disk: int | None


class ContainerSpecResolver:
    """Copies environments and presets into workloads, so that a later edit changes nothing that was approved."""

    def __init__(self, principal: Principal, project: Scope) -> None:
        self.project = project
        self._choose_environment = cache(lambda name: choose_item(Environment, principal, project, name, "environment"))
        self._choose_preset = cache(lambda name: choose_item(Preset, principal, project, name, "resources"))

    def fill_in(self, workload: Workload, spec: WorkloadSpec) -> None:
        _check_field_combinations(spec)
        environment = self._environment(workload, spec)
        use = _use_of(spec)
        if use not in environment.use:
            meant = " and ".join(environment.use)
            raise Invalid.at("environment", f"{environment.name} is for {meant} use, and this is {use} use.")
        _fill_in_workers(workload, spec, environment)
        words = [workload.script, *workload.command, *workload.args]
        if spec.workers > 1 and not spec.framework and names_launcher(words):
            workload.framework = TORCH
        self._check_runnable(workload, spec)
        if spec.launcher:
            with errors_under("launcher"):
                self._fill_in_launcher(workload, spec.launcher)

    def fill_in_resources(self, workload: Workload, spec: WorkloadSpec) -> None:
        size = self._size(workload, spec.resources)
        workload.preset = size.preset
        gpu = _for_gang(size.gpu, spec) if spec.workers > 1 or spec.launcher else size.gpu
        workload.gpus = gpu.gpus
        workload.gpu_part = gpu.gpu_part
        workload.gpu_memory = gpu.gpu_memory
        workload.is_sized_by_memory = gpu.is_sized_by_memory
        workload.cpu = size.cpu
        workload.memory = size.memory
        workload.disk = size.disk

    def _check_runnable(self, workload: Workload, spec: WorkloadSpec) -> None:
        has_program = workload.command or workload.script
        starts_in_code = spec.code and is_inside_code(workload.working_dir)
        if spec.outputs and not (starts_in_code or has_program or settings.LOCAL_BACKEND):
            raise Invalid.at(
                "outputs",
                "Outputs in a folder of the image are restored before the command starts, and the image's own "
                "entrypoint cannot be held back. Give it as `command`, or send `code`.",
            )
        if settings.LOCAL_BACKEND and not has_program:
            raise Invalid.at(
                "command", "Give a command or a script. This portal runs local processes, so no image supplies one."
            )
        if spec.framework == SLURM and not has_program:
            raise Invalid.at("script", "Give the script that runs on the first worker, and calls `srun`.")
        if spec.framework == RAY and not has_program:
            raise Invalid.at("command", "Give the command or the script that runs on Ray's head once Ray has started.")
        if not settings.LOCAL_BACKEND and not workload.image:
            names = Environment.objects.usable_in(self.project).exclude(image="").values_list("name", flat=True)[:10]
            examples = f", such as {', '.join(names)}" if names else ""
            raise Invalid.at("image", f"Give an image, or an environment that has one{examples}.")
        if spec.idle_timeout and not workload.tool_port:
            raise Invalid.at("idle_timeout", "Idleness is told from a web tool. Give this workspace a tool or a port.")

    def _fill_in_launcher(self, workload: Workload, spec: ProgramSpec) -> None:
        environment = self._environment(workload, spec)
        inherited = inherited_values(environment, dict(spec), LAUNCHER)
        command = spec.command or inherited.get("command", [])
        if not command and not spec.script:
            raise Invalid.at("command", "Give the launcher's command, such as `mpirun python train.py`.")
        size = self._size(workload, spec.resources)
        if size.gpu.gpus:
            raise Invalid.at("resources", "A launcher runs no ranks, so it has no GPUs. Give it only CPUs and memory.")
        workload.launcher = {
            "environment": environment.recorded_name,
            "image": spec.image or inherited.get("image") or workload.image,
            "command": command,
            "script": spec.script,
            "args": spec.args,
            "env": inherited.get("env", {}) | spec.env,
            "cpu": size.cpu,
            "memory": size.memory,
            "disk": size.disk,
        }
        keep_entrypoint = inherited.get("keep_entrypoint", spec.keep_entrypoint)
        if keep_entrypoint is not None:  # without it, a launcher with the workers' image does as they do
            workload.launcher["keep_entrypoint"] = keep_entrypoint
        workload.filled_in[LAUNCHER] = paths_of(inherited)

    def _environment(self, workload: Workload, spec: ProgramSpec) -> Environment:
        """An empty one, if the spec names none."""
        if spec.environment and spec.image:
            raise Invalid.at("image", "Give an environment or an image, not both.")
        if not spec.environment:
            return _NO_ENVIRONMENT
        environment, warnings = self._choose_environment(spec.environment)
        workload.notices += warnings
        return environment

    def _size(self, workload: Workload, spec: ResourcesSpec) -> _WorkerSize:
        preset, warnings = self._choose_preset(spec.preset) if spec.preset else (_NO_PRESET, ())
        workload.notices += warnings
        with errors_under("resources"):
            gpu = GpuRequest.of(preset).overridden_by(spec.gpus, spec.gpu_memory)
        return _WorkerSize(
            preset.recorded_name,
            gpu,
            cpu=spec.cpu or preset.cpu,
            memory=spec.memory or preset.memory,
            disk=spec.disk or preset.disk,
        )


def _for_gang(gpu: GpuRequest, spec: WorkloadSpec) -> GpuRequest:
    """Every worker of a gang has whole GPUs, so `gpu_memory` alone gives each of them one."""
    if gpu.gpu_part < WHOLE_GPU:
        advice = "use one worker" if spec.workers > 1 else "leave out `framework: mpi`"
        raise Invalid.at(
            "resources.gpus",
            f"A part of a GPU is for a single worker, not for a gang. Ask for 1 GPU each, or {advice}. "
            "To run many copies on parts of GPUs, use an array.",
        )
    return gpu._replace(is_sized_by_memory=False)


def _use_of(spec: WorkloadSpec) -> Use:
    if WorkloadKind(spec.kind) is WorkloadKind.WORKSPACE:
        return Use.WORKSPACE
    return Use.DISTRIBUTED if spec.workers > 1 or spec.framework == MPI else Use.STANDARD


def _fill_in_workers(workload: Workload, spec: WorkloadSpec, environment: Environment) -> None:
    """Also records where each value came from, so that a rerun with another environment replaces just those."""
    inherited = inherited_values(environment, dict(spec), WORKERS)
    workload.environment = environment.recorded_name
    workload.image = spec.image or inherited.get("image", "")
    workload.command = spec.command or inherited.get("command", [])
    workload.keep_entrypoint = inherited.get("keep_entrypoint", spec.keep_entrypoint)
    workload.env = inherited.get("env", {}) | spec.env
    workload.working_dir = spec.working_dir or inherited.get("working_dir", "")
    if not workload.command and not workload.script:
        workload.command = _default_command(spec)
        workload.filled_in[PORTAL].append("command")
    workload.port = spec.port or inherited.get("port")
    port_in_command = None if spec.port else _port_in_jupyter_command(workload)
    if port_in_command:
        workload.port = port_in_command
        workload.filled_in[PORTAL].append("port")
        inherited.pop("port", None)
    workload.filled_in[WORKERS] = paths_of(inherited)


def _default_command(spec: WorkloadSpec) -> list[str]:
    """Empty where the image's own entrypoint runs."""
    if spec.framework == MPI:
        return SSHD
    return JUPYTER_LAB if spec.tool else []


def _check_field_combinations(spec: WorkloadSpec) -> None:
    errors = FieldErrors()
    if WorkloadKind(spec.kind) is WorkloadKind.WORKSPACE:
        if spec.workers > 1:
            errors.add("workers", "A workspace has one worker.")
        if spec.framework:
            errors.add("framework", "A workspace has no framework. Leave it out, or make this a training workload.")
    else:
        for field in spec.given("tool", "port", "idle_timeout"):
            errors.add(field, "That is for `kind: workspace`. `turnwell port-forward` reaches any workload's ports.")
    if spec.framework == MPI and not spec.launcher:
        errors.add("launcher.command", "MPI needs a launcher, with a command such as `mpirun python train.py`.")
    if spec.launcher and spec.framework != MPI:
        errors.add("launcher", "Only `framework: mpi` has a launcher.")
    if spec.processes and spec.framework in (None, RAY):
        errors.add("processes", "That is for `framework: mpi` or `torch`.")
    errors.raise_if_any()


def _port_in_jupyter_command(workload: Workload) -> int | None:
    option = re.search(r"--(?:\w+App\.)?port[= ]([1-9][0-9]{0,4})\b", " ".join(workload.words))
    return int(option[1]) if option and workload.runs_jupyter and int(option[1]) < 2**16 else None
