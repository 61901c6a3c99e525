"""Draining nodes and pausing pools, now or in a window."""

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
_WHY = "drain nodes and pause pools"


@dataclass(frozen=True)
class WindowImpact:
    """Of a window, on what is there now and the reader may see."""

    window: Window
    effects: list[str]
    stops: list[Workload]
    goes_on: list[Workload]  # it is not drained, or its time limit ends before
    unmanaged: list[UnmanagedPod]


def preview_window(principal: Principal, entry: WindowSpec) -> WindowImpact:
    return impact_of(principal, _window(principal, entry))


@transaction.atomic
def open_window(principal: Principal, entry: WindowSpec) -> Window:
    principal.require_administrator(_WHY)
    locks.lock(locks.SITE)  # so that no pass is placing work there
    window = _window(principal, entry)
    create_timed_change(principal, window, nodes=window.nodes, drain=window.drain)
    _wake(window)
    return window


@transaction.atomic
def end_window(principal: Principal, window: Window) -> Window:
    principal.require_administrator(_WHY)
    end_timed_change(principal, window)
    _wake(window)
    return window


def impact_of(principal: Principal, window: Window) -> WindowImpact:
    if window.is_over:
        return WindowImpact(window, [], [], [], [])
    visible = Workload.objects.visible_to(principal)
    attempts = _attempts_in(window)
    shown = set(visible.filter(pk__in=[each.workload_id for each in attempts]).values_list("pk", flat=True))
    stops, goes_on = (
        [each.workload for each in attempts if each.workload_id in shown and is_stopped_by(each, window) == wanted]
        for wanted in (True, False)
    )
    pods = [
        pod
        for pod in visible_unmanaged_pods(principal)
        if pod.pool == window.pool and window.covers(pod.pool.pk, [pod.node])
    ]
    effects = [window.description]
    if stops:
        verb = "is stopped" if len(stops) == 1 else "are stopped"
        fixed = sum(not each.preemptible for each in stops)
        owners = format_count(len({each.requester_id for each in stops}), "owner")
        effects.append(
            f"{format_count(len(stops), 'workload')} of {owners} "
            f"{verb} and queued again{f', {fixed} of them not preemptible' if fixed else ''}. The owners are told."
        )
    elif principal.is_administrator:
        effects.append("Nothing of Turnwell's that runs now is stopped.")
    if principal.is_administrator:
        effects += _room(window, stops)
    if pods:
        effects.append(f"Turnwell does not stop the {format_count(len(pods), 'unmanaged pod')} there.")
    return WindowImpact(window, effects, stops, goes_on, pods)


def _room(window: Window, stops: list[Workload]) -> list[str]:
    if not window.nodes:
        return []
    state = empty_pool_state(window.pool, blocked=window.nodes)
    left = [node for node in state.nodes.values() if node.usable]
    room = sum(max(0, state.shapes.units_in(node.offered)) for node in left)
    effects = [f"That leaves pool {window.pool.name} {format_count(room, state.shapes.unit)}."]
    if room < state.promised:
        effects.append(f"Its departments are guaranteed {state.promised}, so guarantees shrink in proportion.")
    for workload in stops:
        each = state.shapes.size(workload.wanted).each
        if sum(each.copies_in(node.offered) for node in left) < workload.workers:
            effects.append(f"{workload.name} ({workload.key}) does not fit on the other nodes, and waits.")
    return effects


def _window(principal: Principal, entry: WindowSpec) -> Window:
    principal.require_administrator(_WHY)
    pool = Pool.objects.all().resolve(entry.pool, "pool") if entry.pool else None
    candidates = list((pool.nodes if pool else Node.objects).exclude(pool=None).select_related("pool").defer("labels"))
    by_name: dict[str, list[Node]] = {}
    for node in candidates:
        by_name.setdefault(node.name.lower(), []).append(node)
    nodes = []
    for name in dict.fromkeys(name.lower() for name in entry.nodes):
        if name not in by_name:
            raise Invalid.at("nodes", unknown_name_message("node", name, (node.name for node in candidates)))
        nodes += by_name[name]
    if len(pools := {node.pool for node in nodes if node.pool}) > 1:
        names = " and ".join(sorted(each.name for each in pools))
        raise Invalid.at("pool", f"There are such nodes in {names}. Make a window for each pool, and name it.")
    if not (pool := pool or next(iter(pools), None)):
        raise Invalid.at("nodes", "Name some nodes, or a whole pool.")
    pool.require_in_use("pool")
    if pool.windows.not_over().count() >= MAX_WINDOWS:
        raise Invalid.at("pool", f"{pool.name} has the limit of {MAX_WINDOWS:,} windows. End one first.")
    return Window(
        pool=pool,
        nodes=[node.name for node in nodes],
        drain=bool(nodes) if entry.drain is None else entry.drain,
        starts_at=resolve_start(entry.starts_at, entry.ends_at),
        ends_at=entry.ends_at,
        reason=entry.reason,
    )


def _attempts_in(window: Window) -> list[Attempt]:
    live = Attempt.objects.filter(cluster=window.pool.cluster_id, ended_at=None).order_by("pk")
    covered = [pk for pk, pool, nodes in live.values_list("pk", "pool", "nodes") if window.covers(pool, nodes)]
    return list(
        live.filter(pk__in=covered).select_related("workload__project", "workload__requester", "workload__pool")
    )


def _wake(window: Window) -> None:
    for attempt in _attempts_in(window):
        enqueue_reconcile(attempt.pk)
