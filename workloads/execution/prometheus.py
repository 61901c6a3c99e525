"""Asks a Prometheus for what NVIDIA's DCGM exporter says about an installation's pods."""

import base64
import json
import math
from typing import NamedTuple

import httpx

from core.db.connections import release_connection
from turnwell.errors import Unavailable

WINDOW = "2m"  # four scrapes, at the exporter's usual interval
_TIMEOUT = 10
_MAX_ANSWER = 32 * 2**20
# A MIG slice has only the second. Where a scrape sets `pod` to the exporter's own, the workload's is `exported_pod`.
_METRICS = {"DCGM_FI_DEV_GPU_UTIL": 100, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 1}
_PREFIXES = "exported_", ""


class Reading(NamedTuple):
    """Of one pod over the window, from 0 to 1."""

    mean: float
    peak: float  # of its busiest GPU


def read_pods(url: str, token: str, prefix: str) -> dict[tuple[str, str], Reading]:
    """By namespace and name, for the pods whose names start with `prefix`. A token with a colon is USER:PASSWORD."""
    if not (token.isascii() and token.isprintable()):
        raise Unavailable("its token holds characters that no token has")
    credential = f"Basic {base64.b64encode(token.encode()).decode()}" if ":" in token else f"Bearer {token}"
    release_connection()
    with httpx.Client(headers={"Authorization": credential} if token else {}, timeout=_TIMEOUT) as client:
        means, peaks = (_ask(client, url, _query(how, prefix)) for how in ("avg", "max"))
    return {pod: Reading(mean, peaks[pod]) for pod, mean in means.items() if pod in peaks}


def _query(how: str, prefix: str) -> str:
    series = [
        f'{how}_over_time({metric}{{{label}pod=~"{prefix}.+"}}[{WINDOW}]) / {full}'
        for metric, full in _METRICS.items()
        for label in _PREFIXES
    ]
    return f"{how} by (namespace, pod, exported_namespace, exported_pod) ({' or '.join(series)})"


def _ask(client: httpx.Client, url: str, query: str) -> dict[tuple[str, str], float]:
    body = bytearray()
    try:
        with client.stream("POST", f"{url}/api/v1/query", data={"query": query}) as response:
            if not response.is_success:
                raise Unavailable(f"it answers {response.status_code} {response.reason_phrase}")
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _MAX_ANSWER:
                    raise Unavailable(f"its answer is larger than {_MAX_ANSWER // 2**20} MiB")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise Unavailable((str(error).rpartition("] ")[2] or type(error).__name__).rstrip(".").lower()) from None
    try:
        values = {_pod(each["metric"]): float(each["value"][1]) for each in json.loads(body)["data"]["result"]}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unavailable("what answers there is not a Prometheus") from None
    return {pod: min(max(value, 0), 1) for pod, value in values.items() if math.isfinite(value)}


def _pod(labels: dict[str, str]) -> tuple[str, str]:
    namespace, pod = (labels.get(f"exported_{name}") or labels.get(name, "") for name in ("namespace", "pod"))
    return str(namespace), str(pod)
