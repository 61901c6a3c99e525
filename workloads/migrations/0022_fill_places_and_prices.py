"""Writes into each attempt what reports used to look up, so that they give the same totals from now on."""

from datetime import UTC, datetime
from typing import Any

from django.db import migrations
from django.db.models import OuterRef, Subquery
from django.utils import timezone

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)


def fill(apps: Any, schema_editor: Any) -> None:
    installation = apps.get_model("tenants", "Installation").objects.first()
    if not installation:
        return
    attempts = apps.get_model("workloads", "Attempt").objects.order_by()
    path = apps.get_model("tenants", "Scope").objects.filter(pk=OuterRef("project")).values("path")
    attempts.update(path=Subquery(path), currency=installation.currency)
    for pool in apps.get_model("quotas", "Pool").objects.all():
        own = attempts.filter(pool=pool)
        if pool.price is not None or pool.earlier_price is not None:
            record_prices(apps, pool, own, installation.currency)
        if pool.earlier_price is None:
            own.filter(price=None).update(currency="")
        else:
            own.filter(price=None).update(price=pool.earlier_price)
    apps.get_model("workloads", "Spending").objects.all().delete()


def record_prices(apps: Any, pool: Any, attempts: Any, currency: str) -> None:
    """A price is taken to have started with the first attempt that was charged it."""
    dated: list[tuple[datetime, float | None]] = []
    charged = attempts.exclude(price=None).order_by("admitted_at").values_list("admitted_at", "price")
    for admitted_at, price in charged.iterator():
        if not dated or dated[-1][1] != price:
            dated.append((admitted_at, price))
    if not dated or dated[-1][1] != pool.price:
        dated.append((timezone.now(), pool.price))
    prices = apps.get_model("quotas", "PoolPrice").objects
    for starts_at, amount in [(BEGINNING, pool.earlier_price), *dated]:
        values = {"amount": amount, "currency": "" if amount is None else currency}
        prices.update_or_create(pool=pool, starts_at=starts_at, defaults=values)


class Migration(migrations.Migration):
    dependencies = [("workloads", "0021_attempts_keep_their_place")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
