"""Reads what a Job, its pods and their events say."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.manifests import CONTAINER, INDEX, SIGNAL
from workloads.backends.protocol import Observation, Phase, Trouble, WorkerStatus

EventsOf = Callable[[Json], list[Json]]  # oldest first

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable")
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_REFUSED_BY_NODE = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "TopologyAffinityError", "TaintToleration")


def observation(job: Json | None, pods: list[Json], workers: int, events_of: EventsOf) -> Observation:
    # Where a worker has two pods, the first is the one that counts: nothing is meant to replace it.
    by_index = {index_of(pod): pod for pod in sorted(pods, key=_created, reverse=True)}
    exists = job is not None and not job["metadata"].get("deletionTimestamp")
    gated = any(pod["spec"].get("schedulingGates") or awaits_signal(pod) for pod in pods)
    return Observation(
        {index: worker_status(pod, events_of) for index, pod in by_index.items()},
        exists=exists,
        assembled=exists and gated and len(by_index) == workers,
        absent=_absent(job, events_of) if job and exists and len(by_index) < workers else None,
    )


def index_of(pod: Json) -> int:
    return int(pod["metadata"].get("annotations", {}).get(INDEX, 0))


def awaits_signal(pod: Json) -> bool:
    pending = pod.get("status", {}).get("phase", "Pending") == "Pending"
    return pending and any(volume["name"] == SIGNAL for volume in pod["spec"].get("volumes") or [])


def node_of(pod: Json) -> str:
    return pod.get("spec", {}).get("nodeName", "")


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def container_state(pod: Json) -> Json:
    statuses = pod.get("status", {}).get("containerStatuses") or []
    return next((status.get("state", {}) for status in statuses if status["name"] == CONTAINER), {})


def worker_status(pod: Json, events_of: EventsOf) -> WorkerStatus:
    status, state = pod.get("status", {}), container_state(pod)
    terminated = state.get("terminated", {})
    started_at = _time((terminated or state.get("running", {})).get("startedAt"))
    ended_at = _time(terminated.get("finishedAt"))
    exit_code = terminated.get("exitCode", 0 if status.get("phase") == "Succeeded" else None)
    if terminated.get("reason") in ("ContainerStatusUnknown", "Unknown", "StartError"):
        exit_code = None  # made up by the kubelet, not returned by the program

    if has_ended(pod):
        phase = Phase.ENDED
    else:
        phase = Phase.RUNNING if status.get("phase") == "Running" or started_at else Phase.PENDING
    trouble, message = _interference(pod, ended_at if exit_code is not None else None)
    if not trouble and phase is Phase.ENDED:
        trouble, message = _ending(status, terminated)
    elif not trouble and phase is Phase.PENDING:
        trouble, message = _wait(pod, state.get("waiting", {}), events_of)
    return WorkerStatus(phase, trouble, _clause(message), exit_code, started_at, ended_at, node_of(pod))


def _interference(pod: Json, ended_at: datetime | None) -> tuple[Trouble | None, str]:
    """What was done to the pod before it ended by itself. A program may well exit 0 on SIGTERM."""
    metadata = pod["metadata"]
    if disruption := _condition(pod, "DisruptionTarget"):
        since = _time(disruption.get("lastTransitionTime"))
        if not (ended_at and since and ended_at < since):
            return Trouble.EVICTED, disruption.get("message") or disruption.get("reason", "")
    if deadline := _time(metadata.get("deletionTimestamp")):
        since = deadline - timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        if not (ended_at and ended_at < since):
            return Trouble.DELETED, ""
    return None, ""


def _ending(status: Json, terminated: Json) -> tuple[Trouble | None, str]:
    reason, message = status.get("reason", ""), status.get("message", "")
    if reason.startswith(_REFUSED_BY_NODE):
        return Trouble.MISPLACED, message
    if reason in ("Evicted", "DeadlineExceeded"):  # an eviction for the node's sake also sets DisruptionTarget
        return Trouble.OVERSTEPPED, message
    match terminated.get("reason"):
        case "OOMKilled":
            return Trouble.OUT_OF_MEMORY, ""
        case "StartError" | "ContainerCannotRun":
            # The runtime's own layers come first, and the cause last.
            return Trouble.UNSTARTABLE, terminated.get("message", "").rpartition("process: ")[2].removesuffix(
                ": unknown"
            )
        case "Unknown" | "ContainerStatusUnknown":
            return Trouble.EVICTED, "its node lost track of the container, as after a restart"
    if reason in ("Terminated", "NodeShutdown", "Shutdown", "NodeLost"):
        return Trouble.EVICTED, message
    return None, message


def _wait(pod: Json, waiting: Json, events_of: EventsOf) -> tuple[Trouble | None, str]:
    reason, message = waiting.get("reason", ""), waiting.get("message", "")
    scheduling = _condition(pod, "PodScheduled", "False")
    if scheduling and scheduling.get("reason") == "Unschedulable":
        return Trouble.MISPLACED, scheduling.get("message", "")
    if reason == "InvalidImageName":
        return Trouble.UNSTARTABLE, message
    if reason in _PULL_FAILURES:
        # The status keeps the last failure while a new pull is under way, and the back-off hides the registry's words.
        pulls = [
            event
            for event in events_of(pod)
            if event.get("reason") == "Pulling" or event.get("message", "").startswith("Failed to pull")
        ]
        if pulls and pulls[-1]["reason"] == "Pulling" and _age(_last_seen(pulls[-1])) > timedelta(seconds=10):
            return None, ""
        said = next((event["message"] for event in reversed(pulls) if event["reason"] != "Pulling"), message)
        return Trouble.STUCK, f"the image cannot be pulled: {said or reason}"
    if reason not in _ORDINARY_WAITS:
        return Trouble.STUCK, message or reason
    return None, ""


def _absent(job: Json, events_of: EventsOf) -> WorkerStatus:
    if _condition(job, "Complete") or _condition(job, "SuccessCriteriaMet"):
        return WorkerStatus(Phase.ENDED, exit_code=0)
    if failure := _condition(job, "Failed") or _condition(job, "FailureTarget"):
        if failure.get("reason") == "PodFailurePolicy":
            return WorkerStatus(Phase.ENDED, Trouble.EVICTED, "its pod was evicted")
        return WorkerStatus(Phase.ENDED, Trouble.DELETED)
    # Pod Security and ResourceQuota refuse pods, not their Job, and say so only in events.
    if _age(_created(job)) > timedelta(seconds=3):
        refusals = [event for event in events_of(job) if event.get("reason") in ("FailedCreate", "SuccessfulCreate")]
        if refusals and refusals[-1]["reason"] == "FailedCreate":
            cause = _clause(refusals[-1].get("message", "").partition("forbidden: ")[2] or refusals[-1]["message"])
            return WorkerStatus(Phase.PENDING, Trouble.STUCK, f"the cluster refuses its pod: {cause}")
    return WorkerStatus(Phase.PENDING)


def oldest_first(events: list[Json]) -> list[Json]:
    # Times are whole seconds, and within one second a pull begins before it fails.
    return sorted(events, key=lambda event: (_last_seen(event), event.get("reason") != "Pulling"))


def _condition(subject: Json, kind: str, status: str = "True") -> Json | None:
    conditions = subject.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == kind and each["status"] == status), None)


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text and not text.startswith("1970") else None


def _created(subject: Json) -> datetime:
    return datetime.fromisoformat(subject["metadata"]["creationTimestamp"])


def _last_seen(event: Json) -> datetime:
    return _time(event.get("lastTimestamp") or event.get("eventTime")) or _created(event)


def _age(moment: datetime) -> timedelta:
    return datetime.now(UTC) - moment


def _clause(message: str) -> str:
    return " ".join(message.split())[:1000].rstrip(".")
