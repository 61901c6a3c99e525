"""Moves a range of bytes to or from the store: straight to a bucket where that works, or else through the portal."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPResponse
from typing import TypeVar

from workloads.backends.agent.portal_client import PortalClient, RequestBody, TransferError

CHUNK_SIZE = 2**20
THREADS = 4
_RELAY_SECONDS = 300  # for so long all goes through the portal, once that has reached a bucket and the pod has not

T = TypeVar("T")


class Transfers:
    """In both methods, `url` is the object's presigned address, or is empty where the store has none."""

    def __init__(self, portal: PortalClient) -> None:
        self.portal = portal
        self.relay_until = 0.0

    def put(self, url: str, path: str, part_number: int, size: int, get_body: Callable[[], RequestBody]) -> str:
        """Sends one part of the object at `path`, and returns its ETag."""

        def directly() -> str:
            with self.portal.request("PUT", url, get_body(), {"Content-Length": str(size)}) as response:
                return response.getheader("ETag", "")

        def through_portal() -> str:
            with self.portal.open("PUT", "objects/", get_body(), size, path=path, part=part_number) as response:
                return response.getheader("ETag", "")

        return self._with_fallback(directly, through_portal) if url else through_portal()

    def get(self, url: str, run: str, path: str, start: int, size: int, read: Callable[[HTTPResponse], None]) -> None:
        """Requests a range of the object at `path`, and hands the response to `read`."""

        def directly() -> None:
            with self.portal.request("GET", url, [], {"Range": f"bytes={start}-{start + size - 1}"}) as response:
                if response.length != size:
                    raise TransferError("the store sent another range than was asked for")
                read(response)

        def through_portal() -> None:
            with self.portal.open("GET", "objects/", [], 0, run=run, path=path, start=start, size=size) as response:
                read(response)

        if url:
            self._with_fallback(directly, through_portal)
        else:
            through_portal()

    def _with_fallback(self, directly: Callable[[], T], through_portal: Callable[[], T]) -> T:
        """A pod may have no route to the bucket, or may not trust its certificate."""
        if time.monotonic() < self.relay_until:
            return through_portal()
        for _ in range(2):
            with suppress(TransferError):
                return directly()
        result = through_portal()
        self.relay_until = time.monotonic() + _RELAY_SECONDS
        return result


def run_in_parallel(action: Callable[[T], object], items: Iterable[T]) -> None:
    """Raises the first error, and starts nothing more after it."""
    executor = ThreadPoolExecutor(THREADS)
    try:
        list(executor.map(action, items))
    finally:
        executor.shutdown(cancel_futures=True)
