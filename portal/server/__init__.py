"""What the portal's long-lived processes are made of: the web server, the Celery worker and the sweep's task list.

Start at `portal/asgi.py` for a request, `celery_worker.py` for a task, and `periodic_tasks.py` for the sweep.
`portal/commands` starts these parts. This package may import any app.
"""
