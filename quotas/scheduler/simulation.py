"""Runs the scheduler through time, with work that starts and stops at once. Replays and estimates both use it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import NamedTuple

from quotas.scheduler.admission import schedule
from quotas.scheduler.borrowing import decay_recent_borrowing
from quotas.scheduler.holds import FIRM_AFTER
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import MANY_PREEMPTIONS, Allocation, SchedulingRequest

_LOOKS = 32  # in a half-life, at shares that shift with time alone


class RunOutcome(StrEnum):
    FINISHED = "finished"
    PREEMPTED = "preempted"
    TIMED_OUT = "timed_out"


@dataclass(slots=True, eq=False)
class SimulatedJob:
    request: SchedulingRequest  # `since` is when it arrives
    pools: Sequence[PoolState]  # in order of preference; each could run it
    duration: float  # what is left to do, which the scheduler never sees
    preemptions: int = field(default=0, init=False)
    offered_to: int = field(default=0, init=False)  # how many of its pools have it in their queue


class SimulatedRun(NamedTuple):
    job: int
    pool: PoolState
    start: float
    end: float
    nodes: tuple[str, ...]
    charge: int
    ending: RunOutcome


class Simulation:
    def __init__(self, restart_cost: float = 0) -> None:
        self.restart_cost = restart_cost
        self.jobs: dict[int, SimulatedJob] = {}  # those that have not ended
        self.runs: list[SimulatedRun] = []
        self.started: list[Allocation] = []  # in the latest step
        self.now = -inf
        self._events: list[tuple[float, int, PoolState | None, Allocation | SimulatedJob | None]] = []
        self._order = count()
        self._stale: dict[PoolState, None] = {}
        self._offered: list[SimulatedJob] = []
        self._returning: set[int] = set()
        self._looks: dict[PoolState, float] = {}  # the pools that have a half-life, and when each is next looked at

    def submit(self, jobs: Iterable[SimulatedJob]) -> None:
        for job in jobs:
            self.jobs[job.request.id] = job
            self._at(job.request.since, None, job)

    def adopt(self, pool: PoolState, now: float, returning: Collection[int]) -> None:
        """Takes a pool as it stands. All work runs to its time limit, and work without one runs for ever."""
        self.now = now
        for request in pool.queue.values():
            self.jobs[request.id] = job = SimulatedJob(request, [pool], request.time_left)
            job.offered_to = 1
            self._watch(job)
        for key, holding in pool.running.items():
            self.jobs[key] = job = SimulatedJob(holding.request, [pool], holding.request.time_left)
            if holding.stopping:
                self._at(holding.ends_by, pool, holding)
            else:
                self._follow(pool, job, holding)
        self._returning = set(returning)
        if pool.rules.half_life:
            self._looks[pool] = inf  # a forecast has too few steps to spend any on those

    def steps(self) -> Iterator[float]:
        """Yields after each moment at which something happened, until nothing more can."""
        events = self._events
        while events:
            for each in self._looks:
                decay_recent_borrowing(each, events[0][0] - self.now)
            self.now = now = events[0][0]
            self.started = []
            while events and events[0][0] == now:
                _, _, pool, subject = heappop(events)
                if isinstance(subject, Allocation):
                    if pool and pool.running.get(subject.request.id) is subject:
                        self._finish(pool, subject)
                elif not pool:
                    assert subject
                    self._offer(subject)
                elif pool.queue and (not subject or subject.request.id in pool.queue):
                    self._stale[pool] = None
            self._settle()
            yield now

    def _settle(self) -> None:
        while self._stale:
            pool = min(self._stale, key=lambda each: each.guests)  # work gets the pool that it prefers first
            del self._stale[pool]
            decisions = schedule(pool, self.now)
            for key, holding in decisions.starts.items():
                job = self.jobs[key]
                for other in job.pools[: job.offered_to]:
                    if other is not pool:
                        other.dequeue(key)
                        self._stale[other] = None
                job.offered_to = 0
                self.started.append(holding)
                self._follow(pool, job, holding)
            for key in decisions.stops:
                self._preempt(pool, key)
            self._keep_looking(pool)
            if not self._stale:
                passed_over, self._offered = [job for job in self._offered if job.offered_to], []
                for job in dict.fromkeys(passed_over):
                    if job.offered_to == 1:
                        self._watch(job)
                    if job.offered_to < len(job.pools):
                        self._offer(job)

    def _offer(self, job: SimulatedJob) -> None:
        pool = job.pools[job.offered_to]
        pool.enqueue(job.request._replace(guest=True) if job.offered_to else job.request)
        job.offered_to += 1
        self._offered.append(job)
        self._stale[pool] = None

    def _watch(self, job: SimulatedJob) -> None:
        """Wakes its pool when it has waited long enough for a hold, and for that to be firm."""
        pool = job.pools[0]
        if pool.shapes.is_large(pool.shapes.size(job.request.wanted)):
            for times in 1, FIRM_AFTER:
                self._at(job.request.since + times * pool.rules.hold_after, pool, job)

    def _keep_looking(self, pool: PoolState) -> None:
        half_life = pool.rules.half_life
        if half_life and self._looks.setdefault(pool, self.now) <= self.now and pool.queue and pool.running:
            self._looks[pool] = self.now + half_life / _LOOKS
            self._at(self._looks[pool], pool, None)

    def _follow(self, pool: PoolState, job: SimulatedJob, holding: Allocation) -> None:
        self._at(holding.started_at + min(job.duration, job.request.time_left), pool, holding)
        if pool.rules.min_runtime:
            self._at(holding.started_at + pool.rules.min_runtime, pool, None)

    def _finish(self, pool: PoolState, holding: Allocation) -> None:
        if holding.stopping and holding.request.id in self._returning:
            self._preempt(pool, holding.request.id)
            return
        job = self.jobs.pop(holding.request.id)
        self._end(
            pool,
            holding.request.id,
            RunOutcome.TIMED_OUT if job.duration > job.request.time_left else RunOutcome.FINISHED,
        )

    def _preempt(self, pool: PoolState, key: int) -> None:
        job, length = self.jobs[key], self.now - self._end(pool, key, RunOutcome.PREEMPTED).started_at
        job.preemptions += 1
        job.duration -= length - min(self.restart_cost, length)
        job.request = job.request._replace(
            since=self.now,
            time_left=job.request.time_left - length,
            often_preempted=job.request.often_preempted or job.preemptions >= MANY_PREEMPTIONS,
        )
        if job.request.project in pool.branches:
            self._offer(job)

    def _end(self, pool: PoolState, key: int, ending: RunOutcome) -> Allocation:
        holding = pool.release(key)
        self.runs.append(
            SimulatedRun(key, pool, holding.started_at, self.now, holding.nodes, holding.size.charge, ending)
        )
        self._stale[pool] = None
        return holding

    def _at(self, time: float, pool: PoolState | None, subject: Allocation | SimulatedJob | None) -> None:
        if time < inf:
            heappush(self._events, (max(time, self.now), next(self._order), pool, subject))


Job = SimulatedJob  # MOVED

Run = SimulatedRun  # MOVED

Ending = RunOutcome  # MOVED
