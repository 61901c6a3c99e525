"""Stores each session under a digest of its key, so that nobody is signed out by the upgrade."""

import hashlib
from typing import Any

from django.db import migrations

DIGEST_LENGTH = 40  # Django's own keys have 32 characters


def hash_keys(apps: Any, schema_editor: Any) -> None:
    sessions = apps.get_model("sessions", "Session").objects
    for key in list(sessions.values_list("session_key", flat=True)):
        if len(key) != DIGEST_LENGTH:
            digest = hashlib.sha256(key.encode()).hexdigest()[:DIGEST_LENGTH]
            sessions.filter(session_key=key).update(session_key=digest)


class Migration(migrations.Migration):
    dependencies = [("sessions", "0001_initial"), ("tenants", "0009_repeated_refusals")]

    operations = [migrations.RunPython(hash_keys, migrations.RunPython.noop)]
