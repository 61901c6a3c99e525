"""Connects the pure scheduler in `quotas.scheduler` to the database.

Start with `cycle.py`, which runs a scheduling cycle. `snapshot.py` reads the pool for it, `live_snapshot.py` keeps that
up to date from `journal.py`, and `decisions.py` writes the result. `queue_status.py` records reasons and places.

Inside `workloads`, this package may import `accounting`, `storage`, `lifecycle` and the layers below them.
"""
