"""Builds the pod spec of a worker or a launcher.

The program and its agent are the pod's two containers. Its init containers run in this order, each only where needed:
the check for a shared GPU, Git checkouts, the restore of stored files, links to data in the home folder, the report of
the image's search paths, the setup of ssh, the wait for the portal to send the code, a launcher's wait for its workers,
and the sidecars of the network fabric.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from quotas.scheduler.extras import DISK
from quotas.specs.fabric import SidecarSpec
from turnwell.quantities import format_memory
from workloads.backends import frameworks, git
from workloads.backends.agent.pod import CONFIG_VARIABLE, TOKEN_VARIABLE, WORKER_VARIABLE
from workloads.backends.agent.shared_folder import LIVE_FOLDER
from workloads.backends.agent_setup import storage_variables
from workloads.backends.commands import command_line
from workloads.backends.gpu_limits import limit_wrapper
from workloads.backends.kubernetes import (
    agent_bundle,
    agent_containers,
    driver_paths,
    fabric_claims,
    gpu_claims,
    names,
    scripts,
    ssh,
)
from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.gang_domain import domain_placement
from workloads.backends.kubernetes.pod_fields import (
    NO_GPUS,
    base_pod_spec,
    container_security,
    escape_dollars,
    literal_env,
    node_placement,
    without_empty,
)
from workloads.backends.kubernetes.reservation_manifests import CHECK_GPU_COMMAND, with_reserved_gpu
from workloads.backends.launchers.wrappers import joins_launchers, launcher_wrapper, ray_wrapper
from workloads.backends.pip_setup import install_wrapper
from workloads.backends.plans import (
    CODE_FOLDER,
    HOME_FOLDER,
    SLURM,
    TORCH,
    AttemptPlan,
    Repository,
    VolumePlan,
    data_variable,
)
from workloads.backends.slurm import SLURM_PORT, as_slurm_program, with_slurm_job

# For a user whom the image does not know. Python, and so PyTorch, fails on a user that has no name.
_UNKNOWN_USER_VARIABLES = {"HOME": "/tmp", "USER": "turnwell"}
_FROM_COMPLETION_INDEX = {"valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{names.INDEX_ANNOTATION}']"}}}
_AGENT_TOKEN_KEY = "agent.token"
_CONFIG_DIR = "/run/turnwell-config"


def pod_spec(installation: str, plan: AttemptPlan, member: int) -> Json:
    """One spec serves all workers, so `member` only tells them from the launcher."""
    return _PodSpecBuilder(installation, plan, member).build()


def has_host_names(plan: AttemptPlan) -> bool:
    """Whether the members find each other by name, behind a headless Service."""
    return plan.is_gang and (bool(plan.framework) or joins_launchers(plan))


def secret_values(plan: AttemptPlan) -> dict[str, str]:
    """The values that the pod takes from the attempt's Secret, by their keys there."""
    values = {f"env.{name}": value for name, value in plan.inputs.secret_env.items()}
    values |= {f"config.{name}": content for name, content in plan.inputs.config_files.items()}
    if plan.inputs.storage.token:
        values[_AGENT_TOKEN_KEY] = plan.inputs.storage.token
    for index, mount in enumerate(plan.inputs.mounts):
        if isinstance(mount.source, Repository):
            values |= {f"data-{index}.{name}": value for name, value in git.login_variables(mount.source).items()}
    return values


class _PodSpecBuilder:
    """The `_add_*` methods add volumes and mounts. Their order matters: a container gets the mounts added so far."""

    def __init__(self, installation: str, plan: AttemptPlan, member: int) -> None:
        self.installation = installation
        self.plan = plan
        self.member = member
        self.program = plan.program_of(member)
        self.job_name = names.job_name(installation, plan.key)
        self.is_launcher = member == plan.workers
        self.master = names.worker_hosts(installation, plan)[0] if plan.is_gang else "127.0.0.1"
        self.uses_fabric = plan.workers > 1 and not self.is_launcher
        self.rank_variables = () if self.is_launcher else frameworks.rank_variables(plan)
        self.memory = format_memory(self.program.resources.memory)
        self.claims = fabric_claims.pod_claims(installation, plan) if self.uses_fabric else []
        if not self.is_launcher:
            self.claims += gpu_claims.pod_claims(installation, plan)
        self.home_dir = plan.env.get("HOME", HOME_FOLDER) if plan.is_workspace else ""
        self.agent_config = agent_containers.pod_agent_config(plan, self.home_dir, self.program.resources.disk)
        if plan.framework == SLURM:
            hosts = names.worker_hosts(installation, plan) if plan.is_gang else ["localhost"]
            self.agent_config = with_slurm_job(self.agent_config, plan, hosts, SLURM_PORT)
        self.reports_paths = driver_paths.needs_report(plan, self.program)
        self.volumes: list[Json] = []
        self.mounts: list[Json] = []  # of the program's container
        self.agent_mounts: list[Json] = []

    def build(self) -> Json:
        plan = self.plan
        if not (plan.gets_shm_from_plugin and self.program.resources.gpus):
            self._add_mount("shm", "/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": self.memory}})
        if plan.adds_nodes and plan.is_gang:
            # Only a pod that is past its gate makes an autoscaler add a node. So that the first pod to get one does
            # not start alone, all of them mount a ConfigMap that is made once the last is bound.
            name = names.START_SIGNAL_VOLUME
            self._add_mount(name, f"/run/{name}", {"configMap": {"name": self.job_name}}, read_only=True)
        checkout_containers = self._add_data_sources()
        link_containers = self._add_home()
        self._add_agent_folders()
        self._add_config_files()
        init_containers = [*checkout_containers, self._restore_container(), *link_containers]
        if plan.has_reservation_pod:
            init_containers.insert(0, self._check_gpu_container())
        if self.reports_paths:
            init_containers.append(self._init_container(names.READ_PATHS_CONTAINER, driver_paths.report_command(plan)))
        init_containers += self._add_preparation()
        init_containers += self._add_fabric()

        spec: Json = base_pod_spec(
            plan.pod_security, plan.inputs.volumes, plan.inputs.run_as, platform_sets_ids=bool(plan.platform_sets_ids)
        )
        spec |= {
            "terminationGracePeriodSeconds": plan.grace_period + plan.upload_timeout,
            "nodeSelector": dict(plan.selector),
            "tolerations": [dict(toleration) for toleration in plan.tolerations],
            "initContainers": init_containers,
            "containers": [self._main_container(), self._running_agent_container()],
            "shareProcessNamespace": True,  # so that the agent can stop the program, and knows when it has ended
            "volumes": self.volumes,
        }
        if plan.inputs.home_owner_changed and "fsGroup" in spec["securityContext"]:
            spec["securityContext"]["fsGroupChangePolicy"] = "Always"  # which opens every file to the group
        if plan.inputs.service_account:
            spec["serviceAccountName"] = plan.inputs.service_account.name
        if self.claims:
            spec["resourceClaims"] = self.claims
        if plan.inputs.registry_logins:
            spec["imagePullSecrets"] = [{"name": names.pull_secret_name(self.installation, plan.key)}]
        if has_host_names(plan):
            spec["subdomain"] = self.job_name
        if self.is_launcher:
            spec["hostname"] = names.launcher_name(self.installation, plan.key)
        if plan.is_gang:
            return spec | domain_placement(self.installation, plan) | {"schedulingGates": [{"name": names.GANG_GATE}]}
        if plan.has_reservation_pod:
            return spec | {"schedulingGates": [{"name": names.GPU_GATE}]}
        return spec | node_placement(plan.nodes[0], plan.hostnames, plan.closed_nodes)

    # Volumes, and the init containers that go with them

    def _add_mount(self, name: str, path: str, source: Json, *, read_only: bool = False) -> Json:
        """Adds a volume, mounts it in the program's container, and returns that mount."""
        mount = without_empty({"name": name, "mountPath": path, "readOnly": read_only})
        self.volumes.append({"name": name, **source})
        self.mounts.append(mount)
        return mount

    def _claim_source(self, volume: VolumePlan) -> Json:
        name = names.claim_name(self.installation, volume, self.plan.namespace)
        return {"persistentVolumeClaim": without_empty({"claimName": name, "readOnly": volume.read_only})}

    def _add_data_sources(self) -> list[Json]:
        """Returns the containers that check repositories out."""
        containers = []
        for index, mount in enumerate(self.plan.inputs.mounts):
            name = f"data-{index}"
            if isinstance(mount.source, VolumePlan):
                self._add_mount(name, mount.path, self._claim_source(mount.source), read_only=mount.read_only)
                continue
            self._add_mount(name, mount.path, {"emptyDir": {}}, read_only=mount.read_only)
            command = git.checkout_command(mount.name, mount.source, report_file="/dev/termination-log")
            login_env = self._secret_env(prefix=name, variable_names=git.login_variables(mount.source))
            container = self._init_container(f"{names.GIT_CONTAINER_PREFIX}{index}", command) | {
                "image": mount.source.image,
                "env": literal_env({**self.plan.pod_settings.env, **git.VARIABLES, **NO_GPUS}) + login_env,
                "workingDir": "/repository",
                "volumeMounts": [{"name": name, "mountPath": "/repository"}],
            }
            containers.append(container)
        return containers

    def _add_home(self) -> list[Json]:
        """Returns the container that links the data sources into a workspace's home folder, if one is needed."""
        if not self.home_dir:
            return []
        inputs = self.plan.inputs
        if inputs.home:
            self._add_mount("home", self.home_dir, self._claim_source(inputs.home))
        else:  # the agent stores a home folder that has no volume
            self.agent_mounts.append(self._add_mount("home", self.home_dir, {"emptyDir": {}}))
        paths = {mount.name: mount.path for mount in inputs.mounts if not mount.path.startswith(f"{self.home_dir}/")}
        if not paths:
            return []
        return [
            self._init_container(
                names.LINK_DATA_CONTAINER, ["sh", "-c", scripts.link_data_script(self.home_dir, paths)]
            )
        ]

    def _add_agent_folders(self) -> None:
        """Adds the folders that the program shares with its agent, and the agent's own."""
        plan = self.plan
        storage = plan.inputs.storage
        shared_folders = {"reports": agent_containers.REPORTS_DIR}
        if plan.code:
            shared_folders["code"] = CODE_FOLDER
        if storage.has_inputs:
            shared_folders["inputs"] = agent_containers.INPUTS_DIR
        if not plan.is_workspace and not storage.volume:
            shared_folders["checkpoints"] = agent_containers.CHECKPOINT_DIR
        for name, path in shared_folders.items():
            self.agent_mounts.append(self._add_mount(name, path, {"emptyDir": {}}))
        self.volumes.append({"name": "agent", "emptyDir": {}})
        self.agent_mounts.append({"name": "agent", "mountPath": agent_bundle.STATE_DIR})
        if storage.volume:
            name = self._add_checkpoint_volume(storage.volume)
            live_folder = f"{storage.run_folder}/{LIVE_FOLDER}"
            self.mounts.append({"name": name, "mountPath": agent_containers.CHECKPOINT_DIR, "subPath": live_folder})
            self.agent_mounts.append({"name": name, "mountPath": agent_containers.VOLUME_DIR})

    def _add_config_files(self) -> None:
        items = [{"key": f"config.{name}", "path": name} for name in self.plan.inputs.config_files]
        if items:
            source = {"secret": {"secretName": self.job_name, "items": items}}
            self._add_mount("config", _CONFIG_DIR, source, read_only=True)

    def _add_checkpoint_volume(self, volume: VolumePlan) -> str:
        """Returns the volume's name. A pod that names one claim twice never starts, so a data source's is reused."""
        source = self._claim_source(volume)
        claim_name = source["persistentVolumeClaim"]["claimName"]
        for existing in self.volumes:
            if existing.get("persistentVolumeClaim", {}).get("claimName") == claim_name:
                existing.update(source)  # the data source's own mount stays read-only if it was
                return existing["name"]
        self.volumes.append({"name": "checkpoints", **source})
        return "checkpoints"

    def _add_preparation(self) -> list[Json]:
        """Returns the containers that hold the program back until its code and the rest of its gang are there."""
        plan = self.plan
        # A gang with a repository waits too, so that the portal can first compare its workers' commits.
        has_repository = any(isinstance(mount.source, Repository) for mount in plan.inputs.mounts)
        if not (plan.code or self.reports_paths or (plan.is_gang and (plan.framework or has_repository))):
            return []
        scratch_mount = self._add_mount("scratch", scripts.SCRATCH_DIR, {"emptyDir": {"medium": "Memory"}})
        prepare_container = self._agent_container(names.PREPARE_CONTAINER, scripts.prepare_command(plan))
        prepare_container["volumeMounts"].append(scratch_mount)
        containers = [self._add_ssh(), prepare_container] if plan.launcher else [prepare_container]
        if self.is_launcher:
            script = scripts.reach_workers_script(ssh.HOSTFILE, plan.gang_timeout)
            containers.append(self._init_container(names.REACH_WORKERS_CONTAINER, ["sh", "-c", script]))
        return containers

    def _add_ssh(self) -> Json:
        """Returns the container that sets ssh up. It makes some of the files that later containers mount."""
        items = [{"key": name, "path": name} for name in ssh.FILE_NAMES]
        source = {"secret": {"secretName": self.job_name, "items": items}}
        self._add_mount("ssh", scripts.SSH_DIR, source, read_only=True)
        script = scripts.ssh_setup_script(self.plan, is_launcher=self.is_launcher)
        container = self._init_container(names.SSH_SETUP_CONTAINER, ["sh", "-c", script])
        if self.plan.is_unprivileged:
            self.mounts.append({"name": "scratch", "subPath": "passwd", "mountPath": "/etc/passwd"})
        else:
            self.mounts.append({"name": "scratch", "subPath": "privsep", "mountPath": "/run/sshd"})
        self.mounts += [{"name": "ssh", "subPath": name, "mountPath": path} for name, path in ssh.FILE_MOUNTS]
        return container

    def _add_fabric(self) -> list[Json]:
        """Mounts the network fabric's devices and folders, and returns its sidecars."""
        if not self.uses_fabric:
            return []
        device_mounts = []
        for index, path in enumerate(self.plan.fabric.devices):
            device_mounts.append(self._add_mount(f"device-{index}", path, {"hostPath": {"path": path}}))
        for index, folder in enumerate(self.plan.fabric.mounts):
            source = {"hostPath": {"path": folder.host_path}}
            device_mounts.append(self._add_mount(f"host-{index}", folder.path, source, read_only=folder.read_only))
        return [self._sidecar_container(sidecar, device_mounts) for sidecar in self.plan.fabric.sidecars]

    # Containers

    def _main_container(self) -> Json:
        plan = self.plan
        program = as_slurm_program(replace(self.program, wrapper=self._wrapper()), self.agent_config)
        # The kubelet fills in $(NAME), since only it knows a worker's number, and no secret may stand in a manifest.
        variables = {**plan.inputs.secret_env, **self._variables(), **dict.fromkeys(self.rank_variables, "0")}
        command, args = command_line(program, variables, reference=lambda name: f"$({name})", escape=escape_dollars)
        if program.keep_entrypoint:  # a container's `command` replaces the entrypoint, and its `args` are passed to it
            args = [*command, *args]
            command = []
        asks_plugin = not (plan.device_class or plan.shared_gpu)
        devices: dict[str, int | str] = {plan.gpu_resource: program.resources.gpus} if asks_plugin else {}
        if self.uses_fabric:
            devices |= plan.fabric.resources
        container = self._program_container(without_empty(devices), hide_gpus=not program.resources.gpus)
        if self.claims:
            container["resources"]["claims"] = [{"name": claim["name"]} for claim in self.claims]
        fields = {
            "name": names.MAIN_CONTAINER,
            "command": command,
            "args": args,
            "ports": [{"name": "tool", "containerPort": plan.port}] if plan.port else [],
            "lifecycle": agent_containers.PRE_STOP_HOOK,
            "securityContext": container_security(plan.pod_security, self._capabilities()),
        }
        if self.reports_paths:
            container["env"] = driver_paths.with_reported_values(container["env"], self.job_name)
        if plan.has_reservation_pod:
            container["env"] = with_reserved_gpu(container["env"])
        return container | without_empty(fields)

    def _wrapper(self) -> tuple[str, ...]:
        """The shells of Turnwell's own that run before the command, each of which replaces itself with the next."""
        plan = self.plan
        pause = agent_containers.WAIT_FOR_AGENT if self.agent_config.has_outputs_in_image else ()
        paths = () if self.reports_paths else driver_paths.wrapper(plan, self.program)
        has_workers_image = self.program.image == plan.image  # a launcher's own image need have no Python
        pip = install_wrapper(plan, self.program, agent_containers.REPORTS_DIR) if has_workers_image else ()
        serves_ranks = plan.launcher and not self.is_launcher
        sets_variables = paths or pip or self.program.keep_entrypoint
        sessions = scripts.PASS_ENV_TO_SESSIONS if serves_ranks and sets_variables else ()
        hook = launcher_wrapper(plan, self.master, frameworks.TORCH_PORT)
        ray = ray_wrapper(plan, self.master, frameworks.RAY_PORT)
        limit = limit_wrapper(plan, self.program, agent_containers.REPORTS_DIR)
        return (*pause, *paths, *pip, *limit, *sessions, *hook, *self.program.wrapper, *ray)

    def _init_container(self, name: str, command: list[str]) -> Json:
        """A container with the program's image, variables and mounts, but without its GPUs."""
        return self._program_container(devices={}, hide_gpus=True) | {
            "name": name,
            "command": [escape_dollars(word) for word in command],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    def _program_container(self, devices: Mapping[str, int | str], *, hide_gpus: bool) -> Json:
        # There is no CPU limit: the request is what is shared out, and a limit would only leave idle cores unused.
        limits = {"memory": self.memory} | {name: str(count) for name, count in devices.items()}
        if self.program.resources.disk:  # the kubelet holds the whole pod to this, with its emptyDir volumes
            limits[DISK] = format_memory(self.program.resources.disk)
        fields = {
            "image": self.program.image,
            "env": self._env(hide_gpus=hide_gpus),
            "workingDir": self._working_dir(),
            "volumeMounts": list(self.mounts),
            "resources": {"requests": {"cpu": f"{self.program.resources.cpu}m", **limits}, "limits": limits},
            "securityContext": container_security(self.plan.pod_security),
        }
        return without_empty(fields)

    def _check_gpu_container(self) -> Json:
        container = self._agent_container(names.CHECK_GPU_CONTAINER, CHECK_GPU_COMMAND)
        return container | {"env": with_reserved_gpu([]), "volumeMounts": []}

    def _restore_container(self) -> Json:
        """Every pod has one. Without an agent nothing would be stored, so the helper image must run before the rest."""
        container = self._agent_container(names.RESTORE_CONTAINER, agent_bundle.command("restore"))
        container["env"].append(agent_containers.source_variable(self.plan))
        return container

    def _running_agent_container(self) -> Json:
        """The agent is no native sidecar, which would be killed one grace period after the program ends by itself."""
        return self._agent_container(names.AGENT_CONTAINER, agent_bundle.command("run")) | {
            # The scheduler has given all of a node's room to workers, so the agent adds nothing to the pod's requests.
            "resources": _agent_resources(millicores=0),
            # With fewer capabilities than the program, the agent could not see which files the program has open.
            "securityContext": container_security(self.plan.pod_security, self._capabilities()),
        }

    def _agent_container(self, name: str, command: list[str]) -> Json:
        env = literal_env(NO_GPUS | {CONFIG_VARIABLE: self.agent_config.to_json()})
        env.append(self._member_env(WORKER_VARIABLE))
        if self.plan.inputs.storage.token:
            env.append(self._secret_reference(TOKEN_VARIABLE, key=_AGENT_TOKEN_KEY))
        return {
            "name": name,
            "image": self.plan.helper_image,
            "command": [escape_dollars(word) for word in command],
            "env": env,
            "volumeMounts": list(self.agent_mounts),
            "resources": _agent_resources(millicores=self.program.resources.cpu),
            "securityContext": container_security(self.plan.pod_security),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    def _sidecar_container(self, sidecar: SidecarSpec, device_mounts: list[Json]) -> Json:
        security = container_security(self.plan.pod_security, sidecar.capabilities)
        fields = {
            "name": f"{names.FABRIC_CONTAINER_PREFIX}{sidecar.name}",
            "image": sidecar.image,
            "restartPolicy": "Always",  # so it runs beside the worker, and ends when the worker does
            "command": [escape_dollars(word) for word in sidecar.command],
            "env": literal_env({**self.plan.pod_settings.env, **sidecar.env}),
            "volumeMounts": device_mounts,
            "securityContext": {"privileged": True} if sidecar.privileged else security,
        }
        return without_empty(fields)

    def _capabilities(self) -> list[str]:
        plan = self.plan
        capabilities = list(plan.fabric.capabilities) if self.uses_fabric else []
        if plan.launcher and not self.is_launcher and not plan.is_unprivileged:
            capabilities.append("SYS_CHROOT")  # root's sshd needs it, and not every runtime gives it
        return capabilities

    def _working_dir(self) -> str:
        """Empty leaves the image's own."""
        if self.plan.working_dir:
            return self.plan.working_dir
        if self.plan.code:
            return CODE_FOLDER
        return self.home_dir if self.plan.port else ""

    # Variables

    def _variables(self, *, hide_gpus: bool = False) -> dict[str, str]:
        """The program's variables whose values stand in the manifest. Later ones win."""
        plan = self.plan
        variables = plan.pool_env
        variables |= frameworks.tool_variables(plan.port)
        if plan.framework == TORCH:
            variables |= frameworks.torch_variables(plan, self.master, frameworks.TORCH_PORT)
        if self.is_launcher:
            variables |= frameworks.mpi_variables(ssh.HOSTFILE)
        variables |= {data_variable(mount.name): mount.path for mount in plan.inputs.mounts}
        variables |= {name: f"{_CONFIG_DIR}/{name}" for name in plan.inputs.config_files}
        if plan.has_assigned_user:
            variables |= _UNKNOWN_USER_VARIABLES
        if self.home_dir:
            variables["HOME"] = self.home_dir
        variables |= plan.inputs.env
        variables |= self.program.env
        variables |= driver_paths.literal_values(plan, variables)
        if hide_gpus:
            variables |= NO_GPUS
        return variables | storage_variables(plan, agent_containers.CHECKPOINT_DIR, self.agent_config)

    def _env(self, *, hide_gpus: bool) -> list[Json]:
        variables = self._variables(hide_gpus=hide_gpus)
        secret_names = self.plan.inputs.secret_env.keys() - self.program.env.keys()
        for name in [*secret_names, *self.rank_variables]:
            variables.pop(name, None)
        return [
            *literal_env(variables),
            *self._secret_env(prefix="env", variable_names=sorted(secret_names)),
            *map(self._member_env, self.rank_variables),
        ]

    def _member_env(self, name: str) -> Json:
        """A variable that holds the pod's own number in its attempt."""
        if self.plan.is_gang and not self.is_launcher:
            return {"name": name, **_FROM_COMPLETION_INDEX}
        return {"name": name, "value": str(self.member)}

    def _secret_env(self, *, prefix: str, variable_names: Iterable[str]) -> list[Json]:
        return [self._secret_reference(name, key=f"{prefix}.{name}") for name in variable_names]

    def _secret_reference(self, name: str, *, key: str) -> Json:
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": self.job_name, "key": key}}}


def _agent_resources(*, millicores: int) -> Json:
    return {"requests": {"cpu": f"{millicores}m", "memory": "0"}, "limits": {"memory": agent_containers.MEMORY_LIMIT}}
