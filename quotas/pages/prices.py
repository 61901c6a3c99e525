from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from quotas.entries import Currency, PoolEntry
from quotas.models import Pool
from quotas.services.pools import save_pool
from tenants.callers import principal_of
from tenants.models import Installation
from tenants.pages.forms import EntryForm, Text, form_page
from tenants.services.installation import change_installation
from tenants.services.saving import Saving
from turnwell.errors import Problems
from turnwell.schema import Entry


class _Money(Entry):
    currency: Currency


class PricesForm(EntryForm):
    currency = Text("Currency", "Changing it converts nothing.", example="USD", required=True)

    def __init__(self, request: HttpRequest, pools: list[Pool]) -> None:
        prices = {f"price-{pool.name}": pool.price for pool in pools}
        super().__init__(request, {"currency": Installation.objects.get().currency, **prices})
        for pool in pools:
            self.fields[f"price-{pool.name}"] = Text(pool.name, path=f"pools.{pool.name}.price", example="none")
        self.keep_others_changes()


def prices_page(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator("set prices")

    def act(document: dict[str, Any]) -> HttpResponse:
        problems = Problems()
        with problems.under():
            change_installation(
                principal, "currency", currency=_Money.parse({"currency": document["currency"]}).currency
            )
        for name, values in document.get("pools", {}).items():
            with problems.under(f"pools.{name}"):
                save_pool(principal, PoolEntry.parse({"name": name, **values}), Saving.UPDATE)
        problems.refuse()
        messages.success(request, "The prices are saved.")
        return redirect("/usage/")

    lead = "Of one GPU for an hour, or of one CPU in a pool without GPUs. Work keeps the price that it began with."
    form = PricesForm(request, list(Pool.objects.order_by("pk")))
    return form_page(request, form, act, title="Prices", lead=lead, button="Save", back="/usage/")
