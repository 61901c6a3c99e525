"""Plumbing that every app shares. It has no models, and may import only `turnwell`, never an app.

`db/` has locks and leader election, `tasks/` enqueues Celery tasks and runs periodic ones, `http/` and `outbound/` help
with incoming and outgoing requests, and `storage/` keeps the portal's files. Start with `db/locks.py` and
`tasks/enqueueing.py`, which most services use.
"""
