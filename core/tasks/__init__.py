"""Background work: enqueueing Celery tasks, and running periodic tasks in threads.

The database holds what has to be done, and a message only tells a worker which row to look at. Start with
`enqueueing.py`, or with `runner.py` for periodic tasks. This package may import `core.db`, and no app.
"""
