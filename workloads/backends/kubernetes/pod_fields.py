"""The fields that workers' pods and volumes' helper pods have in common: security, placement and variables."""

from collections.abc import Collection, Iterable, Mapping

from quotas.scheduler.work import NEW_NODE
from quotas.specs.node_reports import HOSTNAME_LABEL
from tenants.specs.accounts import RunAsSpec
from workloads.backends.kubernetes.api import Json
from workloads.backends.plans import VolumePlan

DEFAULT_USER_ID = 1000  # for a pod that may not run as root. It is also the group that may write to volumes
GPU_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
# Most CUDA images set this variable to `all`, which would show a container every GPU on its node.
NO_GPUS = {GPU_VARIABLE: "void"}


def base_pod_spec(
    level: str, volumes: Iterable[VolumePlan], run_as: RunAsSpec, *, platform_sets_ids: bool = False
) -> Json:
    """What every pod of Turnwell's has in its spec. `level` is a Pod Security level."""
    context: Json = {"seccompProfile": {"type": "RuntimeDefault"}}
    # An SCC that admits an assigned UID assigns no group for volumes, so such a pod is made as it is anywhere else.
    leaves_ids = platform_sets_ids and not run_as.uid
    if level == "restricted":
        context["runAsNonRoot"] = True
        if not leaves_ids:
            context |= {"runAsUser": DEFAULT_USER_ID, "runAsGroup": DEFAULT_USER_ID}
    context |= without_empty({"runAsNonRoot": bool(run_as.uid), "runAsUser": run_as.uid, "runAsGroup": run_as.gid})

    writable = [volume for volume in volumes if not volume.read_only]
    writes_adopted_volume = any(volume.adopted_claim for volume in writable)
    writes_own_volume = any(not (volume.adopted_claim or volume.nfs) for volume in writable)
    groups = set(run_as.groups)
    if leaves_ids:
        context["fsGroupChangePolicy"] = "OnRootMismatch"  # or the platform's group is set on every file at each start
    # fsGroup changes the group of the files on all of a pod's volumes, and files that others own must keep theirs.
    elif writable and not writes_adopted_volume and (writes_own_volume or not run_as.uid):
        context |= {"fsGroup": DEFAULT_USER_ID, "fsGroupChangePolicy": "OnRootMismatch"}
    elif writes_own_volume and run_as.uid:
        groups.add(DEFAULT_USER_ID)
    if groups:
        context["supplementalGroups"] = sorted(groups)
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": context,
    }


def container_security(level: str, capabilities: Iterable[str] = ()) -> Json:
    changes = without_empty({"drop": ["ALL"] if level == "restricted" else [], "add": sorted(set(capabilities))})
    return without_empty({"capabilities": changes}) | {"allowPrivilegeEscalation": False}


def node_placement(node: str, hostnames: Mapping[str, str], closed_nodes: Collection[str] = ()) -> Json:
    """The part of a pod's spec that pins it to `node` or, for NEW_NODE, keeps it off the closed nodes.

    Karpenter reads only labels, and would take a pod that is pinned by its node's name for one that can be moved. So
    the name is used only for a node that `hostnames` lacks.
    """
    operator, names = ("NotIn", closed_nodes) if node == NEW_NODE else ("In", [node])
    labelled = [hostnames[name] for name in names if name in hostnames]
    unlabelled = [name for name in names if name not in hostnames]
    term = {
        "matchExpressions": [{"key": HOSTNAME_LABEL, "operator": operator, "values": labelled}] if labelled else [],
        "matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]} for name in unlabelled],
    }
    return node_affinity([without_empty(term)]) if names else {}


def node_affinity(terms: list[Json]) -> Json:
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def literal_env(variables: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "value": escape_dollars(value)} for name, value in variables.items()]


def escape_dollars(text: str) -> str:
    """In commands and variables, Kubernetes expands $(NAME) and turns $$ into $."""
    return text.replace("$", "$$")


def without_empty(fields: Mapping[str, object]) -> Json:
    return {key: value for key, value in fields.items() if value}
