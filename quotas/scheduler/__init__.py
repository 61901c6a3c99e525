"""The scheduler of one pool. It is pure: a `PoolState` and the time go in, and starts and preemptions come out.

It imports only the standard library and `turnwell.quantities`. `workloads/scheduling/` reads the state from the
database and writes the decisions back. All times here are in seconds.

The data: `state.py` has the pool, `tree.py` its departments and projects, `nodes.py` its nodes, and `work.py` the
requests, allocations, nominations and holds. `sizing.py` turns what a request names into a `Size` (`resources.py`).

One scheduling cycle is `schedule` in `admission.py`:

1. `shares.py` fits the guarantees to the pool's capacity, and works out each branch's fair share.
2. A nominated request, for which an earlier cycle preempted victims, starts if its nodes have come free.
3. `hold_grants.py` holds nodes for large requests that have waited long. `holds.py` says who may backfill them.
4. `fair_order.py` decides which project goes next. Work within a guarantee is tried first, then work that would
   borrow, then work that prefers another pool. Of requests that are alike, only the oldest is tried.
5. A request starts if `limits.py` finds quota for it and `placement.py` finds nodes.
6. Otherwise `preemption.py` tries to make room. `preemption_rights.py` says whom the request may preempt,
   `preemption_candidates.py` where those run, and `victims.py` chooses the victims, with the costs and floors in
   `preemption_plan.py`. The victims are stopped, and the request is nominated to their nodes.
7. Steps 2 to 6 repeat, for a few rounds at most, while a round has opened up new possibilities.

Outside the cycle, `reasons.py` explains why work waits, `borrowing.py` keeps the history for long-run fairness, and
`simulation.py` runs cycles through time, for replays and for the start times in `estimates.py`.
"""
