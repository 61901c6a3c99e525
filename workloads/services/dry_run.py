"""Forecasts what would become of a request, by running the real scheduler on a snapshot. Nothing is saved."""

from dataclasses import dataclass, replace
from enum import StrEnum
from math import inf

from quotas.models import Pool
from quotas.scheduler.admission import schedule
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.reasons import BACKFILL_NOTICE, waiting_reasons
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation, SchedulingRequest, format_node_names
from tenants.auth.principal import Principal
from turnwell.quantities import format_count
from workloads.lifecycle.warnings import warnings_for
from workloads.models import Workload
from workloads.models.steps import describe_wait
from workloads.models.workloads import PRIORITY_RANKS
from workloads.scheduling.forecast_snapshot import ForecastSnapshot
from workloads.scheduling.limit_rules import LimitRules
from workloads.scheduling.node_constraints import volumes_of
from workloads.scheduling.ordered_limit import Candidate
from workloads.scheduling.queue_positions import QueuePosition, from_timestamp
from workloads.scheduling.snapshot import DRY_RUN_ID
from workloads.selectors.reviews import review_of
from workloads.services.gpu_offers import GpuOffer
from workloads.services.storage_checks import StorageCheck
from workloads.services.workload_builder import ProjectWorkloadBuilder, WorkloadBuilder


class ForecastOutcome(StrEnum):
    START = "start"
    BORROW = "borrow"
    WAIT = "wait"


@dataclass(frozen=True)
class Forecast:
    would: ForecastOutcome
    reason: str
    pool: str
    preempts: int = 0  # how many workloads would be stopped for it
    queue: QueuePosition | None = None
    needs_approval: bool = False
    project: str = ""
    warnings: tuple[str, ...] = ()  # those that its submission would give


def dry_run(principal: Principal, document: object, *, after: Workload | None = None) -> Forecast:
    """`after` is the earlier workload that this one would repeat."""
    builder = WorkloadBuilder(principal)
    workload = builder.build(document)
    workload.retry_of = after
    StorageCheck(builder).require_room(workload)
    warnings = (*workload.notices, *warnings_for(workload))
    forecast = replace(forecast_in_best_pool(workload), project=workload.project.name, warnings=warnings)
    if workload.gpu_memory:
        offers = _describe_offers(builder.for_project(workload.project.name), workload)
        forecast = replace(forecast, reason=f"{forecast.reason} {offers}")
    if workload.is_array and workload.group:
        tasks = f"It has {format_count(workload.group.size, 'task')}, up to {workload.group.parallelism:,} at a time."
        forecast = replace(forecast, reason=f"{tasks} The first: {forecast.reason}")
    review = review_of(workload)
    if not review:
        return forecast
    reason = (
        f"It would wait for approval: {workload.approval_reason}. {review.deciders.who} "
        f"If it had approval now: {forecast.reason}"
    )
    warnings = (*warnings, *review.warnings)
    return replace(forecast, would=ForecastOutcome.WAIT, reason=reason, needs_approval=True, warnings=warnings)


def _describe_offers(builder: ProjectWorkloadBuilder, workload: Workload) -> str:
    by_id = {pool.pk: pool for pool in builder.pools.values()}
    pools = [by_id[pool_id] for pool_id in workload.pool_ids]
    offers = [str(GpuOffer(pool, builder.state(pool).shapes, workload.wanted)) for pool in pools]
    return f"{'Each worker' if workload.workers > 1 else 'It'} gets {', or else '.join(offers)}."


def forecast_in_best_pool(workload: Workload) -> Forecast:
    forecast = _forecast_in_queue(workload)
    if not workload.is_blocked:
        return forecast
    broken = workload.broken_prerequisite
    if broken:
        reason = f"It would be cancelled at once, because {broken.breach}."
    else:
        reason = f"It would wait for {describe_wait(workload.prerequisites)}. If that were over now: {forecast.reason}"
    return Forecast(ForecastOutcome.WAIT, reason, forecast.pool)


def _forecast_in_queue(workload: Workload) -> Forecast:
    """A later pool counts only if the workload would wait in line in the first, and could start at once there."""
    pools = Pool.objects.select_related("cluster").in_bulk(workload.pool_ids)
    first, *later = (pools[pool_id] for pool_id in workload.pool_ids)
    rules = LimitRules()
    forecast = _forecast_in(first, workload, rules, guest=False)
    if forecast.queue and not forecast.preempts:
        for pool in later:
            as_guest = _forecast_in(pool, workload, rules, guest=True)
            if as_guest.would is not ForecastOutcome.WAIT:
                return as_guest
    return forecast


def _forecast_in(pool: Pool, workload: Workload, rules: LimitRules, *, guest: bool) -> Forecast:
    snapshot = ForecastSnapshot(pool, rules)
    state = snapshot.state
    request = SchedulingRequest(
        DRY_RUN_ID,
        workload.project_id,
        workload.wanted,
        PRIORITY_RANKS[workload.priority],
        workload.preemptible,
        time_left=workload.time_limit or inf,
        since=snapshot.now,
        guest=guest,
        person=workload.requester.responsible_id,
    )
    unschedulable = unschedulable_reason(state, request)  # the pool may have changed since a saved request was checked
    if unschedulable:
        return Forecast(ForecastOutcome.WAIT, f"It would wait. {unschedulable.reason}", pool.name)
    snapshot.admission_checks.remove(workload.pk)  # a queued workload with a change must not wait behind itself
    constraints = snapshot.volume_constraints.for_volumes(volumes_of(workload), workload.project_id)
    constraints &= snapshot.for_gpu_memory(request.wanted)
    constraints &= snapshot.windows.for_request(request, workload.grace_period, snapshot.now)
    request = request._replace(avoid=constraints.avoid)
    candidate = Candidate.of(request, state.shapes, workload.project.path, is_reserved=False)
    obstacle = constraints.reason if constraints.must_wait or constraints.is_impossible else ""
    obstacle = obstacle or snapshot.reason_at_the_end(candidate)
    if obstacle:
        return Forecast(ForecastOutcome.WAIT, f"It would wait. {obstacle}", pool.name)
    state.enqueue(request)
    if pool.cluster.unavailable_reason:
        reason = f"It would wait. {pool.cluster.unavailable_reason}"
        return Forecast(ForecastOutcome.WAIT, reason, pool.name, queue=snapshot.position_of(request))

    decisions = schedule(state, snapshot.now)
    if DRY_RUN_ID in decisions.starts:
        return _forecast_of_start(state, decisions.starts[DRY_RUN_ID])
    victims = [state.running[key] for key, stop in decisions.stops.items() if stop.preemptor == DRY_RUN_ID]
    if victims:
        reason = _describe_preemption(state, victims)
    else:
        waiting_reason = waiting_reasons(state, snapshot.now, only=[DRY_RUN_ID])[DRY_RUN_ID]
        reason = f"It would wait. {waiting_reason} {constraints.reason}".strip()
    position = snapshot.position_of(request)  # before the estimates, which use the state up
    if (
        not snapshot.is_queue_long or DRY_RUN_ID in state.nominations
    ):  # Otherwise work that was not read could start first.
        estimate = snapshot.estimate_starts(snapshot.returning.union(decisions.stops)).get(DRY_RUN_ID)
        position = replace(position, estimated_start=from_timestamp(estimate))
    return Forecast(ForecastOutcome.WAIT, reason, pool.name, preempts=len(victims), queue=position)


def _describe_preemption(state: PoolState, victims: list[Allocation]) -> str:
    moved = sum(bool(victim.moves_to) for victim in victims)
    preempted = len(victims) - moved
    if not moved:
        waits_for = f"{format_count(preempted, 'workload')} to be preempted"
    else:
        waits_for = f"{format_count(moved, 'workload')} to be moved"
        if preempted:
            waits_for += f" and {preempted} to be preempted"
    nomination = state.nominations.get(DRY_RUN_ID)
    nodes = format_node_names(nomination.nodes) if nomination else state.name
    return f"It would wait only for {waits_for}, and then start on {nodes}."


def _forecast_of_start(state: PoolState, allocation: Allocation) -> Forecast:
    project = state.branches[allocation.request.project]
    borrowed = min(allocation.size.charge, max(0, project.load - project.guaranteed))
    backfills = any(DRY_RUN_ID in hold.backfilled for hold in state.holds.values())
    if all(state.nodes[name].exists for name in allocation.nodes):
        outcome = ForecastOutcome.BORROW if borrowed or backfills else ForecastOutcome.START
        reason = f"It would start now on {format_node_names(allocation.nodes)} in pool {state.name}."
    else:
        outcome = ForecastOutcome.WAIT
        reason = f"It would wait only for a node to be added to pool {state.name}."
    gpu_slice = state.shapes.slice_for(allocation.request.wanted)
    if gpu_slice:
        reason += f" {'Each worker' if allocation.size.workers > 1 else 'It'} would get a {gpu_slice}."
    if allocation.gpu:
        others = len(allocation.gpu.sharers) - 1
        if others:
            reason += f" It would share a GPU with {format_count(others, 'other workload')} of {project.name}."
        else:
            reason += f" The rest of its GPU would be for other work of {project.name}, whose quota counts all of it."
    if borrowed:
        beyond = f"{state.shapes.counted(borrowed)} beyond the {state.shapes.shown(project.guaranteed)} guaranteed"
        reason += f" It would borrow {beyond}, so preemptible work in {project.name} could be stopped."
    if backfills:
        reason += f" {BACKFILL_NOTICE}"
    return Forecast(outcome, reason, state.name)
