import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict, Unpack

from turnwell.overlays import apply_overlay, lowercase_keys
from turnwell.records import (
    Activity,
    Code,
    Curve,
    Forecast,
    Metric,
    Mount,
    Output,
    Project,
    Resources,
    TimelineEntry,
    Trial,
    Workload,
)
from turnwell.sdk import following
from turnwell.sdk.files import Document, mapping_of
from turnwell.sdk.record import Record, key_of
from turnwell.sdk.resources import Changeable, Decidable, Deletable, R, keyed
from turnwell.sdk.transfers import Place, send_code, unpack_among

Duration = str | timedelta
Key = str | Workload | Trial  # a trial is a workload too


class WorkloadFields(TypedDict, total=False):
    """As in the workload file."""

    project: str | Project
    name: str
    kind: str
    template: str
    pool: str | Sequence[str]
    environment: str | None
    image: str | None
    command: str | Sequence[str]
    script: str
    args: str | Sequence[str]
    env: Mapping[str, str | None]
    working_dir: str
    resources: str | Mapping[str, Any] | Resources
    workers: int
    framework: str
    processes: int
    launcher: Mapping[str, Any]
    data: str | Sequence[str | Mapping[str, Any] | Mount]
    credentials: Sequence[str]
    checkpoints: str
    outputs: str | Sequence[str] | None
    resume_from: str | None
    tool: str
    port: int
    idle_timeout: Duration
    share: Sequence[str]
    priority: str
    preemptible: bool
    time_limit: Duration | None
    max_restarts: int
    grace_period: Duration
    no_output_timeout: Duration


def _request(workload: Document | None, fields: WorkloadFields) -> dict[str, Any]:
    document = lowercase_keys(mapping_of(workload))
    has_template = bool(document.get("template") or fields.get("template"))
    return apply_overlay(document, dict(fields), keep_nulls=has_template)


class Runnable(Decidable[R], Deletable[R]):
    """What workloads and experiments share."""

    def approve(self, key: str | R, comment: str = "", *, revision: int | None = None) -> R:
        """Raises `Conflict` if the request is no longer at `revision`, which is by default the given record's.

        With only an id, it raises that if the request was raised after it was made.
        """
        if revision is None and isinstance(key, Record):
            revision = key.get("revision")
        return self._act(key, "approve", {"comment": comment, "revision": revision})

    def reject(self, key: str | R, comment: str = "", *, revision: int | None = None) -> R:
        return self._act(key, "reject", {"comment": comment, "revision": revision})

    def pause(self, key: str | R) -> R:
        return self._act(key, "pause")

    def resume(self, key: str | R) -> R:
        return self._act(key, "resume")

    def revoke(self, key: str | R, comment: str = "") -> R:
        """Takes its approval back, which stops it."""
        return self._act(key, "revoke", {"comment": comment})

    def _code(self, code: Place | Code | None, project: Callable[[], str]) -> dict[str, str]:
        if code is None:
            return {}
        if isinstance(code, str) and re.fullmatch("[a-z0-9]{10}", code) and not os.path.lexists(code):
            return {"code": code}  # the id of what was sent before
        return {"code": (code if isinstance(code, Code) else send_code(self._portal, project(), code))["id"]}


class Workloads(Runnable[Workload], Changeable[Workload]):
    def submit(
        self,
        workload: Document | None = None,
        /,
        *,
        code: Place | Code | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[WorkloadFields],
    ) -> Workload:
        """`workload` is a mapping or a file, over which `fields` are laid. `code` is a folder, a tar or a zip."""
        body = _request(workload, fields)
        # A mistake in the request is better heard of before the upload than after.
        return self._post(apply_overlay(body, self._code(code, lambda: self.dry_run(body).project)), idempotency_key)

    def submit_many(self, workloads: Iterable[Document], *, idempotency_key: str | None = None) -> list[Workload]:
        """Up to 1,000, all or nothing."""
        reply, _ = self._portal.exchange(
            "POST", "workloads/bulk/", [*map(mapping_of, workloads)], {}, keyed(idempotency_key)
        )
        return [Workload(each) for each in reply["results"]]

    def dry_run(self, workload: Document | None = None, /, **fields: Unpack[WorkloadFields]) -> Forecast:
        """Whether it would start, borrow or wait. Nothing is submitted."""
        return self._one(Forecast, "POST", "workloads/dry-run/", _request(workload, fields))

    def send_code(self, source: Place, project: str) -> Code:
        """Sends code once, for many requests."""
        return Code(send_code(self._portal, project, source))

    def retry(self, key: str | Workload, *, resume: bool = False) -> Workload:
        """Asks again for one that has ended. With `resume`, it starts with that one's checkpoints and outputs."""
        return self._act(key, "retry", {"resume": resume})

    def rerun(
        self,
        key: str | Workload,
        changes: Document | None = None,
        /,
        *,
        code: Place | Code | None = None,
        resume: bool = False,
        **fields: Unpack[WorkloadFields],
    ) -> Workload:
        """Asks for the same again, with changes. `resume` is as for `retry`."""
        body = apply_overlay(mapping_of(changes), dict(fields), keep_nulls=True)
        if resume:
            body["resume"] = True
        sent = self._code(code, lambda: body.get("project") or self.get(key).project)
        return self._act(key, "rerun", apply_overlay(body, sent))

    def share(self, key: str | Workload, names: Sequence[str]) -> Workload:
        """Says who else may get inside: email addresses, or the word `project`."""
        return self._act(key, "share", {"share": names})

    def keep_running(self, key: str | Workload) -> Workload:
        return self._act(key, "keep-running")

    def wait(
        self,
        key: str | Workload,
        *,
        timeout: float | timedelta | None = None,
        check: bool = True,
        on_change: Callable[[Workload], None] | None = None,
    ) -> Workload:
        """Returns it once it has ended. With `check`, any end but success raises `Unsuccessful`."""
        return following.wait(lambda: self.get(key), timeout, check, on_change)

    def logs(
        self,
        key: Key,
        *,
        attempt: int | None = None,
        worker: int | str | None = None,
        search: str | None = None,
        tail: int | None = None,
    ) -> str:
        """The output so far, of the latest attempt unless one is named. `tail` keeps that many of the last bytes."""
        if tail is not None and tail <= 0:
            return ""
        offset = tail and -tail
        return self._text("GET", self._path(key, "logs"), attempt=attempt, worker=worker, search=search, offset=offset)

    def follow_logs(
        self,
        key: Key,
        *,
        worker: int | str | None = None,
        search: str | None = None,
        on_change: Callable[[Workload], None] | None = None,
    ) -> Iterator[str]:
        """Every line of every attempt, as it comes, until the workload has ended."""

        def output() -> Iterator[bytes | int]:
            reader = following.LogReader(self._portal, key_of(key), None, {"worker": worker, "search": search})
            for part in reader.follow(from_start=True):
                if not isinstance(part, Workload):
                    yield part
                elif on_change:
                    on_change(part)

        return following.lines_of(output())

    def timeline(self, key: Key) -> list[TimelineEntry]:
        """The oldest first."""
        return [*self._each(TimelineEntry, self._path(key, "events"))][::-1]

    def document(self, key: Key) -> dict[str, Any]:
        """As a workload file, which `submit` takes."""
        return self._portal.call("GET", self._path(key, "document"))

    def activity(self, key: Key) -> Activity:
        """How busy its GPUs are, and when it would be stopped."""
        return self._one(Activity, "GET", self._path(key, "activity"))

    def effects(self, key: str | Workload) -> list[str]:
        """What approving it would do to quota and budgets."""
        return self._portal.call("GET", self._path(key, "effect"))["effects"]

    def outputs(self, key: Key, path: str | None = None) -> Iterator[Output]:
        """The files that it has written in its working folder: all, or those at and below `path`."""
        return self._each(Output, self._path(key, "outputs"), path=path)

    def download(self, key: Key, path: str | None = None, into: Place = ".", *, overwrite: bool = False) -> list[Path]:
        """Saves its outputs, or those at `path`, under the same paths in `into`. Returns the files."""
        route = f"{self._path(key, 'outputs')}download/"
        return unpack_among(self._portal, route, {"path": path}, into, overwrite=overwrite)

    def metrics(self, key: Key) -> Iterator[Metric]:
        """Each with its last point."""
        return self._each(Metric, self._path(key, "metrics"))

    def curve(self, key: Key, metric: str, *, start: int | None = None, end: int | None = None) -> Curve:
        return self._one(Curve, "GET", self._path(key, "curve"), metric=metric, start=start, end=end)
