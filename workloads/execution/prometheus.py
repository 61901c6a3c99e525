"""Queries a Prometheus for the GPU utilization that NVIDIA's DCGM exporter reports for this installation's pods."""

import base64
import json
import math
from typing import NamedTuple

import httpx

from core.db.connections import release_connection
from turnwell.errors import Unavailable

WINDOW = "2m"  # four scrapes, at the exporter's usual interval
_TIMEOUT_SECONDS = 10
_MAX_RESPONSE_MIB = 32
# Each metric, with its value at full use. A MIG slice has only the second.
_FULL_SCALES = {"DCGM_FI_DEV_GPU_UTIL": 100, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1}
# Where a scrape sets `pod` to the exporter's own pod, the workload's pod is in `exported_pod`.
_POD_LABELS = "exported_pod", "pod"

PodName = tuple[str, str]  # the namespace, and the name


class Reading(NamedTuple):
    """One pod's utilization over the window, from 0 to 1."""

    mean: float
    peak: float  # of its busiest GPU


def read_pods(url: str, token: str, prefix: str) -> dict[PodName, Reading]:
    """Reads the pods whose names start with `prefix`. A token with a colon is taken as USER:PASSWORD."""
    if not (token.isascii() and token.isprintable()):
        raise Unavailable("its token holds characters that no token has")
    authorization = f"Basic {base64.b64encode(token.encode()).decode()}" if ":" in token else f"Bearer {token}"
    release_connection()
    with httpx.Client(headers={"Authorization": authorization} if token else {}, timeout=_TIMEOUT_SECONDS) as client:
        means = _parse_values(_fetch(client, url, _query("avg", prefix)))
        peaks = _parse_values(_fetch(client, url, _query("max", prefix)))
    return {pod: Reading(mean, peaks[pod]) for pod, mean in means.items() if pod in peaks}


def _query(aggregation: str, prefix: str) -> str:
    series = [
        f'{aggregation}_over_time({metric}{{{label}=~"{prefix}.+"}}[{WINDOW}]) / {full_scale}'
        for metric, full_scale in _FULL_SCALES.items()
        for label in _POD_LABELS
    ]
    return f"{aggregation} by (namespace, pod, exported_namespace, exported_pod) ({' or '.join(series)})"


def _fetch(client: httpx.Client, url: str, query: str) -> bytearray:
    body = bytearray()
    try:
        with client.stream("POST", f"{url}/api/v1/query", data={"query": query}) as response:
            if not response.is_success:
                raise Unavailable(f"it answers {response.status_code} {response.reason_phrase}")
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _MAX_RESPONSE_MIB * 2**20:
                    raise Unavailable(f"its answer is larger than {_MAX_RESPONSE_MIB} MiB")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        cause = str(error).rpartition("] ")[2] or type(error).__name__  # without a leading "[Errno 111] "
        raise Unavailable(cause.rstrip(".").lower()) from None
    return body


def _parse_values(body: bytearray) -> dict[PodName, float]:
    try:
        samples = json.loads(body)["data"]["result"]
        values = {_pod_name(sample["metric"]): float(sample["value"][1]) for sample in samples}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unavailable("what answers there is not a Prometheus") from None
    return {pod: min(max(value, 0), 1) for pod, value in values.items() if math.isfinite(value)}


def _pod_name(labels: dict[str, str]) -> PodName:
    namespace = labels.get("exported_namespace") or labels.get("namespace", "")
    name = labels.get("exported_pod") or labels.get("pod", "")
    return str(namespace), str(name)
