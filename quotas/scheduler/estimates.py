"""When waiting work would start, if nothing more arrives and all work runs to its time limit."""

from collections.abc import Collection

from quotas.scheduler.simulation import Simulation
from quotas.scheduler.state import PoolState

_EFFORT = 10_000  # lines looked at, over all the passes that one forecast may make
_MAX_STEPS = 300


def estimate_starts(pool: PoolState, now: float, returning: Collection[int] = ()) -> dict[int, float]:
    """Plays the pool forward, which uses it up. `returning` is stopping work that will queue again.

    Work without a time limit never ends here, so whatever waits for it has no estimate.
    """
    if not pool.queue or not (pool.timed_runs or pool.rules.min_runtime):
        return {}
    waiting, estimates = set(pool.queue), {}
    steps = min(_MAX_STEPS, _EFFORT // (1 + sum(len(project.lines) for project in pool.waiting.values())))
    simulation = Simulation()
    simulation.adopt(pool, now, returning)
    for step, moment in enumerate(simulation.steps(), start=1):
        for holding in simulation.started:
            if holding.request.id in waiting:
                waiting.remove(holding.request.id)
                estimates[holding.request.id] = moment
        if not waiting or step >= steps:
            break
    return estimates
