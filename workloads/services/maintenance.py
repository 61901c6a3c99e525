"""Draining nodes and pausing pools, now or in a window."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction

from core.db import locks
from quotas.models import Node, Pool, Window
from quotas.selectors.pool_state import empty_pool_state
from quotas.selectors.unmanaged_pods import UnmanagedPod, visible_unmanaged_pods
from quotas.services.periods import create_timed_change, end_timed_change, resolve_start
from quotas.specs.periods import WindowSpec
from tenants.auth.principal import Principal
from turnwell.errors import Invalid, unknown_name_message
from turnwell.quantities import format_count
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.models import Attempt, Workload
from workloads.scheduling.drains import is_stopped_by

MAX_WINDOWS = 1000  # of one pool, that have not ended
_ADMINISTRATOR_ACTION = "drain nodes and pause pools"


@dataclass(frozen=True)
class WindowImpact:
    """What a window does to the work that runs now, as far as the reader may see that work."""

    window: Window
    effects: list[str]
    stops: list[Workload]
    goes_on: list[Workload]  # the window does not drain, or their time limits end before it
    unmanaged: list[UnmanagedPod]


def preview_window(principal: Principal, spec: WindowSpec) -> WindowImpact:
    return impact_of(principal, _build_window(principal, spec))


@transaction.atomic
def open_window(principal: Principal, spec: WindowSpec) -> Window:
    principal.require_administrator(_ADMINISTRATOR_ACTION)
    locks.lock(locks.SITE)  # so that no scheduling cycle is placing work there
    window = _build_window(principal, spec)
    create_timed_change(principal, window, nodes=window.nodes, drain=window.drain)
    _enqueue_affected(window)
    return window


@transaction.atomic
def end_window(principal: Principal, window: Window) -> Window:
    principal.require_administrator(_ADMINISTRATOR_ACTION)
    end_timed_change(principal, window)
    _enqueue_affected(window)
    return window


def impact_of(principal: Principal, window: Window) -> WindowImpact:
    if window.is_over:
        return WindowImpact(window, effects=[], stops=[], goes_on=[], unmanaged=[])
    attempts = _attempts_in(window)
    visible = Workload.objects.visible_to(principal).filter(pk__in=[attempt.workload_id for attempt in attempts])
    visible_ids = set(visible.values_list("pk", flat=True))
    attempts = [attempt for attempt in attempts if attempt.workload_id in visible_ids]
    stops = [attempt.workload for attempt in attempts if is_stopped_by(attempt, window)]
    goes_on = [attempt.workload for attempt in attempts if not is_stopped_by(attempt, window)]
    pods = [
        pod
        for pod in visible_unmanaged_pods(principal)
        if pod.pool == window.pool and window.covers(pod.pool.pk, [pod.node])
    ]
    effects = [window.description]
    if stops:
        effects.append(_describe_stops(stops))
    elif principal.is_administrator:
        effects.append("Nothing of Turnwell's that runs now is stopped.")
    if principal.is_administrator:
        effects += _capacity_effects(window, stops)
    if pods:
        effects.append(f"Turnwell does not stop the {format_count(len(pods), 'unmanaged pod')} there.")
    return WindowImpact(window, effects, stops=stops, goes_on=goes_on, unmanaged=pods)


def _describe_stops(stops: list[Workload]) -> str:
    workloads = format_count(len(stops), "workload")
    owners = format_count(len({workload.requester_id for workload in stops}), "owner")
    verb = "is stopped" if len(stops) == 1 else "are stopped"
    non_preemptible = sum(not workload.preemptible for workload in stops)
    aside = f", {non_preemptible} of them not preemptible" if non_preemptible else ""
    return f"{workloads} of {owners} {verb} and queued again{aside}. The owners are told."


def _capacity_effects(window: Window, stops: list[Workload]) -> list[str]:
    if not window.nodes:
        return []
    state = empty_pool_state(window.pool, blocked=window.nodes)
    left = [node for node in state.nodes.values() if node.usable]
    room = sum(max(0, state.shapes.units_in(node.offered)) for node in left)
    effects = [f"That leaves pool {window.pool.name} {state.shapes.counted(room)}."]
    if room < state.promised:
        promised = state.shapes.shown(state.promised)
        effects.append(f"Its departments are guaranteed {promised}, so guarantees shrink in proportion.")
    for workload in stops:
        per_worker = state.shapes.size(workload.wanted).per_worker
        if sum(per_worker.copies_in(node.offered) for node in left) < workload.workers:
            effects.append(f"{workload.name} ({workload.key}) does not fit on the other nodes, and waits.")
    return effects


def _build_window(principal: Principal, spec: WindowSpec) -> Window:
    principal.require_administrator(_ADMINISTRATOR_ACTION)
    pool = Pool.objects.all().resolve(spec.pool, "pool") if spec.pool else None
    nodes = _find_nodes(spec.nodes, pool)
    pools_of_nodes = {node.pool for node in nodes if node.pool}
    if len(pools_of_nodes) > 1:
        names = " and ".join(sorted(other.name for other in pools_of_nodes))
        raise Invalid.at("pool", f"There are such nodes in {names}. Make a window for each pool, and name it.")
    pool = pool or next(iter(pools_of_nodes), None)
    if not pool:
        raise Invalid.at("nodes", "Name some nodes, or a whole pool.")
    pool.require_in_use("pool")
    if pool.windows.not_over().count() >= MAX_WINDOWS:
        raise Invalid.at("pool", f"{pool.name} has the limit of {MAX_WINDOWS:,} windows. End one first.")
    return Window(
        pool=pool,
        nodes=[node.name for node in nodes],
        drain=bool(nodes) if spec.drain is None else spec.drain,
        starts_at=resolve_start(spec.starts_at, spec.ends_at),
        ends_at=spec.ends_at,
        reason=spec.reason,
    )


def _find_nodes(names: Sequence[str], pool: Pool | None) -> list[Node]:
    """Without a pool, a name can find a node in each of several clusters."""
    rows = pool.nodes.all() if pool else Node.objects.exclude(pool=None)
    candidates = list(rows.select_related("pool").defer("labels"))
    by_name = defaultdict[str, list[Node]](list)
    for node in candidates:
        by_name[node.name.lower()].append(node)
    nodes = []
    for name in dict.fromkeys(name.lower() for name in names):
        if name not in by_name:
            raise Invalid.at("nodes", unknown_name_message("node", name, (node.name for node in candidates)))
        nodes += by_name[name]
    return nodes


def _attempts_in(window: Window) -> list[Attempt]:
    live = Attempt.objects.filter(cluster=window.pool.cluster_id, ended_at=None).order_by("pk")
    covered = [pk for pk, pool, nodes in live.values_list("pk", "pool", "nodes") if window.covers(pool, nodes)]
    return list(
        live.filter(pk__in=covered).select_related("workload__project", "workload__requester", "workload__pool")
    )


def _enqueue_affected(window: Window) -> None:
    for attempt in _attempts_in(window):
        enqueue_reconcile(attempt.pk)
