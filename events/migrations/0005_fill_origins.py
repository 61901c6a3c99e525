"""Reads from the audit log who set each webhook's address, and starts a period of grace."""

from datetime import timedelta
from typing import Any

from django.db import migrations
from django.db.models import Q
from django.utils import timezone

GRACE = timedelta(days=30)


def fill_webhooks(apps: Any, schema_editor: Any) -> None:
    entries = apps.get_model("tenants", "AuditEntry").objects.filter(
        Q(new__has_key="url") | Q(new__has_key="url_secret"), action__in=["webhook.create", "webhook.update"]
    )
    makers = {
        (scope, name): maker for scope, name, maker in entries.order_by("pk").values_list("scope", "target", "account")
    }
    for webhook in apps.get_model("events", "Webhook").objects.all():
        webhook.made_by_id = makers.get((webhook.scope_id, webhook.name), webhook.owner_id)
        webhook.grace_until = timezone.now() + GRACE
        webhook.save(update_fields=["made_by", "grace_until"])


class Migration(migrations.Migration):
    dependencies = [("events", "0004_origins_of_credentials")]

    operations = [migrations.RunPython(fill_webhooks, migrations.RunPython.noop)]
