"""The Celery application."""

import os

from celery import Celery

# Celery would let these environment variables override the settings.
for _name in "CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND":
    os.environ.pop(_name, None)
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

app = Celery("turnwell", include=["workloads.tasks", "experiments.tasks", "events.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
