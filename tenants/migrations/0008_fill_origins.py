"""Reads from the audit log who made each credential and which addresses people had, and starts a period of grace."""

from datetime import timedelta
from typing import Any

from django.db import migrations
from django.utils import timezone

GRACE = timedelta(days=30)


def fill_service_accounts(apps: Any, schema_editor: Any) -> None:
    entries = apps.get_model("tenants", "AuditEntry").objects.filter(action="service-account.create")
    makers = dict(entries.values_list("target", "account"))
    for account in apps.get_model("tenants", "Account").objects.filter(kind="service"):
        account.made_by_id = makers.get(account.name)
        account.sponsor_id = account.answers_to_id or account.made_by_id
        account.grace_until = timezone.now() + GRACE
        account.save(update_fields=["made_by", "sponsor", "grace_until"])


def fill_tokens(apps: Any, schema_editor: Any) -> None:
    entries = apps.get_model("tenants", "AuditEntry").objects.filter(action="token.create").order_by("-pk")
    for token in apps.get_model("tenants", "Token").objects.select_related("account"):
        account = token.account
        if account.kind == "person":
            token.made_by_id = account.pk
        else:
            earlier = entries.filter(target=token.name, new__account=account.name, at__lte=token.created_at)
            token.made_by_id = earlier.values_list("account", flat=True).first()
        if token.made_by_id not in (None, account.pk, account.sponsor_id):
            token.sponsor_id = token.made_by_id
            token.grace_until = timezone.now() + GRACE
        token.save(update_fields=["made_by", "sponsor", "grace_until"])


def fill_former_addresses(apps: Any, schema_editor: Any) -> None:
    people = apps.get_model("tenants", "Account").objects.filter(kind="person")
    holders = {name.lower(): key for name, key in people.values_list("name", "pk")}
    taken = set(holders)
    used = set(people.exclude(last_login=None).values_list("pk", flat=True))
    for model in "Identity", "Token":
        used.update(apps.get_model("tenants", model).objects.values_list("account", flat=True))
    changes = apps.get_model("tenants", "AuditEntry").objects.filter(action="person.update", old__has_key="name")
    for change in changes.order_by("-pk"):
        account_id = holders.pop(change.new["name"].lower(), None)
        if not account_id:
            continue
        address = change.old["name"].lower()
        holders[address] = account_id
        if address not in taken and account_id in used:
            taken.add(address)
            apps.get_model("tenants", "FormerAddress").objects.update_or_create(
                address=address, defaults={"account_id": account_id, "changed_at": change.at}
            )


def fill_lapse_grace(apps: Any, schema_editor: Any) -> None:
    without_lapsing = apps.get_model("tenants", "Installation").objects.filter(keys_lapse_after=None)
    without_lapsing.update(lapse_grace_until=timezone.now() + GRACE)


class Migration(migrations.Migration):
    dependencies = [("tenants", "0007_origins_of_credentials")]

    operations = [
        migrations.RunPython(fill, migrations.RunPython.noop)
        for fill in (fill_service_accounts, fill_tokens, fill_former_addresses, fill_lapse_grace)
    ]
