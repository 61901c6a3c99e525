"""Reads the log of a pod's main container, once or as a stream."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from urllib3.exceptions import ReadTimeoutError

from workloads.backends.kubernetes import status
from workloads.backends.kubernetes.api import ApiNotFound, Json, KubernetesApi, NotYet
from workloads.backends.kubernetes.log_parser import SECOND, LogParser
from workloads.backends.kubernetes.names import MAIN, object_path
from workloads.backends.protocol import LogSlice, Unreachable

SLICE = 256 * 1024
# A kubelet begins to watch for rotation only once a stream has caught up, and a stream that missed one stalls. So a
# stream that had to catch up is renewed at its first short silence. Any other is renewed after a long one.
SHORT_SILENCE_SECONDS = 5  # seconds
LONG_SILENCE_SECONDS = 60
_MUCH_TO_CATCH_UP = 1024 * 1024  # bytes
_READ_TIMEOUT = 30  # seconds. A busy kubelet can take longer over a log than its API server does over any call
_PAUSE = 1  # seconds that a stream has to wait for output to count as caught up


def read(api: KubernetesApi, pod: Json | None, cursor: str) -> Iterator[LogSlice]:
    if not pod:
        yield LogSlice(b"", cursor, is_gone=True)
        return
    state = status.container_state(pod)
    if not state.keys() & {"running", "terminated"}:
        return
    parser = _parser(pod, cursor)
    try:
        yield from _poll(api, pod, parser)
    except ApiNotFound:
        yield LogSlice(b"", cursor, is_gone=True)
        return
    except NotYet:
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
    parser = _parser(pod, cursor)
    silence = SHORT_SILENCE_SECONDS
    with suppress(ApiNotFound, NotYet):
        while (received := (yield from _stream(api, pod, parser, silence))) is not None:
            silence = SHORT_SILENCE_SECONDS if received >= _MUCH_TO_CATCH_UP else LONG_SILENCE_SECONDS
        # The kubelet ends a stream when its container ends. If the stream had stalled, the current file has the rest.
        with suppress(ApiNotFound, NotYet):
            yield from _poll(api, pod, parser)
            if not parser.error:
                yield from parser.end_stream()
        yield LogSlice(b"", str(parser.position), is_last=True)


def _parser(pod: Json, cursor: str) -> LogParser:
    state = status.container_state(pod)
    started_at = (state.get("running") or state.get("terminated") or {}).get("startedAt")
    seconds = int(datetime.fromisoformat(started_at).timestamp()) if started_at else 0
    return LogParser(cursor, started_at=seconds * SECOND)


def _poll(api: KubernetesApi, pod: Json, parser: LogParser) -> Iterator[LogSlice]:
    query = {"container": MAIN, **parser.begin_reply()}
    with api.open("GET", f"{object_path('pods', pod)}/log", None, query, _READ_TIMEOUT) as response:
        while chunk := response.read(SLICE):
            yield from parser.feed(chunk)


def _stream(api: KubernetesApi, pod: Json, parser: LogParser, silence: float) -> Generator[LogSlice, None, int | None]:
    """Returns how many bytes came before the stream fell silent, or None if the kubelet ended it."""
    query = {"container": MAIN, **parser.begin_reply(follow=True)}
    received = 0
    has_ended = False
    with (
        api.open("GET", f"{object_path('pods', pod)}/log", None, query, silence) as response,
        suppress(ReadTimeoutError),
    ):
        while not has_ended:
            asked_at = time.monotonic()
            chunk = response.read1(SLICE)
            has_ended = not chunk
            received += len(chunk)
            yield from parser.feed(chunk, after_pause=time.monotonic() - asked_at >= _PAUSE)
    if parser.error:
        raise Unreachable(f"its kubelet cannot follow the log: {parser.error}")
    yield from parser.end_stream()
    return None if has_ended else received


LONG_SILENCE = LONG_SILENCE_SECONDS  # MOVED

SHORT_SILENCE = SHORT_SILENCE_SECONDS  # MOVED
