"""Plays jobs through a site's pools, and writes the runs that result."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TextIO

from portal.simulator.jobs import JobRow
from portal.simulator.site import SimulatedSite
from quotas.scheduler.limits import MUST_FIT_GUARANTEE, unschedulable_reason
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.simulation import RunOutcome, SimulatedJob, SimulatedRun, Simulation
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from turnwell.documents import escape_csv_formula
from turnwell.errors import Refusal, unknown_name_message

DEFAULT_RESTART_COST = 300  # seconds
_STEPS_BETWEEN_PROGRESS = 500


@dataclass(frozen=True)
class Replay:
    site: SimulatedSite
    jobs: list[JobRow]  # the oldest first; a run's `job` is an index into this
    runs: list[SimulatedRun]
    left_out: dict[int, str]  # the reasons, by index into `jobs`
    restart_cost: float  # seconds
    has_put_off_stops: bool

    def amount_used(self, run: SimulatedRun) -> float:
        """In the unit of the run's pool, as Usage counts it."""
        return run.pool.shapes.usage_of(run.pool.shapes.size(self.jobs[run.job].wanted))

    def progress_seconds(self, run: SimulatedRun) -> float:
        """The work that a run got done and did not lose."""
        length = run.end - run.start
        return length - min(self.restart_cost, length) if run.ending is RunOutcome.PREEMPTED else length


def run_replay(
    site: SimulatedSite, rows: Sequence[JobRow], restart_cost: float, on_progress: Callable[[int], None]
) -> Replay:
    """`on_progress` is called now and then with the number of jobs that are done."""
    for pool in site.pools.values():
        if 0 < pool.rules.half_life < 2 * restart_cost:
            raise Refusal(
                f"The borrowing_half_life of pool {pool.name} is less than twice the restart cost, so jobs that take "
                "turns might never end. Raise the half-life, or lower --restart-cost."
            )
    jobs = sorted(rows, key=lambda row: row.submit_seconds)
    simulation = Simulation(restart_cost)
    choose_pools = cache(partial(_choose_pools, site))
    person_ids: dict[str, int] = {}
    left_out = {}
    for index, row in enumerate(jobs):
        pools_or_reason = choose_pools(row.project, row.pools, row.wanted, row.preemptible)
        if isinstance(pools_or_reason, str):
            left_out[index] = pools_or_reason
            continue
        request = SchedulingRequest(
            id=index,
            project=site.projects[row.project.lower()].key,
            wanted=row.wanted,
            priority=row.priority,
            preemptible=row.preemptible,
            time_left=row.time_limit_seconds,
            since=row.submit_seconds,
            person=person_ids.setdefault(row.person, len(person_ids)),
        )
        simulation.submit([SimulatedJob(request, pools_or_reason, row.duration_seconds)])
    for step, _ in enumerate(simulation.steps()):
        if step % _STEPS_BETWEEN_PROGRESS == 0:
            on_progress(len(jobs) - len(simulation.jobs))
    on_progress(len(jobs))
    left_out |= dict.fromkeys(simulation.jobs, "It was still waiting when everything else had ended.")
    runs = sorted(simulation.runs, key=lambda run: (run.job, run.start))
    return Replay(site, jobs, runs, left_out, restart_cost, simulation.has_put_off_stops)


def write_runs(result: Replay, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["id", "start_s", "end_s", "nodes", "outcome"])
    for run in result.runs:
        job_id = escape_csv_formula(result.jobs[run.job].id)
        nodes = " ".join(run.nodes) if run.gpu_index is None else f"{run.nodes[0]}:{run.gpu_index}"
        writer.writerow([job_id, _format_seconds(run.start), _format_seconds(run.end), nodes, run.ending])


def _choose_pools(
    site: SimulatedSite, project_name: str, pool_names: tuple[str, ...], wanted: ResourceRequest, preemptible: bool
) -> list[PoolState] | str:
    """The pools that could ever run a job, in order of preference as at submission, or else why none could."""
    project = site.projects.get(project_name.lower())
    if not project:
        return unknown_name_message("project", project_name, (known.name for known in site.projects.values()))
    for name in pool_names:
        if name not in site.pools:
            return unknown_name_message("pool", name, (pool.name for pool in site.pools.values()))
    if pool_names:
        pools = [site.pools[name] for name in pool_names]
    else:
        pools = [pool for pool in site.pools.values() if project.key in pool.branches]
        if not wanted.gpus:
            pools.sort(key=lambda pool: pool.shapes.has_gpus)
    if not pools:
        return f"Project {project.name} has no quota in any pool."
    request = SchedulingRequest(0, project.key, wanted, preemptible=preemptible)
    reasons = {pool: _unschedulable_in(pool, request) for pool in pools}
    return [pool for pool, reason in reasons.items() if not reason] or " ".join(reasons.values())


def _unschedulable_in(pool: PoolState, request: SchedulingRequest) -> str:
    """Empty if the pool could run the request. A replay's pool never grows, so this refuses more than the portal."""
    if not pool.nodes:
        return f"Pool {pool.name} has no nodes."
    unschedulable = unschedulable_reason(pool, request)
    if unschedulable:
        return unschedulable.reason
    pool.update_guarantees()
    project = pool.branches[request.project]
    charge = pool.shapes.size(request.wanted).charge
    if not request.preemptible and charge > project.guaranteed:
        return (
            f"{MUST_FIT_GUARANTEE} {pool.name} is too small for all its guarantees, "
            f"so that of {project.name} shrinks to {project.guaranteed}; this needs {charge}."
        )
    return ""


def _format_seconds(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")
