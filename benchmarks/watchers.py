"""The watchers of `watching.py`: the SDK's own followers and waits, and tabs that ask what a page's scripts would."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.queues import Queue
from typing import NamedTuple

import httpx

from turnwell import Client
from turnwell.watch_protocol import VERSION_HEADER, WATCH_HEADER

PACE_SECONDS = 1  # these two as in static/turnwell/changes.js
REFRESH_SECONDS = 0.3


class Sighting(NamedTuple):
    """A watcher has read something."""

    kind: str
    watcher: int
    asked_at: float  # For a line of a log, when it was written.
    seen_at: float


class Viewer(NamedTuple):
    token: str
    cookies: dict[str, str]


class Tab:
    """Its parts share one wait. Unlike a browser, it refreshes them one after another."""

    def __init__(self, url: str, viewer: Viewer, number: int, sightings: "Queue[Sighting]") -> None:
        self.http = httpx.Client(base_url=url, cookies=viewer.cookies, timeout=60, verify=False)  # it is plain HTTP
        self.number = number
        self.sightings = sightings
        self.log_offset = "0"

    def watch(self, parts: dict[str, str]) -> None:
        """`parts` has paths by their kinds."""
        versions = {kind: self._refresh(kind, path) for kind, path in parts.items()}
        while True:
            asked_at = time.monotonic()
            response = self.http.get("/changes/", params={"version": ",".join(versions.values())})
            changed = response.raise_for_status().json()["changed"]
            next_at = max(asked_at + PACE_SECONDS, time.monotonic() + REFRESH_SECONDS)
            for kind, version in versions.items():
                if version in changed:
                    versions[kind] = self._refresh(kind, parts[kind])
            time.sleep(max(0, next_at - time.monotonic()))

    def _refresh(self, kind: str, path: str) -> str:
        asked_at = time.time()
        address = f"{path}?styles=true&offset={self.log_offset}" if kind == "log" else path
        response = self.http.get(address, headers={WATCH_HEADER: "true", "HX-Request": "true"}).raise_for_status()
        if kind == "log":
            self.log_offset = response.json()["next_offset"]
            for line in response.json()["lines"]:
                self.sightings.put(Sighting(kind, self.number, float(line["text"]), time.time()))
        else:
            self.sightings.put(Sighting(kind, self.number, asked_at, time.time()))
        return response.headers[VERSION_HEADER]


def run_watchers(
    url: str, followers_url: str, viewers: Sequence[Viewer], keys: Sequence[str], sightings: "Queue[Sighting]"
) -> None:
    """Starts one of each kind for every workload, and another follower at `followers_url`. It never returns."""

    def follow(url: str, token: str, key: str, number: int) -> None:
        for line in Client(url, token).workloads.follow_logs(key):
            sightings.put(Sighting("follower", number, float(line), time.time()))

    def wait(token: str, key: str, number: int) -> None:
        Client(url, token).workloads.wait(key)
        sightings.put(Sighting("wait", number, time.time(), time.time()))

    for number, (key, viewer) in enumerate(zip(keys, viewers, strict=True)):
        page = f"/workloads/{key}/"
        parts = {
            "workload page": page,
            "log": f"{page}logs/lines/",
            "results": f"{page}results/?brief",
            "outputs": f"{page}outputs/?brief",
        }
        watchers: list[Callable[[], None]] = [
            partial(Tab(url, viewer, number, sightings).watch, {"dashboard": "/dashboard/"}),
            partial(Tab(url, viewer, number, sightings).watch, parts),
            partial(follow, url, viewer.token, key, number),
            partial(follow, followers_url, viewer.token, key, number),
            partial(wait, viewer.token, key, number),
        ]
        for watcher in watchers:
            threading.Thread(target=watcher, daemon=True).start()
        time.sleep(0.1)  # people do not all begin in the same moment
    threading.Event().wait()
