"""Reads the log of a pod's main container, once or as a stream."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from urllib3.exceptions import ReadTimeoutError

from workloads.backends.kubernetes import status
from workloads.backends.kubernetes.api import ApiBadRequest, ApiNotFound, Json, KubernetesApi
from workloads.backends.kubernetes.log_parser import SECOND, LogParser
from workloads.backends.kubernetes.names import MAIN_CONTAINER, object_path
from workloads.backends.protocol import LogSlice, Unreachable

CHUNK_SIZE = 256 * 1024
# A kubelet begins to watch for rotation only once a stream has caught up, and a stream that missed one stalls. So a
# stream that had to catch up is renewed at its first short silence. Any other is renewed after a long one.
SHORT_SILENCE_SECONDS = 5
LONG_SILENCE_SECONDS = 60
_CATCH_UP_BYTES = 1024 * 1024
_CAUGHT_UP_SECONDS = 1  # a stream that waits so long for output has caught up
_READ_TIMEOUT_SECONDS = 30  # a busy kubelet can take longer over a log than its API server does over any call


def read(api: KubernetesApi, pod: Json | None, cursor: str) -> Iterator[LogSlice]:
    if not pod:
        yield LogSlice(b"", cursor, is_gone=True)
        return
    state = status.container_state(pod)
    if not status.has_started(state):
        return
    parser = _make_parser(pod, cursor)
    try:
        yield from _poll(api, pod, parser)
    except ApiNotFound:
        yield LogSlice(b"", cursor, is_gone=True)
        return
    except ApiBadRequest:
        if "terminated" in state:  # the kubelet has removed the container
            yield LogSlice(b"", cursor, is_gone=True)
        return
    if parser.error:
        yield LogSlice(b"", str(parser.position), is_gone=True)
        return
    ended_at = None
    if "terminated" in state:
        finished_at = state["terminated"].get("finishedAt")
        ended_at = datetime.fromisoformat(finished_at) if finished_at else datetime.now(UTC)
    yield from parser.end_poll(ended_at=ended_at)


def follow(api: KubernetesApi, pod: Json | None, cursor: str) -> Generator[LogSlice, None, None]:
    if not pod or "running" not in status.container_state(pod):
        return
    parser = _make_parser(pod, cursor)
    silence_seconds = SHORT_SILENCE_SECONDS
    with suppress(ApiNotFound, ApiBadRequest):
        while True:
            received_bytes = yield from _stream(api, pod, parser, silence_seconds)
            if received_bytes is None:
                break
            silence_seconds = SHORT_SILENCE_SECONDS if received_bytes >= _CATCH_UP_BYTES else LONG_SILENCE_SECONDS
        # The kubelet ends a stream when its container ends. If the stream had stalled, the current file has the rest.
        with suppress(ApiNotFound, ApiBadRequest):
            yield from _poll(api, pod, parser)
            if not parser.error:
                yield from parser.end_stream()
        yield LogSlice(b"", str(parser.position), is_last=True)


def _make_parser(pod: Json, cursor: str) -> LogParser:
    state = status.container_state(pod)
    started_at = (state.get("running") or state.get("terminated") or {}).get("startedAt")
    seconds = int(datetime.fromisoformat(started_at).timestamp()) if started_at else 0
    return LogParser(cursor, started_at=seconds * SECOND)


def _poll(api: KubernetesApi, pod: Json, parser: LogParser) -> Iterator[LogSlice]:
    query = {"container": MAIN_CONTAINER, **parser.begin_response()}
    with api.open("GET", f"{object_path('pods', pod)}/log", None, query, _READ_TIMEOUT_SECONDS) as response:
        while chunk := response.read(CHUNK_SIZE):
            yield from parser.feed(chunk)


def _stream(
    api: KubernetesApi, pod: Json, parser: LogParser, silence_seconds: float
) -> Generator[LogSlice, None, int | None]:
    """Returns how many bytes came before the stream fell silent, or None if the kubelet ended it."""
    query = {"container": MAIN_CONTAINER, **parser.begin_response(follow=True)}
    path = f"{object_path('pods', pod)}/log"
    received_bytes = 0
    has_ended = False
    with api.open("GET", path, None, query, silence_seconds) as response, suppress(ReadTimeoutError):
        while not has_ended:
            waiting_since = time.monotonic()
            chunk = response.read1(CHUNK_SIZE)
            has_ended = not chunk
            received_bytes += len(chunk)
            yield from parser.feed(chunk, after_pause=time.monotonic() - waiting_since >= _CAUGHT_UP_SECONDS)
    if parser.error:
        raise Unreachable(f"its kubelet cannot follow the log: {parser.error}")
    yield from parser.end_stream()
    return None if has_ended else received_bytes
