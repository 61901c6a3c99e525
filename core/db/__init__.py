"""Coordination through the database: named locks, leader election, and care of the connection pool.

Start with `locks.py`. Production uses PostgreSQL's advisory locks; the demo's SQLite serves one process, and needs
only locks between threads. This package may import `turnwell`, and no app.
"""
