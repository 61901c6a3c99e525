"""Plays jobs through a site's pools."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TextIO

from portal.simulator.jobs import JobRow
from portal.simulator.site import SimulatedSite
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.simulation import SimulatedJob, SimulatedRun, Simulation
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from turnwell.documents import escape_csv_formula
from turnwell.errors import Refusal, unknown_name_message


@dataclass(frozen=True)
class Replay:
    site: SimulatedSite
    jobs: list[JobRow]  # the oldest first; a run's `job` is an index into this
    runs: list[SimulatedRun]
    left_out: dict[int, str]  # by index, with the reason
    restart_cost: float


def run_replay(
    site: SimulatedSite, rows: Sequence[JobRow], restart_cost: float, progress: Callable[[int], None]
) -> Replay:
    """`progress` is told how many jobs are done."""
    for pool in site.pools.values():
        if 0 < pool.rules.half_life < 2 * restart_cost:
            raise Refusal(
                f"The borrowing_half_life of pool {pool.name} is less than twice the restart cost, so jobs that take "
                "turns might never end. Raise the one, or lower the other."
            )
    jobs = sorted(rows, key=lambda row: row.submit)
    choose, simulation = cache(lambda *asked: _pools_for(site, *asked)), Simulation(restart_cost)
    left_out = {}
    for index, row in enumerate(jobs):
        if isinstance(pools := choose(row.project, row.pools, row.wanted, row.preemptible), str):
            left_out[index] = pools
            continue
        project = site.projects[row.project.lower()].key
        request = SchedulingRequest(index, project, row.wanted, row.priority, row.preemptible)
        simulation.submit(
            [SimulatedJob(request._replace(time_left=row.time_limit, since=row.submit), pools, row.duration)]
        )
    for step, _ in enumerate(simulation.steps()):
        if not step % 500:
            progress(len(jobs) - len(simulation.jobs))
    progress(len(jobs))
    left_out |= dict.fromkeys(simulation.jobs, "It was still waiting when everything else had ended.")
    runs = sorted(simulation.runs, key=lambda run: (run.job, run.start))
    return Replay(site, jobs, runs, left_out, restart_cost)


def write_runs(result: Replay, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["id", "start_s", "end_s", "nodes", "outcome"])
    writer.writerows(
        [
            escape_csv_formula(result.jobs[run.job].id),
            _seconds(run.start),
            _seconds(run.end),
            " ".join(run.nodes),
            run.ending,
        ]
        for run in result.runs
    )


def _pools_for(
    site: SimulatedSite, name: str, named: tuple[str, ...], wanted: ResourceRequest, preemptible: bool
) -> list[PoolState] | str:
    """As at submission: those that could ever run it, or why none could."""
    if not (project := site.projects.get(name.lower())):
        return unknown_name_message("project", name, (each.name for each in site.projects.values()))
    if missing := [pool for pool in named if pool not in site.pools]:
        return unknown_name_message("pool", missing[0], (pool.name for pool in site.pools.values()))
    own = [pool for pool in site.pools.values() if project.key in pool.branches]
    pools = [site.pools[pool] for pool in named] or sorted(
        own, key=lambda pool: not wanted.gpus and pool.shapes.has_gpus
    )
    request = SchedulingRequest(0, project.key, wanted, preemptible=preemptible)
    reasons = {pool: _why_not(pool, request) for pool in pools}
    possible = [pool for pool, reason in reasons.items() if not reason]
    return possible or " ".join(reasons.values()) or f"Project {project.name} has no quota in any pool."


def _why_not(pool: PoolState, request: SchedulingRequest) -> str:
    if not pool.nodes:
        return f"Pool {pool.name} has no nodes."
    if never := unschedulable_reason(pool, request):
        return never.reason
    pool.update_guarantees()
    project, charge = pool.branches[request.project], pool.shapes.size(request.wanted).charge
    if not request.preemptible and charge > project.guaranteed:
        return (
            f"Work that cannot be preempted must fit the guarantee. {pool.name} is too small for all its guarantees, "
            f"so that of {project.name} shrinks to {project.guaranteed}; this needs {charge}."
        )
    return ""


def _seconds(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")


replay = run_replay  # MOVED
