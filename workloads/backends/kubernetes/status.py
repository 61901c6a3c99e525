"""Turns what a Job, its pods and their events say into an `Observation`."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from quotas.specs.image_names import full_name, is_short_name
from workloads.backends import git
from workloads.backends.agent.reports import FinalReport
from workloads.backends.kubernetes import evictions
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.container_sizes import size_of
from workloads.backends.kubernetes.gpu_claims import GPU_CLAIM
from workloads.backends.kubernetes.names import (
    AGENT_CONTAINER,
    CHECK_GPU_CONTAINER,
    GIT_CONTAINER_PREFIX,
    INDEX_ANNOTATION,
    MAIN_CONTAINER,
    MEMBER_ANNOTATION,
    PREPARE_CONTAINER,
    REACH_WORKERS_CONTAINER,
    REPORT_GPU_CONTAINER,
    RESTORE_CONTAINER,
    START_SIGNAL_VOLUME,
    collection_path,
    is_own_container,
)
from workloads.backends.kubernetes.refusals import refusal_from
from workloads.backends.kubernetes.scripts import GANG_TIMEOUT_EXIT_CODE
from workloads.backends.kubernetes.short_names import is_short_name_refusal
from workloads.backends.protocol import FailureReason, Observation, Phase, WorkerStatus, status_after

# Gives an object's events, the oldest first. It costs a request, so it is called only where a status is not enough.
EventLister = Callable[[Json], list[Json]]

REFUSAL_DELAY = timedelta(seconds=3)  # A younger Job usually lacks its pods only because they have yet to be made.
SILENT_SCHEDULER_DELAY = timedelta(seconds=30)

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable")
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_MOUNT_WAITS = ("FailedMount", "FailedAttachVolume", "VolumePermissionChangeInProgress")
_REFUSED_BY_NODE = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "TopologyAffinityError", "TaintToleration")
_HELPER_CONTAINERS = (CHECK_GPU_CONTAINER, REPORT_GPU_CONTAINER, RESTORE_CONTAINER, PREPARE_CONTAINER)
_LOST_BY_NODE = ("ContainerStatusUnknown", "Unknown")


class _Diagnosis(NamedTuple):
    """Why a pod has failed or waits. A message without a reason describes a wait that is no failure."""

    reason: FailureReason | None = None
    message: str = ""


def observe_job(job: Json | None, pods: list[Json], members: int, events_of: EventLister) -> Observation:
    # Where a member has two pods, the older one counts, since nothing is meant to replace it.
    pods_by_member = {member_index(pod): pod for pod in sorted(pods, key=_created_at, reverse=True)}
    exists = job is not None and not is_being_deleted(job)
    is_gated = any(pod["spec"].get("schedulingGates") or _awaits_start_signal(pod) for pod in pods)
    is_held = is_gated or bool(pods_awaiting_release(pods))
    copies = job["spec"].get("parallelism", 1) if job else 1
    return Observation(
        workers={member: worker_status(pod, events_of, copies) for member, pod in pods_by_member.items()},
        exists=exists,
        assembled=exists and is_held and len(pods_by_member) == members,
        absent=status_without_pod(job, events_of) if exists and len(pods_by_member) < members else None,
    )


def worker_status(pod: Json, events_of: EventLister, copies: int = 1) -> WorkerStatus:
    """`copies` is how many such pods the attempt has."""
    pod_phase = pod.get("status", {}).get("phase")
    state = container_state(pod)
    terminated = state.get("terminated", {})
    started_at = _parse_time((terminated or state.get("running", {})).get("startedAt"))
    ended_at = _parse_time(terminated.get("finishedAt"))
    exit_code = terminated.get("exitCode", 0 if pod_phase == "Succeeded" else None)
    if terminated.get("reason") in (*_LOST_BY_NODE, "StartError"):
        exit_code = None  # the kubelet made it up
    has_exited = exit_code is not None

    report = _agent_report(pod, program_has_exited=has_exited) if started_at else None
    if has_ended(pod) or has_outlived_its_work(pod) or (terminated and report):
        phase = Phase.ENDED
    elif pod_phase == "Running" or started_at:
        phase = Phase.RUNNING
    else:
        phase = Phase.PENDING

    diagnosis = _diagnose_disruption(pod, exited_at=ended_at if has_exited else None)
    if not diagnosis.reason and (phase is Phase.ENDED or terminated):
        diagnosis = _diagnose_end(pod, terminated)
        if not diagnosis.reason and not started_at:
            diagnosis = _diagnose_init_container(pod) or diagnosis
    elif not diagnosis.reason and phase is Phase.PENDING:
        diagnosis = _diagnose_claims(pod, events_of, copies) or _diagnose_wait(pod, events_of)

    return WorkerStatus(
        phase=phase,
        failure_reason=diagnosis.reason,
        message=as_clause(diagnosis.message),
        exit_code=exit_code,
        started_at=started_at,
        ended_at=ended_at,
        node=node_of(pod),
        memory_limit=_memory_limit(pod) if diagnosis.reason is FailureReason.OUT_OF_MEMORY else None,
        is_prepared="running" in container_state(pod, PREPARE_CONTAINER),
        is_storing=bool(terminated) and phase is not Phase.ENDED,
        disk_pressure=evictions.disk_pressure_of(pod) if diagnosis.reason is FailureReason.EVICTED else None,
        report=report,
        commits=_checked_out_commits(pod),
    )


def status_without_pod(job: Json | None, events_of: EventLister) -> WorkerStatus:
    """What a Job says about a pod of its own that does not exist."""
    if not job or is_being_deleted(job):
        return WorkerStatus(Phase.ENDED, FailureReason.DELETED)
    if find_condition(job, "Complete") or find_condition(job, "SuccessCriteriaMet"):
        return WorkerStatus(Phase.ENDED, exit_code=0)
    failure = find_condition(job, "Failed") or find_condition(job, "FailureTarget")
    if failure and failure.get("reason") == "PodFailurePolicy":
        return WorkerStatus(Phase.ENDED, FailureReason.EVICTED, "its pod was evicted")
    if failure:
        return WorkerStatus(Phase.ENDED, FailureReason.DELETED)
    # Most admission refuses the pods and not their Job, and says so only in events.
    if _age_of(_created_at(job)) > REFUSAL_DELAY:
        creations = [event for event in events_of(job) if event.get("reason") in ("FailedCreate", "SuccessfulCreate")]
        if creations and creations[-1]["reason"] == "FailedCreate":
            message = creations[-1].get("message", "")
            copies = job["spec"].get("parallelism", 1)
            return status_after(refusal_from(message, namespace=job["metadata"]["namespace"], copies=copies))
    return WorkerStatus(Phase.PENDING)


def member_index(pod: Json) -> int:
    annotations = pod["metadata"].get("annotations", {})
    return int(annotations.get(MEMBER_ANNOTATION) or annotations.get(INDEX_ANNOTATION, 0))


def pods_awaiting_release(pods: list[Json]) -> list[Json]:
    """The pods that wait in their `prepare` container. None count until all have got at least that far."""
    if not all(has_started(container_state(pod, PREPARE_CONTAINER)) for pod in pods):
        return []
    return [pod for pod in pods if "running" in container_state(pod, PREPARE_CONTAINER)]


def node_of(pod: Json) -> str:
    return pod.get("spec", {}).get("nodeName", "")


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def has_outlived_its_work(pod: Json) -> bool:
    """Whether the program and its agent have ended and the pod has not, as when a sidecar was injected into it."""
    states = container_state(pod), container_state(pod, AGENT_CONTAINER)
    return not has_ended(pod) and all("terminated" in state for state in states)


def is_being_deleted(item: Json) -> bool:
    return bool(item["metadata"].get("deletionTimestamp"))


def container_state(pod: Json, name: str = MAIN_CONTAINER) -> Json:
    field = "containerStatuses" if name in (MAIN_CONTAINER, AGENT_CONTAINER) else "initContainerStatuses"
    statuses = pod.get("status", {}).get(field) or []
    return next((status.get("state", {}) for status in statuses if status["name"] == name), {})


def main_command(pod: Json) -> list[str]:
    """The words with which the program's container was started, wrappers included."""
    main = _container_spec(pod, MAIN_CONTAINER)
    return [*main.get("command", []), *main.get("args", [])]


def has_started(state: Json) -> bool:
    """Whether a container in this state runs or has run."""
    return "running" in state or "terminated" in state


def find_condition(item: Json, condition_type: str, status: str = "True") -> Json | None:
    for condition in item.get("status", {}).get("conditions") or []:
        if condition["type"] == condition_type and condition["status"] == status:
            return condition
    return None


def list_events(api: KubernetesApi, item: Json) -> list[Json]:
    """The object's events, the oldest first."""
    path = collection_path("events", item["metadata"]["namespace"])
    events = api.items(path, fieldSelector=f"involvedObject.uid={item['metadata']['uid']}")
    # Times are whole seconds, and within one second a pull begins before it fails.
    return sorted(events, key=lambda event: (_last_seen_at(event), event.get("reason") not in ("Scheduled", "Pulling")))


def as_clause(message: str) -> str:
    """A message from the cluster on one line, to stand inside a sentence."""
    return " ".join(message.split())[:1000].rstrip(".")


def runtime_cause(message: str) -> str:
    """Why a process could not start. The container runtime's own layers come first in its message."""
    return message.rpartition("process: ")[2].removesuffix(": unknown")


def _awaits_start_signal(pod: Json) -> bool:
    is_pending = pod.get("status", {}).get("phase", "Pending") == "Pending"
    return is_pending and any(volume["name"] == START_SIGNAL_VOLUME for volume in pod["spec"].get("volumes") or [])


def _current_container(pod: Json) -> tuple[str, Json]:
    """The name and the state of the container that the pod has got to."""
    # A native sidecar holds the rest back until its startup probe passes. After a pod's end, none reads as started.
    statuses = [] if has_ended(pod) else pod.get("status", {}).get("initContainerStatuses") or []
    not_started = {status["name"] for status in statuses if status.get("started") is False}
    for container in pod.get("spec", {}).get("initContainers", []):
        state = container_state(pod, container["name"])
        has_succeeded = state.get("terminated", {}).get("exitCode") == 0
        is_sidecar = container.get("restartPolicy") == "Always"
        is_started_sidecar = is_sidecar and "waiting" not in state and container["name"] not in not_started
        if not has_succeeded and not is_started_sidecar:
            return container["name"], state
    return MAIN_CONTAINER, container_state(pod)


def _container_spec(pod: Json, name: str) -> Json:
    spec = pod.get("spec", {})
    containers = [*spec.get("initContainers", []), *spec.get("containers", [])]
    return next((container for container in containers if container["name"] == name), {})


def _memory_limit(pod: Json) -> int | None:
    return size_of(_container_spec(pod, MAIN_CONTAINER), "memory").limit or None


def _checked_out_commits(pod: Json) -> dict[str, str]:
    statuses = pod.get("status", {}).get("initContainerStatuses") or []
    states = [status.get("state", {}) for status in statuses if status["name"].startswith(GIT_CONTAINER_PREFIX)]
    return git.parse_commits(state.get("terminated", {}).get("message", "") for state in states)


def _agent_report(pod: Json, *, program_has_exited: bool) -> FinalReport | None:
    """The agent's own report, or one that says why it left none. None while the agent runs, or may yet."""
    state = container_state(pod, AGENT_CONTAINER)
    waiting = state.get("waiting", {})
    if waiting.get("reason", "") not in _ORDINARY_WAITS:
        cause = as_clause(waiting.get("message") or waiting["reason"])
        return FinalReport(f"Its files are not stored, since the agent that stores them could not start: {cause}.")
    terminated = state.get("terminated")
    if not terminated:
        return None
    if terminated.get("reason") in _LOST_BY_NODE:
        if not program_has_exited:
            return None
        return FinalReport("Its last files may not be stored: its node lost track of the agent.")
    report = FinalReport.from_json(terminated.get("message", ""))
    if report:
        return report
    if terminated.get("reason") == "OOMKilled":
        cause = "ran out of memory"
    else:
        cause = f"ended with exit code {terminated['exitCode']}"
    return FinalReport(f"Its last files were not stored: the agent that stores them {cause}.")


def _diagnose_disruption(pod: Json, exited_at: datetime | None) -> _Diagnosis:
    """Finds an eviction or a deletion from before the program exited. A program may well exit 0 on SIGTERM."""
    disruption = find_condition(pod, "DisruptionTarget")
    if disruption and not evictions.has_passed_disk_limit(pod):
        evicted_at = _parse_time(disruption.get("lastTransitionTime"))
        if not (exited_at and evicted_at and exited_at < evicted_at):
            return _Diagnosis(FailureReason.EVICTED, disruption.get("message") or disruption.get("reason", ""))
    deadline = _parse_time(pod["metadata"].get("deletionTimestamp"))
    if deadline:
        deleted_at = deadline - timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds", 0))
        if not (exited_at and exited_at < deleted_at):
            return _Diagnosis(FailureReason.DELETED)
    return _Diagnosis()


def _diagnose_end(pod: Json, terminated: Json) -> _Diagnosis:
    reason = pod.get("status", {}).get("reason", "")
    message = pod.get("status", {}).get("message", "")
    if reason.startswith(_REFUSED_BY_NODE) or evictions.was_refused_under_pressure(pod):
        return _Diagnosis(FailureReason.MISPLACED, message)
    if evictions.has_passed_disk_limit(pod):
        return _Diagnosis(FailureReason.OUT_OF_DISK)
    if evictions.disk_pressure_of(pod):
        return _Diagnosis(FailureReason.EVICTED, message)
    if reason in ("Evicted", "DeadlineExceeded"):  # an eviction for the node's sake also sets DisruptionTarget
        return _Diagnosis(FailureReason.OVERSTEPPED, message)
    container_reason = terminated.get("reason")
    if container_reason == "OOMKilled":
        return _Diagnosis(FailureReason.OUT_OF_MEMORY)
    if container_reason in ("StartError", "ContainerCannotRun"):
        return _Diagnosis(FailureReason.UNSTARTABLE, runtime_cause(terminated.get("message", "")))
    if container_reason in _LOST_BY_NODE:
        return _Diagnosis(FailureReason.EVICTED, "its node lost track of the container, as after a restart")
    if reason in ("Terminated", "NodeShutdown", "Shutdown", "NodeLost"):
        return _Diagnosis(FailureReason.EVICTED, message)
    return _Diagnosis(message=message)


def _diagnose_init_container(pod: Json) -> _Diagnosis | None:
    """None unless an init container has failed."""
    name, state = _current_container(pod)
    terminated = state.get("terminated")
    if name == MAIN_CONTAINER or not terminated:
        return None
    if not is_own_container(name):
        failure = f"{_added_container(name)} failed with exit code {terminated['exitCode']}"
        return _Diagnosis(FailureReason.UNSTARTABLE, ": ".join(filter(None, [failure, terminated.get("message")])))
    message = terminated.get("message") or f"its step {name} failed with exit code {terminated['exitCode']}"
    if terminated.get("reason") == "StartError":
        needs = "python3 and sh in TURNWELL_HELPER_IMAGE" if name in _HELPER_CONTAINERS else "sh in the image"
        cause = message.rpartition("process: ")[2]
        return _Diagnosis(FailureReason.UNSTARTABLE, f"its step {name} needs {needs}: {cause}")
    if name.startswith(GIT_CONTAINER_PREFIX):
        return _Diagnosis(FailureReason.UNSTARTABLE, f"its Git repository could not be fetched: {message}")
    if terminated["exitCode"] == GANG_TIMEOUT_EXIT_CODE:
        return _Diagnosis(FailureReason.LATE, message)
    return _Diagnosis(FailureReason.UNSTARTABLE, message)


def _diagnose_wait(pod: Json, events_of: EventLister) -> _Diagnosis:
    container, state = _current_container(pod)
    if container == REACH_WORKERS_CONTAINER and "running" in state:
        return _Diagnosis(message="it waits for sshd to answer on every worker")
    if container == RESTORE_CONTAINER and "running" in state:
        return _Diagnosis(message="its stored files are being fetched")
    nominated_node = pod.get("status", {}).get("nominatedNodeName")
    if nominated_node and not node_of(pod):
        return _Diagnosis(message=f"it waits for pods of lower priority to leave {nominated_node}")
    scheduling = find_condition(pod, "PodScheduled", status="False")
    if scheduling and scheduling.get("reason") == "Unschedulable":
        return _Diagnosis(FailureReason.MISPLACED, scheduling.get("message", ""))
    waiting = state.get("waiting", {})
    reason = waiting.get("reason", "")
    if reason == "InvalidImageName":
        return _Diagnosis(FailureReason.UNSTARTABLE, waiting.get("message", ""))
    if is_short_name_refusal(waiting):
        return _diagnose_short_name(_container_spec(pod, container).get("image", ""))
    if reason in _PULL_FAILURES:
        return _diagnose_pull(container, waiting, events_of(pod))
    if reason not in _ORDINARY_WAITS:
        cause = waiting.get("message") or reason
        if not is_own_container(container):
            cause = f"{_added_container(container)} does not start: {cause}"
        return _Diagnosis(FailureReason.STUCK, cause)
    if "running" in state and not is_own_container(container):
        return _Diagnosis(message=f"{_added_container(container)} holds it back")
    has_claims = any("persistentVolumeClaim" in volume for volume in pod.get("spec", {}).get("volumes", []))
    events = events_of(pod) if has_claims and "running" not in state else []
    # A large or distant volume can take many minutes to mount, so that is shown but is no failure.
    if events and events[-1].get("reason") in _MOUNT_WAITS:
        return _Diagnosis(message=f"it waits for a volume to be mounted: {events[-1].get('message', '')}")
    return _Diagnosis()


def _diagnose_claims(pod: Json, events_of: EventLister, copies: int) -> _Diagnosis | None:
    """None unless a resource claim holds the pod back."""
    claims = {claim["name"]: claim for claim in pod.get("spec", {}).get("resourceClaims") or []}
    if not claims:
        return None
    failure = _missing_claim(pod, events_of)
    if failure.startswith(f"PodResourceClaim {GPU_CLAIM}:"):
        namespace = pod["metadata"]["namespace"]
        refused = status_after(refusal_from(failure, namespace=namespace, subject="its claim for GPUs", copies=copies))
        return _Diagnosis(refused.failure_reason, refused.message)
    if failure:
        return _Diagnosis(FailureReason.STUCK, f"a claim of its pool's fabric cannot be made: {failure}")
    if GPU_CLAIM not in claims:
        return None
    if node_of(pod):
        events = [] if has_started(container_state(pod, RESTORE_CONTAINER)) else events_of(pod)
        # kube-scheduler's times are finer than the kubelet's, so its events can seem to be the later ones.
        events = [event for event in events if event.get("reason") not in ("Scheduled", "FailedScheduling")]
        if not events or events[-1].get("reason") != "FailedPrepareDynamicResources":
            return None
        # A fabric's claim is not prepared until the whole gang has arrived, which is no failure.
        reason = FailureReason.STUCK if len(claims) == 1 else None
        return _Diagnosis(reason, f"the DRA driver has not prepared its devices: {events[-1].get('message', '')}")
    scheduling = find_condition(pod, "PodScheduled", status="False")
    if scheduling and "cannot allocate all claims" in scheduling.get("message", ""):
        cause = "its claim waits for devices that other claims still hold, or that the DRA driver has withdrawn"
        return _Diagnosis(FailureReason.MISPLACED, cause)
    # kube-scheduler says nothing at all about a pod whose claim does not exist.
    shared_claim = claims[GPU_CLAIM].get("resourceClaimName")
    if shared_claim and not scheduling and _age_of(_created_at(pod)) > SILENT_SCHEDULER_DELAY:
        return _Diagnosis(
            FailureReason.MISPLACED, f"it waits for its GPU's claim, {shared_claim}, which may be deleted"
        )
    return None


def _missing_claim(pod: Json, events_of: EventLister) -> str:
    """Why a resource claim was not made from its template. Kubernetes says so only in events."""
    templated = [claim for claim in pod["spec"]["resourceClaims"] if "resourceClaimTemplateName" in claim]
    if len(templated) <= len(pod.get("status", {}).get("resourceClaimStatuses") or []):
        return ""
    failures = [event for event in events_of(pod) if event.get("reason") == "FailedResourceClaimCreation"]
    return failures[-1].get("message", "") if failures else ""


def _diagnose_short_name(image: str) -> _Diagnosis:
    if not is_short_name(image):  # the backend has just put the full name in, and the kubelet has yet to try that
        return _Diagnosis()
    cause = f"its node takes only image names with a registry. Write {full_name(image)} for {image}"
    return _Diagnosis(FailureReason.STUCK, cause)


def _added_container(name: str) -> str:
    return f"the container {name}, which the cluster or the pool has added,"


def _diagnose_pull(container: str, waiting: Json, events: list[Json]) -> _Diagnosis:
    """The pod's status keeps the last failure during a new pull, and a back-off hides the registry's own message."""
    pulls = [
        event
        for event in events
        if event.get("reason") == "Pulling" or event.get("message", "").startswith("Failed to pull")
    ]
    if pulls and pulls[-1]["reason"] == "Pulling" and _age_of(_last_seen_at(pulls[-1])) > timedelta(seconds=10):
        return _Diagnosis()
    failures = [event["message"] for event in pulls if event["reason"] != "Pulling"]
    cause = failures[-1] if failures else waiting.get("message")
    image = "the portal's TURNWELL_HELPER_IMAGE" if container in _HELPER_CONTAINERS else "the image"
    if not is_own_container(container):
        image = f"the image of {_added_container(container)}"
    return _Diagnosis(FailureReason.STUCK, f"{image} cannot be pulled: {cause or waiting['reason']}")


def _parse_time(text: str | None) -> datetime | None:
    """A kubelet gives the start of 1970 for a time that it does not know."""
    return datetime.fromisoformat(text) if text and not text.startswith("1970") else None


def _created_at(item: Json) -> datetime:
    return datetime.fromisoformat(item["metadata"]["creationTimestamp"])


def _last_seen_at(event: Json) -> datetime:
    return _parse_time(event.get("lastTimestamp") or event.get("eventTime")) or _created_at(event)


def _age_of(moment: datetime) -> timedelta:
    return datetime.now(UTC) - moment
