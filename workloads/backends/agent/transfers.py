"""Moves a range of bytes to or from the store: straight to a bucket where that works, or else through the portal."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from typing import TypeVar

from workloads.backends.agent.portal import Portal, TransferError

CHUNK = 2**20
THREADS = 4
_RELAY_FOR = 300  # seconds, after the bucket could be reached by the portal but not from here

Item = TypeVar("Item")


class Transfers:
    def __init__(self, portal: Portal) -> None:
        self.portal = portal
        self.relay_until = 0.0

    def put(self, url: str, path: str, number: int, size: int, body: Callable[[], Iterable[bytes]]) -> str:
        """Sends part `number` of the object at `path`, and returns its ETag. `url` is presigned, or empty."""

        def direct() -> str:
            with self.portal.request("PUT", url, body(), {"Content-Length": str(size)}) as response:
                return response.getheader("ETag", "")

        def relayed() -> str:
            with self.portal.open("PUT", "objects/", body(), size, path=path, part=number) as response:
                return response.getheader("ETag", "")

        return self._either(direct if url else None, relayed)

    def get(self, url: str, run: str, path: str, start: int, size: int, read: Callable[[HTTPResponse], None]) -> None:
        def direct() -> None:
            with self.portal.request("GET", url, [], {"Range": f"bytes={start}-{start + size - 1}"}) as response:
                if response.length != size:
                    raise TransferError("the store sent another range than was asked for")
                read(response)

        def relayed() -> None:
            with self.portal.open("GET", "objects/", [], 0, run=run, path=path, start=start, size=size) as response:
                read(response)

        self._either(direct if url else None, relayed)

    def _either(self, direct: Callable[[], Item] | None, relayed: Callable[[], Item]) -> Item:
        """A pod may have no route to the bucket, or may not trust its certificate."""
        if not direct or time.monotonic() < self.relay_until:
            return relayed()
        for _ in range(2):
            try:
                return direct()
            except TransferError:
                continue
        result = relayed()
        self.relay_until = time.monotonic() + _RELAY_FOR
        return result


def in_parallel(work: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Raises the first error, and starts nothing more after it."""
    threads = ThreadPoolExecutor(THREADS)
    try:
        for _ in threads.map(work, items):
            pass
    finally:
        threads.shutdown(cancel_futures=True)
