"""A discrete-event simulation around the scheduler, for replays and start estimates. Work starts and stops at once."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import NamedTuple

from quotas.scheduler.admission import Decisions, schedule
from quotas.scheduler.borrowing import decay_recent_borrowing
from quotas.scheduler.holds import FIRM_AFTER
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import MANY_PREEMPTIONS, Allocation, SchedulingRequest

_CYCLES_PER_HALF_LIFE = 32  # with a history, shares shift with time alone, so cycles also run without an event
# A large, full pool that shares GPUs can try thousands of nodes for moves after every event. After such a cycle it
# only starts what fits, for this part of its `min_runtime`.
_COSTLY_CYCLE_NODES = 500
_PAUSE_PER_MIN_RUNTIME = 1 / 8
_COSTLY_POOL_TICK_SECONDS = 60


class RunOutcome(StrEnum):
    FINISHED = "finished"
    PREEMPTED = "preempted"
    TIMED_OUT = "timed_out"


@dataclass(slots=True, eq=False)
class SimulatedJob:
    request: SchedulingRequest  # its `since` is when it arrives
    pools: Sequence[PoolState]  # those that could run it, in order of preference
    duration: float  # the work that is left to do, which the scheduler never sees
    preemptions: int = field(default=0, init=False)
    queued_in: list[PoolState] = field(default_factory=list, init=False)


class SimulatedRun(NamedTuple):
    """One attempt of a job."""

    job: int
    pool: PoolState
    start: float
    end: float
    nodes: tuple[str, ...]
    charge: int
    ending: RunOutcome
    gpu_index: int | None = None  # for a part


# A time, a serial number that breaks ties, a pool and a subject. The last two say what happens:
#   no pool and a job:        the job arrives
#   a pool and an allocation: the allocation ends, unless it has been preempted
#   a pool and a job:         the pool needs a cycle, if the job still waits there
#   a pool and no subject:    the pool needs a cycle
_Event = tuple[float, int, PoolState | None, Allocation | SimulatedJob | None]


class Simulation:
    def __init__(self, restart_cost: float = 0) -> None:
        self.restart_cost = restart_cost
        self.jobs: dict[int, SimulatedJob] = {}  # those that have not ended
        self.runs: list[SimulatedRun] = []
        self.started: list[Allocation] = []  # in the latest step
        self.now = -inf
        self._events: list[_Event] = []
        self._serial_numbers = count()
        self._pools_to_schedule: dict[PoolState, None] = {}  # a set that keeps its order
        self._newly_queued: list[SimulatedJob] = []
        self._returning: set[int] = set()
        self._next_timed_cycle: dict[PoolState, float] = {}  # for the pools that have a half-life
        self.has_put_off_stops = False  # then preemptions and moves came later than in the portal
        self._paused_until: dict[PoolState, float] = {}
        self._awaiting_full_cycle: set[PoolState] = set()  # at the end of their pause

    def submit(self, jobs: Iterable[SimulatedJob]) -> None:
        for job in jobs:
            self.jobs[job.request.id] = job
            self._add_event(job.request.since, None, job)

    def resume_from(self, pool: PoolState, now: float, returning: Collection[int]) -> None:
        """Takes a pool as it stands. All work runs to its time limit, and work without one runs for ever.

        `returning` is stopping work that will queue again.
        """
        self.now = now
        for key, request in pool.queue.items():
            job = SimulatedJob(request, [pool], request.time_left)
            job.queued_in.append(pool)
            self.jobs[key] = job
            self._add_hold_events(job)
        for key, allocation in pool.running.items():
            job = SimulatedJob(allocation.request, [pool], allocation.request.time_left)
            self.jobs[key] = job
            if allocation.stopping:
                self._add_event(allocation.ends_by, pool, allocation)
            else:
                self._add_run_events(pool, job, allocation)
        self._returning = set(returning)
        if pool.rules.half_life:
            self._next_timed_cycle[pool] = inf  # a forecast has too few steps to spend any on timed cycles

    def steps(self) -> Iterator[float]:
        """Yields after every moment at which something happened, until nothing more can."""
        events = self._events
        while events:
            now = events[0][0]
            for pool_with_history in self._next_timed_cycle:
                decay_recent_borrowing(pool_with_history, now - self.now)
            self.now = now
            self.started = []
            while events and events[0][0] == now:
                _, _, pool, subject = heappop(events)
                if isinstance(subject, Allocation):
                    if pool and pool.running.get(subject.request.id) is subject:
                        self._finish(pool, subject)
                elif not pool:
                    assert subject
                    self._enqueue_in_next_pool(subject)
                elif pool.queue and (not subject or subject.request.id in pool.queue):
                    self._pools_to_schedule[pool] = None
            self._run_cycles()
            yield now

    def _run_cycles(self) -> None:
        """Schedules pools until all are at rest."""
        while self._pools_to_schedule:
            # Pools with fewer guests go first, so that work gets the pool that it prefers.
            pool = min(self._pools_to_schedule, key=lambda pool: pool.guest_count)
            del self._pools_to_schedule[pool]
            decisions = self._schedule(pool)
            for key, allocation in decisions.starts.items():
                job = self.jobs[key]
                for other_pool in job.queued_in:
                    if other_pool is not pool:
                        other_pool.dequeue(key)
                        self._pools_to_schedule[other_pool] = None
                job.queued_in = []
                self.started.append(allocation)
                self._add_run_events(pool, job, allocation)
            for key in decisions.stops:
                self._preempt(pool, key)
            if pool.rules.half_life:
                self._add_timed_cycle(pool)
            if not self._pools_to_schedule:
                self._offer_waiting_jobs_to_next_pools()

    def _schedule(self, pool: PoolState) -> Decisions:
        paused_until = self._paused_until.get(pool, -inf)
        if self.now < paused_until:
            if pool not in self._awaiting_full_cycle:
                self._awaiting_full_cycle.add(pool)
                self._add_event(paused_until, pool, None)
            self.has_put_off_stops |= bool(pool.queue)
            return schedule(pool, self.now, may_stop=False)
        decisions = schedule(pool, self.now)
        if decisions.nodes_tried > _COSTLY_CYCLE_NODES and pool.rules.gpu_sharing:
            self._paused_until[pool] = self.now + pool.rules.min_runtime * _PAUSE_PER_MIN_RUNTIME
            self._awaiting_full_cycle.discard(pool)
        return decisions

    def _offer_waiting_jobs_to_next_pools(self) -> None:
        still_waiting = [job for job in self._newly_queued if job.queued_in]
        self._newly_queued = []
        for job in dict.fromkeys(still_waiting):
            if len(job.queued_in) == 1:
                self._add_hold_events(job)
            if len(job.queued_in) < len(job.pools):
                self._enqueue_in_next_pool(job)

    def _enqueue_in_next_pool(self, job: SimulatedJob) -> None:
        pool = job.pools[len(job.queued_in)]
        pool.enqueue(job.request._replace(guest=True) if job.queued_in else job.request)
        job.queued_in.append(pool)
        self._newly_queued.append(job)
        self._pools_to_schedule[pool] = None

    def _finish(self, pool: PoolState, allocation: Allocation) -> None:
        key = allocation.request.id
        if allocation.stopping and key in self._returning:
            self._preempt(pool, key)
            return
        job = self.jobs.pop(key)
        self._end_run(pool, key, RunOutcome.TIMED_OUT if job.duration > job.request.time_left else RunOutcome.FINISHED)

    def _preempt(self, pool: PoolState, key: int) -> None:
        job = self.jobs[key]
        allocation = self._end_run(pool, key, RunOutcome.PREEMPTED)
        run_seconds = self.now - allocation.started_at
        job.duration -= run_seconds - min(self.restart_cost, run_seconds)
        job.request = job.request._replace(since=self.now, time_left=job.request.time_left - run_seconds)
        if job.request.project not in pool.branches:
            return
        if allocation.moves_to:
            self._enqueue_moved(pool, job, allocation)
            return
        job.preemptions += 1
        if job.preemptions >= MANY_PREEMPTIONS:
            job.request = job.request._replace(often_preempted=True)
        self._enqueue_in_next_pool(job)

    def _enqueue_moved(self, pool: PoolState, job: SimulatedJob, allocation: Allocation) -> None:
        """A moved job waits only in the pool that keeps room for it, even if it prefers another."""
        job.request = job.request._replace(moves=job.request.moves + 1)
        job.queued_in = [pool]
        pool.enqueue(job.request._replace(guest=allocation.request.guest))
        if all(name in pool.nodes for name in allocation.moves_to):
            pool.add_nomination(job.request.id, allocation.moves_to, gpu_index=allocation.moves_to_gpu)

    def _end_run(self, pool: PoolState, key: int, outcome: RunOutcome) -> Allocation:
        allocation = pool.release(key)
        times = allocation.started_at, self.now
        self.runs.append(
            SimulatedRun(key, pool, *times, allocation.nodes, allocation.size.charge, outcome, allocation.gpu_index)
        )
        self._pools_to_schedule[pool] = None
        return allocation

    def _add_hold_events(self, job: SimulatedJob) -> None:
        """Its pool needs a cycle when a large job has waited long enough for a hold, and for that to be firm."""
        pool = job.pools[0]
        if pool.is_large(pool.shapes.size(job.request.wanted)):
            for times in 1, FIRM_AFTER:
                self._add_event(job.request.since + times * pool.rules.hold_after, pool, job)

    def _add_run_events(self, pool: PoolState, job: SimulatedJob, allocation: Allocation) -> None:
        """Adds the end of the run, and the moments from which it may be preempted, and moved again."""
        self._add_event(allocation.started_at + min(job.duration, job.request.time_left), pool, allocation)
        if pool.rules.min_runtime:
            unprotected_at = allocation.started_at + pool.rules.min_runtime
            if pool.rules.gpu_sharing and len(pool.nodes) > _COSTLY_CYCLE_NODES:  # one cycle then serves many runs
                unprotected_at += -unprotected_at % _COSTLY_POOL_TICK_SECONDS
            self._add_event(unprotected_at, pool, None)
        if allocation.movable_at > self.now:
            self._add_event(allocation.movable_at, pool, None)

    def _add_timed_cycle(self, pool: PoolState) -> None:
        due_at = self._next_timed_cycle.setdefault(pool, self.now)
        if due_at <= self.now and pool.queue and pool.running:
            self._next_timed_cycle[pool] = self.now + pool.rules.half_life / _CYCLES_PER_HALF_LIFE
            self._add_event(self._next_timed_cycle[pool], pool, None)

    def _add_event(self, time: float, pool: PoolState | None, subject: Allocation | SimulatedJob | None) -> None:
        if time < inf:
            heappush(self._events, (max(time, self.now), next(self._serial_numbers), pool, subject))
