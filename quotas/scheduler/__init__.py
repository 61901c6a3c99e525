"""The scheduler of one pool. It is pure: a `PoolState` and the time go in, and starts and preemptions come out.

It imports only the standard library and `turnwell.quantities`. `workloads/scheduling/` reads the state from the
database and writes the decisions back. All times here are in seconds.

The data: `state.py` has the pool, `tree.py` its departments and projects, `nodes.py` its nodes, and `work.py` the
requests, allocations, nominations and holds. `sizing.py` turns what a request names into a `Size` (`resources.py`).
Disk, a fabric's devices and any further resource of a node are counted in one way (`extras.py`).
A pool with MIG slices or replicas counts GPUs in a finer unit (`slices.py`, `slice_sizing.py`).

One scheduling cycle is `schedule` in `admission.py`:

1. `shares.py` fits the guarantees to the pool's capacity, and works out each branch's fair share.
2. A nominated request, for which an earlier cycle preempted victims, starts if its nodes have come free.
3. `hold_grants.py` holds nodes for large requests that have waited long. `holds.py` says who may backfill them.
4. `fair_order.py` decides which project goes next. Work within a guarantee is tried first, then work that would
   borrow or is charged nothing, then work that prefers another pool. `prospects.py` skips what has no chance, and
   `turns.py` decides whose request of a project goes next. Of requests that are alike, only the first is tried.
5. A request starts if `limits.py` finds quota for it and `placement.py` finds nodes. `pinned_work.py` keeps work that
   is neither charged nor preemptible out of the way of GPUs. `stranding.py` ranks the nodes, by the pool's `mix.py`.
6. Otherwise `preemption.py` tries to make room. `preemption_rights.py` says whom the request may preempt,
   `preemption_candidates.py` where those run, and `victims.py` chooses the victims, with the costs and floors in
   `preemption_plan.py`. The victims are stopped, and the request is nominated to their nodes.
7. As a last resort for guaranteed work, `moves.py` plans to move other work too, with `move_candidates.py`,
   `move_plan.py` and `packing.py`. Moved work is stopped like a victim, and room is kept for it elsewhere.
8. Steps 2 to 7 repeat, for a few rounds at most, while a round has opened up new possibilities.

A part of a GPU joins one that its project shares (`shared_gpus.py`), or opens a free one. `gpu_sharing.py` counts each
such GPU once against its node and its project's quota, and `part_demand.py` counts the parts that wait. For a part,
`part_admission.py` does steps 5 and 6, with `part_placement.py` and `join_victims.py`. To every other search for
victims or moves, the sharers of a GPU are one allocation, which `shared_victims.py` takes apart again.

In a pool with levels (`topology.py`), `fewest_domains.py` chooses a gang's nodes, and the files named `domain_*.py`
keep it together through holds, preemption and moves.

Outside the cycle, `reasons.py` explains why work waits, and `obstacles.py` why a guarantee does. `borrowing.py` keeps
the history for long-run fairness, and `simulation.py` runs cycles through time, for replays and for the start times in
`estimates.py`.
"""
