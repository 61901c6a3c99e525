"""Runs a what-if in a worker: reads the history, has a process replay it, and saves the answer."""

import csv
import io
import json
import logging
import selectors
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import IO, Any

from django.db import transaction
from django.utils import timezone

from core.db import locks
from core.db.connections import release_connection
from core.tasks.enqueueing import enqueue
from portal.models import WhatIf
from portal.simulator.history import (
    JOB_COLUMNS,
    batches_of_jobs,
    count_jobs,
    pools_sharing_work,
    present_nodes,
    present_site,
)
from portal.whatif import REPLAY_TASK
from portal.whatif.changed_site import site_changes
from portal.whatif.changes import Changes
from portal.whatif.limits import KEPT_DAYS, MAX_JOBS, MAX_MINUTES, MAX_RUNNING
from portal.whatif.remainder import describe_missing
from portal.whatif.replay_process import Answer, ReplayInput, ReplayMessage
from tenants.models import Scope
from workloads.accounting.ledger import TimeSpan

State = WhatIf.State

HEARTBEAT_SECONDS = 1
SILENCE_OF_A_DEAD_WORKER = timedelta(minutes=1)
_READING_PERCENT = 10  # of the progress
_REPLAY_COMMAND = sys.executable, "-P", "-m", "portal.whatif.replay_process"

logger = logging.getLogger(__name__)


class _NoLongerRunning(Exception):
    """The what-if has been cancelled or deleted, or the sweep has given it up."""


class _ReplayFailed(Exception):
    """Its text is for the what-if's readers."""


class _Heartbeat:
    """Saves the progress, which also shows that the worker lives and finds out whether the replay is still wanted."""

    def __init__(self, what_if: WhatIf) -> None:
        self._what_if = what_if
        self._deadline = time.monotonic() + MAX_MINUTES * 60
        self._next_at = 0.0
        self.percent = 0.0

    def beat(self) -> None:
        now = time.monotonic()
        if now >= self._deadline:
            raise _ReplayFailed(f"The replay took more than the limit of {MAX_MINUTES} minutes. Choose fewer days.")
        if now < self._next_at:
            return
        self._next_at = now + HEARTBEAT_SECONDS
        if not _update_if_running(self._what_if, progress=int(self.percent), heartbeat_at=timezone.now()):
            raise _NoLongerRunning
        release_connection()


def run_what_if(what_if_id: int) -> None:
    """Does nothing while too many others run. The sweep then enqueues it again."""
    what_if = _claim(what_if_id)
    if not what_if:
        return
    ending: dict[str, Any]
    try:
        answer = _replay(what_if)
        ending = {"state": State.SUCCEEDED, "progress": 100, "answer": answer, "conclusion": answer["conclusion"]}
    except _NoLongerRunning:
        return
    except _ReplayFailed as failure:
        ending = {"state": State.FAILED, "error": str(failure)}
    except Exception:
        logger.exception("What-if %s failed.", what_if_id)
        ending = {"state": State.FAILED, "error": "The replay failed inside Turnwell. The worker's log has the cause."}
    _update_if_running(what_if, ended_at=timezone.now(), **ending)


def sweep_what_ifs() -> None:
    """A periodic task. It ends the replays whose worker has died, starts those that wait, and deletes old answers."""
    now = timezone.now()
    running = WhatIf.objects.filter(state=State.RUNNING)
    abandoned = running.filter(heartbeat_at__lt=now - SILENCE_OF_A_DEAD_WORKER)
    if abandoned.exists():
        error = "The worker that ran this replay stopped before it was done. Replay it again."
        abandoned.update(state=State.FAILED, error=error, ended_at=now)
    room = max(0, MAX_RUNNING - running.count())
    for what_if_id in WhatIf.objects.filter(state=State.QUEUED).order_by("pk").values_list("pk", flat=True)[:room]:
        enqueue(REPLAY_TASK, what_if_id)
    expired = WhatIf.objects.filter(created_at__lt=now - timedelta(days=KEPT_DAYS))
    if expired.exists():
        expired.only("pk").delete()


@transaction.atomic
def _claim(what_if_id: int) -> WhatIf | None:
    locks.lock("running what-ifs")
    if WhatIf.objects.filter(state=State.RUNNING).count() >= MAX_RUNNING:
        return None
    now = timezone.now()
    row = WhatIf.objects.filter(pk=what_if_id)
    is_claimed = row.filter(state=State.QUEUED).update(state=State.RUNNING, started_at=now, heartbeat_at=now)
    return row.with_related().get() if is_claimed else None


def _update_if_running(what_if: WhatIf, **values: Any) -> bool:
    return bool(WhatIf.objects.filter(pk=what_if.pk, state=State.RUNNING).update(**values))


def _replay(what_if: WhatIf) -> Answer:
    heartbeat = _Heartbeat(what_if)
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as file:
        _write_input(what_if, file, heartbeat)
        file.seek(0)
        with subprocess.Popen(_REPLAY_COMMAND, stdin=file, stdout=subprocess.PIPE) as process:
            try:
                return _wait_for_answer(process, heartbeat)
            finally:
                process.kill()


def _write_input(what_if: WhatIf, file: IO[str], heartbeat: _Heartbeat) -> None:
    changes = Changes.of(what_if)
    branch = what_if.scope
    missing = describe_missing(branch, changes)
    if missing:
        raise _ReplayFailed(missing)
    period = TimeSpan(what_if.since, what_if.until)
    pool_ids = pools_sharing_work(period, changes.pool_ids)
    job_count = count_jobs(period, pool_ids)
    if job_count > MAX_JOBS:
        raise _ReplayFailed(f"The period has more than the limit of {MAX_JOBS:,} jobs. Choose fewer days.")
    heartbeat.beat()
    projects = Scope.objects.projects().filter(path__startswith=branch.path)
    present = present_site()
    nodes = io.StringIO()
    if any(pool.get("topology") for pool in present["pools"]):
        csv.writer(nodes).writerows(present_nodes())
    given = ReplayInput(
        present=present,
        nodes=nodes.getvalue(),
        changes=site_changes(branch, changes),
        branch=branch.label if branch.parent_id else "",
        branch_projects=[name.lower() for name in projects.values_list("name", flat=True)],
    )
    print(json.dumps(given), file=file)
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(JOB_COLUMNS)
    for batch in batches_of_jobs(period, pool_ids):
        writer.writerows(batch)
        heartbeat.percent = min(heartbeat.percent + _READING_PERCENT * len(batch) / max(job_count, 1), _READING_PERCENT)
        heartbeat.beat()


def _wait_for_answer(process: subprocess.Popen[bytes], heartbeat: _Heartbeat) -> Answer:
    assert process.stdout
    for message in _read_messages(process.stdout):
        if "answer" in message:
            return message["answer"]
        if "error" in message:
            raise _ReplayFailed(message["error"])
        if "done" in message:
            heartbeat.percent = _READING_PERCENT + (99 - _READING_PERCENT) * message["done"]
        heartbeat.beat()
    exit_code = process.wait()
    if exit_code < 0:
        raise _ReplayFailed("The replay's process was killed, perhaps for lack of memory. Choose fewer days.")
    raise RuntimeError(f"The replay's process exited with {exit_code}, and gave no answer.")


def _read_messages(output: IO[bytes]) -> Iterator[ReplayMessage]:
    """Yields an empty message whenever the process has been silent for one heartbeat."""
    with selectors.DefaultSelector() as selector:
        selector.register(output, selectors.EVENT_READ)
        while True:
            line = output.readline() if selector.select(HEARTBEAT_SECONDS) else b"{}\n"
            if not line.endswith(b"\n"):
                return
            yield json.loads(line)
