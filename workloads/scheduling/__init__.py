"""Connects the pure scheduler in `quotas.scheduler` to the database.

Start with `cycle.py`, which runs a scheduling cycle and writes its decisions, and then `snapshot.py`, which reads the
pool for it. Inside `workloads`, this package may import `accounting`, `storage`, `lifecycle` and the layers below them.
"""
