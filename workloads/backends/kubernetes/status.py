"""Reads what a Job, its pods and their events say."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from workloads.backends import git
from workloads.backends.agent.reporting import FinalReport
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.names import (
    AGENT,
    INDEX_ANNOTATION,
    MAIN,
    MEMBER,
    PREPARE,
    REACH,
    RESTORE,
    SIGNAL,
    collection,
)
from workloads.backends.kubernetes.scripts import LATE
from workloads.backends.protocol import FailureReason, Observation, Phase, WorkerStatus

EventsOf = Callable[[Json], list[Json]]  # oldest first

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable")
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_MOUNT_WAITS = ("FailedMount", "FailedAttachVolume", "VolumePermissionChangeInProgress")
_REFUSED_BY_NODE = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "TopologyAffinityError", "TaintToleration")


def observation(job: Json | None, pods: list[Json], workers: int, events_of: EventsOf) -> Observation:
    # Where a worker has two pods, the first is the one that counts: nothing is meant to replace it.
    by_index = {member_index(pod): pod for pod in sorted(pods, key=_created, reverse=True)}
    exists = job is not None and not job["metadata"].get("deletionTimestamp")
    gated = any(pod["spec"].get("schedulingGates") or awaits_signal(pod) for pod in pods)
    return Observation(
        {index: worker_status(pod, events_of) for index, pod in by_index.items()},
        exists=exists,
        assembled=exists and (gated or bool(awaiting_go(pods))) and len(by_index) == workers,
        absent=without_pod(job, events_of) if exists and len(by_index) < workers else None,
    )


def member_index(pod: Json) -> int:
    annotations = pod["metadata"].get("annotations", {})
    return int(annotations.get(MEMBER) or annotations.get(INDEX_ANNOTATION, 0))


def awaiting_go(pods: list[Json]) -> list[Json]:
    """Those that wait in their preparing container, once none has yet to get there."""
    states = [container_state(pod, PREPARE) for pod in pods]
    if not all(state.keys() & {"running", "terminated"} for state in states):
        return []
    return [pod for pod, state in zip(pods, states, strict=True) if "running" in state]


def awaits_signal(pod: Json) -> bool:
    pending = pod.get("status", {}).get("phase", "Pending") == "Pending"
    return pending and any(volume["name"] == SIGNAL for volume in pod["spec"].get("volumes") or [])


def node_of(pod: Json) -> str:
    return pod.get("spec", {}).get("nodeName", "")


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def container_state(pod: Json, name: str = MAIN) -> Json:
    kind = "containerStatuses" if name in (MAIN, AGENT) else "initContainerStatuses"
    statuses = pod.get("status", {}).get(kind) or []
    return next((status.get("state", {}) for status in statuses if status["name"] == name), {})


def _first_unfinished(pod: Json) -> tuple[str, Json]:
    """The container that the pod has got to, and its state."""
    for container in pod.get("spec", {}).get("initContainers", []):
        state = container_state(pod, container["name"])
        is_sidecar = container.get("restartPolicy") == "Always"
        if state.get("terminated", {}).get("exitCode") != 0 and not (is_sidecar and "waiting" not in state):
            return container["name"], state
    return MAIN, container_state(pod)


def worker_status(pod: Json, events_of: EventsOf) -> WorkerStatus:
    status, state = pod.get("status", {}), container_state(pod)
    terminated = state.get("terminated", {})
    started_at = _time((terminated or state.get("running", {})).get("startedAt"))
    ended_at = _time(terminated.get("finishedAt"))
    exit_code = terminated.get("exitCode", 0 if status.get("phase") == "Succeeded" else None)
    if terminated.get("reason") in ("ContainerStatusUnknown", "Unknown", "StartError"):
        exit_code = None  # made up by the kubelet, not returned by the program

    report = _agent_report(container_state(pod, AGENT), has_exited=exit_code is not None) if started_at else None
    if has_ended(pod) or (terminated and report):
        phase = Phase.ENDED
    else:
        phase = Phase.RUNNING if status.get("phase") == "Running" or started_at else Phase.PENDING
    trouble, message = _interference(pod, ended_at if exit_code is not None else None)
    if not trouble and (phase is Phase.ENDED or terminated):
        trouble, message = _ending(status, terminated)
        if not trouble and not started_at:
            trouble, message = _failed_preparation(*_first_unfinished(pod)) or (trouble, message)
    elif not trouble and phase is Phase.PENDING:
        trouble, message = _wait(pod, *_first_unfinished(pod), events_of)
    is_prepared = "running" in container_state(pod, PREPARE)
    checkouts = [each for each in status.get("initContainerStatuses") or [] if each["name"].startswith("git-")]
    said = (checkout.get("state", {}).get("terminated", {}).get("message", "") for checkout in checkouts)
    return WorkerStatus(
        phase,
        trouble,
        clause(message),
        exit_code,
        started_at,
        ended_at,
        node_of(pod),
        is_prepared,
        is_storing=bool(terminated) and phase is not Phase.ENDED,
        report=report,
        commits=git.parse_commits(said),
    )


def _agent_report(state: Json, *, has_exited: bool) -> FinalReport | None:
    """None while the agent runs, or may yet."""
    waiting, ended = state.get("waiting", {}), state.get("terminated", {})
    if waiting.get("reason", "") not in _ORDINARY_WAITS:
        cause = clause(waiting.get("message") or waiting["reason"])
        return FinalReport(f"Its files are not stored, since the agent that stores them could not start: {cause}.")
    if not ended:
        return None
    if ended.get("reason") in ("ContainerStatusUnknown", "Unknown"):
        return (
            FinalReport("Its last files may not be stored: its node lost track of the agent.") if has_exited else None
        )
    if report := FinalReport.from_json(ended.get("message", "")):
        return report
    cause = "ran out of memory" if ended.get("reason") == "OOMKilled" else f"ended with exit code {ended['exitCode']}"
    return FinalReport(f"Its last files were not stored: the agent that stores them {cause}.")


def _interference(pod: Json, ended_at: datetime | None) -> tuple[FailureReason | None, str]:
    """What was done to the pod before it ended by itself. A program may well exit 0 on SIGTERM."""
    metadata = pod["metadata"]
    if disruption := _condition(pod, "DisruptionTarget"):
        since = _time(disruption.get("lastTransitionTime"))
        if not (ended_at and since and ended_at < since):
            return FailureReason.EVICTED, disruption.get("message") or disruption.get("reason", "")
    if deadline := _time(metadata.get("deletionTimestamp")):
        since = deadline - timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        if not (ended_at and ended_at < since):
            return FailureReason.DELETED, ""
    return None, ""


def _ending(status: Json, terminated: Json) -> tuple[FailureReason | None, str]:
    reason, message = status.get("reason", ""), status.get("message", "")
    if reason.startswith(_REFUSED_BY_NODE):
        return FailureReason.MISPLACED, message
    if reason in ("Evicted", "DeadlineExceeded"):  # an eviction for the node's sake also sets DisruptionTarget
        return FailureReason.OVERSTEPPED, message
    match terminated.get("reason"):
        case "OOMKilled":
            return FailureReason.OUT_OF_MEMORY, ""
        case "StartError" | "ContainerCannotRun":
            # The runtime's own layers come first, and the cause last.
            return FailureReason.UNSTARTABLE, terminated.get("message", "").rpartition("process: ")[2].removesuffix(
                ": unknown"
            )
        case "Unknown" | "ContainerStatusUnknown":
            return FailureReason.EVICTED, "its node lost track of the container, as after a restart"
    if reason in ("Terminated", "NodeShutdown", "Shutdown", "NodeLost"):
        return FailureReason.EVICTED, message
    return None, message


def _failed_preparation(name: str, state: Json) -> tuple[FailureReason, str] | None:
    if name == MAIN or not (terminated := state.get("terminated")):
        return None
    said = terminated.get("message", "") or f"its step {name} failed with exit code {terminated['exitCode']}"
    if terminated.get("reason") == "StartError":
        needs = "python3 and sh in TURNWELL_HELPER_IMAGE" if name in (RESTORE, PREPARE) else "sh in the image"
        return FailureReason.UNSTARTABLE, f"its step {name} needs {needs}: {said.rpartition('process: ')[2]}"
    if name.startswith("git-"):
        return FailureReason.UNSTARTABLE, f"its Git repository could not be fetched: {said}"
    return FailureReason.LATE if terminated["exitCode"] == LATE else FailureReason.UNSTARTABLE, said


def _wait(pod: Json, container: str, state: Json, events_of: EventsOf) -> tuple[FailureReason | None, str]:
    if container == REACH and "running" in state:
        return None, "it waits for sshd to answer on every worker"
    if container == RESTORE and "running" in state:
        return None, "its stored files are being fetched"
    waiting = state.get("waiting", {})
    reason, message = waiting.get("reason", ""), waiting.get("message", "")
    scheduling = _condition(pod, "PodScheduled", "False")
    if scheduling and scheduling.get("reason") == "Unschedulable":
        return FailureReason.MISPLACED, scheduling.get("message", "")
    if reason == "InvalidImageName":
        return FailureReason.UNSTARTABLE, message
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
        image = "the portal's TURNWELL_HELPER_IMAGE" if container == RESTORE else "the image"
        return FailureReason.STUCK, f"{image} cannot be pulled: {said or reason}"
    if reason not in _ORDINARY_WAITS:
        return FailureReason.STUCK, message or reason
    has_claims = any("persistentVolumeClaim" in volume for volume in pod.get("spec", {}).get("volumes", []))
    events = events_of(pod) if has_claims and "running" not in state else []
    # A large or distant volume can take many minutes, so this is told, and is no trouble.
    if events and events[-1].get("reason") in _MOUNT_WAITS:
        return None, f"it waits for a volume to be mounted: {events[-1].get('message', '')}"
    return None, ""


def without_pod(job: Json | None, events_of: EventsOf) -> WorkerStatus:
    """What a Job tells of a pod that does not exist."""
    if not job or job["metadata"].get("deletionTimestamp"):
        return WorkerStatus(Phase.ENDED, FailureReason.DELETED)
    if _condition(job, "Complete") or _condition(job, "SuccessCriteriaMet"):
        return WorkerStatus(Phase.ENDED, exit_code=0)
    if failure := _condition(job, "Failed") or _condition(job, "FailureTarget"):
        if failure.get("reason") == "PodFailurePolicy":
            return WorkerStatus(Phase.ENDED, FailureReason.EVICTED, "its pod was evicted")
        return WorkerStatus(Phase.ENDED, FailureReason.DELETED)
    # Pod Security and ResourceQuota refuse pods, not their Job, and say so only in events.
    if _age(_created(job)) > timedelta(seconds=3):
        refusals = [event for event in events_of(job) if event.get("reason") in ("FailedCreate", "SuccessfulCreate")]
        if refusals and refusals[-1]["reason"] == "FailedCreate":
            cause = clause(refusals[-1].get("message", "").partition("forbidden: ")[2] or refusals[-1]["message"])
            return WorkerStatus(Phase.PENDING, FailureReason.STUCK, f"the cluster refuses its pod: {cause}")
    return WorkerStatus(Phase.PENDING)


def events_of(api: KubernetesApi, subject: Json) -> list[Json]:
    metadata = subject["metadata"]
    events = api.items(
        collection("events", metadata["namespace"]), fieldSelector=f"involvedObject.uid={metadata['uid']}"
    )
    # Times are whole seconds, and within one second a pull begins before it fails.
    return sorted(events, key=lambda event: (_last_seen(event), event.get("reason") not in ("Scheduled", "Pulling")))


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


def clause(message: str) -> str:
    return " ".join(message.split())[:1000].rstrip(".")


index_of = member_index  # MOVED
