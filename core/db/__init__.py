"""Named locks, leader election, care of the connection pool, and hand-written SQL for the busiest queries.

Start with `locks.py`. Production uses PostgreSQL's advisory locks; the demo's SQLite serves one process, and needs
only locks between threads. This package may import `turnwell`, and no app.
"""
