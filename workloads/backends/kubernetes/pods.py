"""The pod of a worker or a launcher."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from quotas.scheduler.work import NEW_NODE
from quotas.specs.fabric import SidecarSpec
from tenants.specs.accounts import RunAsSpec
from turnwell.quantities import format_memory
from workloads.backends import frameworks, git
from workloads.backends.agent.pod import CONFIG_VARIABLE, TOKEN_VARIABLE, WORKER_VARIABLE
from workloads.backends.agent.shared_folder import LIVE_FOLDER
from workloads.backends.agent_setup import storage_variables
from workloads.backends.commands import command_line
from workloads.backends.kubernetes import agent_bundle, agent_containers, scripts, ssh
from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.names import (
    AGENT,
    GATE,
    INDEX_ANNOTATION,
    MAIN,
    PREPARE,
    REACH,
    RESTORE,
    SIGNAL,
    SSH_SETUP,
    job_name,
    launcher_name,
    worker_hosts,
)
from workloads.backends.plans import CODE_FOLDER, HOME_FOLDER, TORCH, AttemptPlan, Repository, VolumePlan, data_variable

USER = 1000  # where a pod may not be root; also the group that may write to volumes
# Most CUDA images set this variable to `all`, which would show a container every GPU on its node.
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void"}
# For a user whom the image does not know. Python, and so PyTorch, fails on one that has no name.
_STRANGER = {"HOME": "/tmp", "USER": "turnwell"}
_INDEX = {"valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX_ANNOTATION}']"}}}
_TOKEN_KEY = "agent.token"


def pod_spec(installation: str, plan: AttemptPlan, member: int) -> Json:
    """One spec serves all workers. `member` tells them from the launcher."""
    return _Pod(installation, plan, member).spec()


def placed_on(node: str, closed: Iterable[str] = ()) -> Json:
    """The part of a pod's spec that pins it, or else keeps it off the `closed` nodes."""
    rules = [("NotIn", name) for name in closed] if node == NEW_NODE else [("In", node)]
    fields = [{"key": "metadata.name", "operator": operator, "values": [name]} for operator, name in rules]
    return node_affinity([{"matchFields": fields}]) if fields else {}


def node_affinity(terms: list[Json]) -> Json:
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def claim_name(installation: str, volume: VolumePlan, namespace: str) -> str:
    return (
        volume.adopted_claim
        if volume.adopted_claim and namespace == volume.namespace
        else f"tw-{installation}-{volume.key}"
    )


def locked_down(level: str, volumes: Iterable[VolumePlan], run_as: RunAsSpec) -> Json:
    """What every pod of Turnwell's has in its spec."""
    context: Json = {"seccompProfile": {"type": "RuntimeDefault"}}
    if level == "restricted":
        context |= {"runAsNonRoot": True, "runAsUser": USER, "runAsGroup": USER}
    context |= _present({"runAsNonRoot": bool(run_as.uid), "runAsUser": run_as.uid, "runAsGroup": run_as.gid})
    written, groups = [each for each in volumes if not each.read_only], set(run_as.groups)
    is_any_own = any(not (each.adopted_claim or each.nfs) for each in written)
    # The group is set for the whole pod, and files that others own must keep their owner.
    if written and not any(each.adopted_claim for each in written) and (is_any_own or not run_as.uid):
        context |= {"fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"}
    elif is_any_own and run_as.uid:
        groups.add(USER)
    context |= _present({"supplementalGroups": sorted(groups)})
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": context,
    }


def container_security(level: str, capabilities: Iterable[str] = ()) -> Json:
    changes = {"drop": ["ALL"] if level == "restricted" else [], "add": sorted(set(capabilities))}
    return _present({"capabilities": _present(changes)}) | {"allowPrivilegeEscalation": False}


def secret_values(plan: AttemptPlan) -> dict[str, str]:
    """By their keys in the attempt's Secret."""
    values = {f"env.{name}": value for name, value in plan.inputs.secret_env.items()}
    if plan.inputs.storage.token:
        values[_TOKEN_KEY] = plan.inputs.storage.token
    for index, mount in enumerate(plan.inputs.mounts):
        if isinstance(mount.source, Repository):
            values |= {f"data-{index}.{name}": value for name, value in git.login_variables(mount.source).items()}
    return values


class _Pod:
    def __init__(self, installation: str, plan: AttemptPlan, member: int) -> None:
        self.installation, self.plan, self.program = installation, plan, plan.program_of(member)
        self.name = job_name(installation, plan.key)
        self.member, self.is_launcher = member, member == plan.workers
        self.uses_fabric = plan.workers > 1 and not self.is_launcher
        self.home = plan.env.get("HOME", HOME_FOLDER) if plan.is_workspace else ""
        self.volumes: list[Json] = []
        self.mounts: list[Json] = []
        self.agent_mounts: list[Json] = []
        self.agent_config = agent_containers.config_for(plan, self.home)

    def spec(self) -> Json:
        plan, supplies = self.plan, self.plan.inputs
        self.mount("shm", "/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": self.memory}})
        if plan.adds_nodes and plan.is_gang:
            # Only a pod that is past its gate makes an autoscaler add a node. So that the first to get one does not
            # start alone, they all mount a ConfigMap that is made once the last is bound.
            self.mount(SIGNAL, f"/run/{SIGNAL}", {"configMap": {"name": self.name}}, read_only=True)
        checkouts, linking = self.add_data(), self.add_home()
        self.add_storage()
        # Without its agent nothing that it writes would be stored, so a pod starts only once that image has run.
        restoring = self.agent_container(RESTORE, agent_bundle.command("restore"))
        restoring["env"].append(agent_containers.source_variable(plan))
        first = [*checkouts, restoring, *linking, *self.add_preparation(), *self.add_fabric()]
        pod: Json = locked_down(plan.pod_security, supplies.volumes, supplies.run_as) | {
            "terminationGracePeriodSeconds": plan.grace_period + plan.upload_timeout,
            "nodeSelector": dict(plan.selector),
            "tolerations": [dict(toleration) for toleration in plan.tolerations],
            "containers": [self.main(), self.agent()],
            "shareProcessNamespace": True,  # so that the agent can stop the program, and knows when it has ended
            "volumes": self.volumes,
        }
        if supplies.home_owner_changed and "fsGroup" in pod["securityContext"]:
            pod["securityContext"]["fsGroupChangePolicy"] = "Always"  # which opens every file to the group
        optional = {
            "initContainers": first,
            "imagePullSecrets": supplies.registry_logins and [{"name": f"{self.name}-pull"}],
            "subdomain": plan.is_gang and plan.framework and self.name,
            "hostname": self.is_launcher and launcher_name(self.installation, plan.key),
        }
        placement = (
            {"schedulingGates": [{"name": GATE}]} if plan.is_gang else placed_on(plan.nodes[0], plan.closed_nodes)
        )
        return pod | _present(optional) | placement

    @property
    def memory(self) -> str:
        return format_memory(self.program.resources.memory)

    def mount(self, name: str, path: str, source: Json, *, read_only: bool = False) -> None:
        self.volumes.append({"name": name, **source})
        self.mounts.append(_present({"name": name, "mountPath": path, "readOnly": read_only}))

    def claim(self, volume: VolumePlan) -> Json:
        name = claim_name(self.installation, volume, self.plan.namespace)
        return {"persistentVolumeClaim": _present({"claimName": name, "readOnly": volume.read_only})}

    def add_storage(self) -> None:
        """The folders that the program shares with its agent."""
        plan, others = self.plan, len(self.mounts)
        self.mount("reports", agent_containers.REPORTS, {"emptyDir": {}})
        if plan.code:
            self.mount("code", CODE_FOLDER, {"emptyDir": {}})
        storage = plan.inputs.storage
        if not plan.is_workspace and not storage.volume:
            self.mount("checkpoints", agent_containers.CHECKPOINTS, {"emptyDir": {}})
        self.volumes.append({"name": "agent", "emptyDir": {}})
        self.agent_mounts += [*self.mounts[others:], {"name": "agent", "mountPath": agent_bundle.STATE_DIR}]
        if storage.volume:
            name = self.volume_for(storage.volume)
            live = f"{storage.run_folder}/{LIVE_FOLDER}"
            self.mounts.append({"name": name, "mountPath": agent_containers.CHECKPOINTS, "subPath": live})
            self.agent_mounts.append({"name": name, "mountPath": agent_containers.VOLUME})

    def volume_for(self, volume: VolumePlan) -> str:
        """A pod that names one claim twice never starts, so a claim that is also among its data is used again."""
        claim = self.claim(volume)
        for known in self.volumes:
            if known.get("persistentVolumeClaim", {}).get("claimName") == claim["persistentVolumeClaim"]["claimName"]:
                known.update(claim)  # the data's own mount stays read-only if it was
                return known["name"]
        self.volumes.append({"name": "checkpoints", **claim})
        return "checkpoints"

    def agent_resources(self, cpu: int) -> Json:
        """It adds nothing to the pod's requests, since the scheduler has given all of a node's room to workers."""
        return {"requests": {"cpu": f"{cpu}m", "memory": "0"}, "limits": {"memory": agent_containers.MEMORY_LIMIT}}

    def agent(self) -> Json:
        """It is no native sidecar, which would be killed one grace period after a program that ends by itself."""
        # With fewer capabilities than the program, it could not see which files that has open.
        security = container_security(self.plan.pod_security, self.capabilities)
        own = {"resources": self.agent_resources(cpu=0), "securityContext": security}
        return self.agent_container(AGENT, agent_bundle.command("run")) | own

    def agent_container(self, name: str, command: list[str]) -> Json:
        index = _INDEX if self.plan.is_gang and not self.is_launcher else {"value": str(self.member)}
        env = [*_plain(NO_GPUS | {CONFIG_VARIABLE: self.agent_config.to_json()}), {"name": WORKER_VARIABLE, **index}]
        if self.plan.inputs.storage.token:
            env.append({"name": TOKEN_VARIABLE, "valueFrom": {"secretKeyRef": {"name": self.name, "key": _TOKEN_KEY}}})
        return {
            "name": name,
            "image": self.plan.helper_image,
            "command": [_literal(word) for word in command],
            "env": env,
            "volumeMounts": list(self.agent_mounts),
            "resources": self.agent_resources(cpu=self.program.resources.cpu),
            "securityContext": container_security(self.plan.pod_security),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    def add_data(self) -> list[Json]:
        checkouts = []
        for index, mount in enumerate(self.plan.inputs.mounts):
            name, source = f"data-{index}", mount.source
            if isinstance(source, VolumePlan):
                self.mount(name, mount.path, self.claim(source), read_only=mount.read_only)
                continue
            self.mount(name, mount.path, {"emptyDir": {}}, read_only=mount.read_only)
            env = _plain(git.VARIABLES | NO_GPUS) + self.from_secret(name, git.login_variables(source))
            own = {"image": source.image, "env": env, "workingDir": "/repository"}
            own["volumeMounts"] = [{"name": name, "mountPath": "/repository"}]
            checkouts.append(
                self.before(f"git-{index}", git.checkout_command(mount.name, source, "/dev/termination-log")) | own
            )
        return checkouts

    def add_home(self) -> list[Json]:
        if not self.home:
            return []
        kept = self.plan.inputs.home
        self.mount("home", self.home, self.claim(kept) if kept else {"emptyDir": {}})
        if not kept:
            self.agent_mounts.append(self.mounts[-1])
        paths = {each.name: each.path for each in self.plan.inputs.mounts if not each.path.startswith(f"{self.home}/")}
        return [self.before("link-data", ["sh", "-c", scripts.link_into(self.home, paths)])] if paths else []

    def add_preparation(self) -> list[Json]:
        plan = self.plan
        # A gang with a repository waits too, so that the portal can first compare its workers' commits.
        has_repository = any(isinstance(mount.source, Repository) for mount in plan.inputs.mounts)
        if not (plan.code or (plan.is_gang and (plan.framework or has_repository))):
            return []
        self.mount("scratch", scripts.SCRATCH, {"emptyDir": {"medium": "Memory"}})
        preparing = self.agent_container(PREPARE, scripts.prepare(plan))
        preparing["volumeMounts"].append(self.mounts[-1])
        containers = [preparing]
        if plan.launcher:
            items = [{"key": name, "path": name} for name in ssh.NAMES]
            self.mount("ssh", scripts.SSH_FILES, {"secret": {"secretName": self.name, "items": items}}, read_only=True)
            setting_up = scripts.set_up_ssh(plan, is_launcher=self.is_launcher)
            containers.insert(0, self.before(SSH_SETUP, ["sh", "-c", setting_up]))
            made = [("privsep", "/run/sshd"), ("passwd", "/etc/passwd")][plan.is_unprivileged]
            self.mounts.append({"name": "scratch", "subPath": made[0], "mountPath": made[1]})
            self.mounts += [{"name": "ssh", "subPath": name, "mountPath": path} for name, path in ssh.PLACES]
        if self.is_launcher:
            containers.append(self.before(REACH, ["sh", "-c", scripts.reach_workers(ssh.HOSTFILE, plan.gang_timeout)]))
        return containers

    def add_fabric(self) -> list[Json]:
        if not self.uses_fabric:
            return []
        others = len(self.mounts)
        for index, path in enumerate(self.plan.fabric.devices):
            self.mount(f"device-{index}", path, {"hostPath": {"path": path}})
        return [self.sidecar(each, self.mounts[others:]) for each in self.plan.fabric.sidecars]

    def sidecar(self, sidecar: SidecarSpec, devices: list[Json]) -> Json:
        security = container_security(self.plan.pod_security, sidecar.capabilities)
        return _present(
            {
                "name": f"fabric-{sidecar.name}",
                "image": sidecar.image,
                "restartPolicy": "Always",  # so it runs beside the worker, and ends when that does
                "command": [_literal(word) for word in sidecar.command],
                "env": _plain(sidecar.env),
                "volumeMounts": devices,
                "securityContext": {"privileged": True} if sidecar.privileged else security,
            }
        )

    def before(self, name: str, command: list[str]) -> Json:
        """A container that runs first, in the surroundings that the command will have, but without GPUs."""
        first = {"name": name, "command": [_literal(word) for word in command]}
        return self.container({}, NO_GPUS) | first | {"terminationMessagePolicy": "FallbackToLogsOnError"}

    @property
    def capabilities(self) -> list[str]:
        plan = self.plan
        capabilities = list(plan.fabric.capabilities) if self.uses_fabric else []
        if plan.launcher and not self.is_launcher and not plan.is_unprivileged:
            capabilities.append("SYS_CHROOT")  # root's sshd needs it, and not every runtime gives it
        return capabilities

    def main(self) -> Json:
        plan, program, gpus = self.plan, self.program, self.program.resources.gpus
        extras = {plan.gpu_resource: gpus} | (plan.fabric.resources if self.uses_fabric else {})
        if any(not folder.path for folder in self.agent_config.outputs):
            program = replace(program, wrapper=(*agent_containers.WAIT_FOR_AGENT, *program.wrapper))
        # The kubelet fills in $(NAME), since only it knows a worker's number, and no secret may stand in a manifest.
        variables = {**plan.inputs.secret_env, **self.variables({}), **dict.fromkeys(self.rank_variables, "0")}
        command, args = command_line(program, variables, reference=lambda name: f"$({name})", escape=_literal)
        own = {
            "name": MAIN,
            "command": command,
            "args": args,
            "ports": plan.port and [{"name": "tool", "containerPort": plan.port}],
            "lifecycle": agent_containers.PRE_STOP_HOOK,
            "securityContext": container_security(plan.pod_security, self.capabilities),
        }
        return self.container(_present(extras), {} if gpus else NO_GPUS) | _present(own)

    def container(self, extras: Mapping[str, int], forced: Mapping[str, str]) -> Json:
        plan = self.plan
        folder = plan.working_dir or (CODE_FOLDER if plan.code else self.home if plan.port else "")
        return _present(
            {
                "image": self.program.image,
                "env": self.env(forced),
                "workingDir": folder,
                "volumeMounts": list(self.mounts),
                "resources": self.resources(extras),
                "securityContext": container_security(plan.pod_security),
            }
        )

    def resources(self, extras: Mapping[str, int]) -> Json:
        # No CPU limit: the request is what is shared out, and a limit would only leave idle cores unused.
        limits = {"memory": self.memory} | {name: str(count) for name, count in extras.items()}
        return {"requests": {"cpu": f"{self.program.resources.cpu}m", **limits}, "limits": limits}

    @property
    def rank_variables(self) -> tuple[str, ...]:
        return () if self.is_launcher else frameworks.rank_variables(self.plan)

    def variables(self, forced: Mapping[str, str]) -> dict[str, str]:
        plan = self.plan
        values = (dict(plan.fabric.env) if plan.workers > 1 else {}) | frameworks.tool_variables(plan.port)
        if plan.framework == TORCH:
            master = worker_hosts(self.installation, plan)[0] if plan.is_gang else "127.0.0.1"
            values |= frameworks.torch_variables(plan, master, frameworks.TORCH_PORT)
        if self.is_launcher:
            values |= frameworks.mpi_variables(ssh.HOSTFILE)
        values |= {data_variable(mount.name): mount.path for mount in plan.inputs.mounts}
        values |= _STRANGER if plan.inputs.run_as.uid else {}
        values |= {"HOME": self.home} if self.home else {}
        values = {**values, **plan.inputs.env, **self.program.env, **forced}
        return values | storage_variables(plan, agent_containers.CHECKPOINTS, self.agent_config)

    def env(self, forced: Mapping[str, str]) -> list[Json]:
        values, ranks = self.variables(forced), self.rank_variables
        secret = self.plan.inputs.secret_env.keys() - self.program.env.keys()
        return [
            *_plain({name: value for name, value in values.items() if name not in secret and name not in ranks}),
            *self.from_secret("env", sorted(secret)),
            *({"name": name, **(_INDEX if self.plan.is_gang else {"value": "0"})} for name in ranks),
        ]

    def from_secret(self, prefix: str, names: Iterable[str]) -> list[Json]:
        return [
            {"name": name, "valueFrom": {"secretKeyRef": {"name": self.name, "key": f"{prefix}.{name}"}}}
            for name in names
        ]


def _plain(variables: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "value": _literal(value)} for name, value in variables.items()]


def _present(values: Mapping[str, object]) -> Json:
    return {key: value for key, value in values.items() if value}


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME), and turns $$ into $."""
    return text.replace("$", "$$")
