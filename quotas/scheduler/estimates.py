"""When waiting work would start, if nothing more arrives and all work runs to its time limit."""

from collections.abc import Collection

from quotas.scheduler.simulation import Simulation
from quotas.scheduler.state import PoolState

_MAX_CLASSES_TRIED = 10_000  # equivalence classes, summed over all the cycles of one forecast
_MAX_STEPS = 300


def estimate_starts(pool: PoolState, now: float, returning: Collection[int] = ()) -> dict[int, float]:
    """Plays the pool forward, which leaves `pool` unfit for anything else.

    `returning` is stopping work that will queue again. Work without a time limit never ends here, so whatever waits
    for it has no estimate.
    """
    if not pool.queue or not (pool.running_with_time_limit or pool.rules.min_runtime):
        return {}
    waiting = set(pool.queue)
    class_count = sum(len(project.equivalence_classes) for project in pool.waiting_projects.values())
    max_steps = min(_MAX_STEPS, _MAX_CLASSES_TRIED // (1 + class_count))
    simulation = Simulation()
    simulation.resume_from(pool, now, returning)
    estimates = {}
    for step, moment in enumerate(simulation.steps(), start=1):
        for allocation in simulation.started:
            if allocation.request.id in waiting:
                waiting.remove(allocation.request.id)
                estimates[allocation.request.id] = moment
        if not waiting or step >= max_steps:
            break
    return estimates
