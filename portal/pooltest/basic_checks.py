"""The workloads of the checks that need only the helper image, and what their results mean."""

import json
import re
from contextlib import suppress
from pathlib import Path

from django.conf import settings

from core.storage.addressing import AUTO, request_origin
from portal.pooltest import probe
from portal.pooltest.verdicts import State, Verdict, failed, passed, skipped
from quotas.models import Pool
from quotas.platforms.device_classes import vendor_of
from quotas.specs.node_reports import class_resource
from turnwell.quantities import format_count, format_memory_rounded
from workloads.backends.agent.agent import STORED_NAMES_FILE
from workloads.backends.plans import data_variable
from workloads.models import Attempt, Checkpoint, DataSource
from workloads.storage.problems import STORAGE_KIND

TIME_LIMIT_SECONDS = 300
STORE_TIMEOUT_SECONDS = 60  # An agent that has no route to the bucket takes 20 seconds to go through the portal.

_VENDORS = {"nvidia.com": "nvidia", "amd.com": "amd"}
_RUNTIME_FIX = (
    "Set the pool's `runtime_class` to the cluster's class for NVIDIA's container runtime, which is `nvidia` on k3s "
    "and with the GPU Operator."
)
_DRA_FIX = "Check the log of the DRA driver on that node, and that its container runtime has CDI turned on."
_DRIVER_FIXES = {
    "CUDA_ERROR_NO_DEVICE": f"{_RUNTIME_FIX} Also check that its `env` does not set CUDA_VISIBLE_DEVICES.",
    "CUDA_ERROR_SYSTEM_NOT_READY": "Start NVIDIA's Fabric Manager on the node, in the same version as its driver.",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "Reboot the node, so that its kernel module matches the installed driver.",
}
# By what Kubernetes or the container runtime said, which gives no code for these. The first that matches counts.
_START_FIXES = {
    r"NVIDIA_VISIBLE_DEVICES": (
        f"{_RUNTIME_FIX} If it ignores NVIDIA_VISIBLE_DEVICES, name a `device_class` or turn `gpu_sharing` off."
    ),
    r"runtime ?class|runtime handler|no runtime for": (
        "Set the pool's `runtime_class` to one that `kubectl get runtimeclass` lists and its nodes have, or clear it."
    ),
    r"pull|image (name|tag)": (
        "Let the nodes pull the image, or store a login for its registry. Every pod needs TURNWELL_HELPER_IMAGE (the "
        "chart's `images.helper`), which can name a mirror."
    ),
    r"podsecurity|security context constraint": (
        "Set the pool's `pod_security` to the level that the cluster enforces, and take out of its `pod_patch` and "
        "`fabric` what that level forbids."
    ),
    r"quota|limit ?range|usage per": "Change the ResourceQuota or LimitRange of the namespace, as the message says.",
    r"dra driver|device_class": _DRA_FIX,
    r"webhook|admissionpolicy": "Give the pods what that rule asks for, with the pool's `annotations` or `pod_patch`.",
    r"taint": "Add the taint to the pool's `tolerations`.",
    r"cannot \w+ resource": "Give the portal's service account the permissions that `turnwell doctor` lists.",
}
_OTHER_START_FIX = (
    "Change the pool's `runtime_class`, `annotations` or `pod_patch` as the message asks. `turnwell doctor` checks "
    "the portal's own access."
)
VOLUME_FIX = (
    "Check that the storage class has a running provisioner, whose driver is on the pool's nodes. Or set the pool's "
    "`home_storage_class` to another class."
)
VOLUME_ACCESS_FIX = (
    "Use a storage class that applies a pod's fsGroup, or set the project's `run_as` to a user who may write there."
)


def gpu_vendor(pool: Pool) -> str:
    if not pool.device_class:
        return _VENDORS.get(vendor_of(pool.gpu_resource), "")
    # A class can have any name, so its devices' driver tells where there are any.
    kinds = (classes.get(pool.device_class) for classes in pool.nodes.values_list("device_classes", flat=True))
    driver = next((kind["driver"] for kind in kinds if kind), pool.device_class)
    return _VENDORS.get(vendor_of(class_resource(driver)), "")


def probe_source() -> str:
    return Path(probe.__file__).read_text()


def probe_document(pool: Pool, *, gpus: int, counts_gpus: bool) -> dict[str, object]:
    bucket = settings.CHECKPOINT_BUCKET
    options = probe.Options(
        vendor=gpu_vendor(pool) if counts_gpus else "",
        portal=settings.CALLBACK_URL,
        bucket=request_origin(bucket["endpoint"], bucket["bucket"], bucket.get("addressing", AUTO)) if bucket else "",
        stored_names_file=STORED_NAMES_FILE,
        store_timeout=STORE_TIMEOUT_SECONDS,
    )
    return _document_with(options, gpus=gpus)


def sharer_document(pool: Pool) -> dict[str, object]:
    options = probe.Options(vendor=gpu_vendor(pool), portal="", bucket="", stored_names_file="", store_timeout=0)
    return _document_with(options, gpus=0.25)


def _document_with(options: probe.Options, *, gpus: float) -> dict[str, object]:
    return {
        "image": settings.HELPER_IMAGE,
        "script": f"exec python3 - \"$@\" <<'PROBE'\n{probe_source()}PROBE\n",
        "args": [json.dumps(options)],
        "env": {"NVIDIA_DRIVER_CAPABILITIES": "compute,utility"},  # as every CUDA image sets it
        "resources": {"gpus": gpus},
    }


def volume_document(volume: DataSource) -> dict[str, object]:
    return {
        "image": settings.HELPER_IMAGE,
        "script": f'cd "${data_variable(volume.name)}"\necho "Written and read back." >test.txt\ncat test.txt\n',
        "data": [volume.exact_name],
    }


def read_report(log: str) -> probe.Report | None:
    for line in log.splitlines():
        if line.startswith(probe.REPORT_PREFIX):
            with suppress(ValueError):
                return json.loads(line.removeprefix(probe.REPORT_PREFIX))
    return None


def start_fix(reason: str, otherwise: str = _OTHER_START_FIX) -> str:
    """For a pod that never started."""
    matching = (fix for pattern, fix in _START_FIXES.items() if re.search(pattern, reason, re.IGNORECASE))
    return next(matching, otherwise)


def judge_gpus(attempt: Attempt, report: probe.Report) -> Verdict:
    gpus = report["gpus"]
    subject = f"The pod on {attempt.where}"
    if gpus.get("load_error"):
        return _judge_missing_driver(attempt, gpus)
    driver_error = gpus.get("driver_error")
    if driver_error:
        fix = _DRIVER_FIXES.get(driver_error, "Check the node's driver with `nvidia-smi`, and reboot it if that fails.")
        return failed(f"{subject} cannot use the driver, which answers {driver_error}.", fix)
    count = gpus.get("count", 0)
    miscount = f"{subject} asked for {format_count(attempt.gpus, 'GPU')}, and sees {count}."
    if count > attempt.gpus:
        return failed(
            f"{miscount} So workloads could use each other's GPUs.",
            "Take privileges, mounts of /dev and NVIDIA_VISIBLE_DEVICES out of the pool's `pod_patch` and `env`.",
        )
    if count < attempt.gpus:
        fix = "Check the device plugin on that node, and the pool's `gpu_resource` and `runtime_class`."
        return failed(miscount, _DRA_FIX if attempt.pool.device_class else fix)
    model = f": {gpus['model']} with {format_memory_rounded(gpus['memory'])}" if gpus.get("model") else ""
    return passed(f"{subject} sees the {format_count(count, 'GPU')} that it asked for{model}.")


def judge_sharing(attempt: Attempt, report: probe.Report) -> Verdict:
    verdict = judge_gpus(attempt, report)
    if verdict.state != State.PASSED:
        return verdict
    return passed(f"The pod on {attempt.where} asked for a quarter of a GPU, and sees that GPU and no other.")


def _judge_missing_driver(attempt: Attempt, gpus: probe.GpuReport) -> Verdict:
    subject = f"The pod on {attempt.where}"
    folder = gpus.get("driver_folder")
    if folder:
        return failed(
            f"{subject} has the driver in {folder}, where programs do not look for {probe.CUDA_LIBRARY}.",
            f"Set LD_LIBRARY_PATH to {folder} in the pool's `env`. That replaces an image's own value, so add the "
            "folders that your images need.",
        )
    if settings.LOCAL_BACKEND:
        return failed(f"{gpus['load_error']}.", "Install NVIDIA's driver, or unset TURNWELL_LOCAL_GPUS.")
    has = "the GPU's device file, but no driver" if gpus.get("device_files") else "neither a GPU nor its driver"
    detail = f"{subject} is charged for a GPU, and has {has}: {gpus['load_error']}."
    if attempt.pool.device_class:
        return failed(detail, _DRA_FIX)
    runtime_class = attempt.pool.runtime_class
    if not runtime_class:
        return failed(detail, _RUNTIME_FIX)
    return failed(
        detail,
        f"Check that the pool's `runtime_class`, {runtime_class}, is NVIDIA's container runtime, that the node has the "
        "driver, and that TURNWELL_HELPER_IMAGE is built on glibc.",
    )


def judge_portal(attempt: Attempt, report: probe.Report) -> Verdict:
    """The agent's own calls are the proof, since they carry everything that a workload stores."""
    url = settings.CALLBACK_URL
    if _has_reached_portal(attempt):
        return passed(f"The pod's agent has reported to {url}.")
    cause = report["portal_error"] or "its agent has not called"
    return failed(
        f"The pod on {attempt.where} does not reach the portal at {url}: {cause}.",
        "Set TURNWELL_CALLBACK_URL (the chart's `callbackUrl`) to an address that pods can reach, with a certificate "
        f"that the helper image trusts. Network policies must let namespace {attempt.namespace} call it.",
    )


def judge_store(attempt: Attempt, report: probe.Report) -> Verdict:
    if not _has_reached_portal(attempt):
        return skipped("Files are stored with the portal's help, and the pod does not reach the portal.")
    if not _has_checkpoint(attempt):
        problem = attempt.workload.events.filter(kind=STORAGE_KIND).order_by("pk").first()
        setting = "the address and the keys in TURNWELL_CHECKPOINT_BUCKET"
        if not settings.CHECKPOINT_BUCKET:
            setting = "that TURNWELL_DATA_DIR is writable and has room"
        detail = problem.message if problem else "The pod wrote a checkpoint, which was not stored in time."
        return failed(detail, f"Check {setting}. `turnwell doctor` tries the store from the portal.")
    if report["bucket_error"]:
        return passed(
            f"A checkpoint was stored, but through the portal, which is slower. The pod does not reach the bucket: "
            f"{report['bucket_error']}.",
            "Let pods reach the address in TURNWELL_CHECKPOINT_BUCKET.",
        )
    return passed(f"A checkpoint was stored in the portal's {'bucket' if settings.CHECKPOINT_BUCKET else 'folder'}.")


def _has_reached_portal(attempt: Attempt) -> bool:
    return attempt.agents.exists() or _has_checkpoint(attempt)


def _has_checkpoint(attempt: Attempt) -> bool:
    return Checkpoint.objects.filter(run__workload=attempt.workload, attempt=attempt.number).exists()
