"""Prices with their dates, and corrections of what has been charged."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField, UtcTimeField
from quotas.models import Pool, PoolPrice
from quotas.services.prices import cancel_price, set_prices
from quotas.specs.prices import CorrectionSpec, PricesSpec
from tenants.auth.callers import principal_of
from tenants.models import Installation
from tenants.views.forms import SpecForm, handle_form
from turnwell.errors import NotFound
from workloads.accounting.reports.corrections import summarise_by_month
from workloads.models import Correction
from workloads.services.corrections import correct_prices, preview_correction

MAX_SHOWN = 200


class PricesForm(SpecForm):
    currency = TextField(
        "Currency", "It converts nothing. What has been charged keeps its currency.", example="USD", required=True
    )

    def __init__(self, request: HttpRequest, pools: list[Pool]) -> None:
        prices = {f"price-{pool.name}": pool.price for pool in pools}
        super().__init__(request, {"currency": Installation.objects.get().currency, **prices})
        for pool in pools:
            self.fields[f"price-{pool.name}"] = TextField(pool.name, path=f"prices.{pool.name}", example="none")
        self.fields["starts_at"] = UtcTimeField("Start", "Empty: now. Work keeps the price that it was admitted at.")
        self.merge_concurrent_edits()


class CorrectionForm(SpecForm):
    """Its first submission shows the totals, and one with the same values then saves."""

    replaces = TextField("", widget=forms.HiddenInput())
    pool = SelectField("Pool")
    since = UtcTimeField(
        "Work admitted from", "Empty: since the last change of price, or for a currency since the beginning."
    )
    until = UtcTimeField("And before", "Empty: up to now. A corrected price then stays today's.")
    price = TextField("The right price", "Or none, to leave those hours unpriced. Empty: only the currency was wrong.")
    currency = TextField("The right currency", "It converts nothing.", example="as it was")
    reason = TextField("Why", "Shown to whoever reads these totals.", example="A typing mistake")

    def document(self) -> dict[str, Any]:
        document = {name: value for name, value in super().document().items() if value is not None}
        return document | {"price": None} if document.get("price", "").lower() == "none" else document


def prices_page(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator("set prices")
    pools = list(Pool.objects.in_use().order_by("pk"))

    def act(document: dict[str, Any]) -> HttpResponse:
        entry = PricesSpec.parse(document)
        if entry.starts_at:  # the boxes that were left alone must not undo prices that are scheduled before then
            today = {pool.name: pool.price for pool in pools}
            changed = {name: price for name, price in entry.prices.items() if price != today[name]}
            entry = entry.model_copy(update={"prices": changed})
        set_prices(principal, entry)
        messages.success(request, "The prices are saved.")
        return redirect("/usage/prices/")

    return handle_form(
        request,
        PricesForm(request, pools),
        act,
        template="portal/prices.html",
        history=PoolPrice.objects.with_ends().order_by("pool", "-starts_at")[:MAX_SHOWN],
        corrections=Correction.objects.defer("changes").order_by("-pk")[:MAX_SHOWN],
        now=timezone.now(),
    )


@require_POST
def cancel_scheduled_price(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    cancel_price(principal, get_object_or_404(PoolPrice.objects.visible_to(principal), pk=pk))
    messages.success(request, "The scheduled price is cancelled.")
    return redirect("/usage/prices/")


def new_correction(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator("correct prices")
    form = CorrectionForm(request)
    wrong = _price_named(request.GET.get("replaces", ""))
    for name in ("pool", "since", "until") if wrong else ("replaces",):
        del form.fields[name]
    if not wrong:
        names = Pool.objects.order_by("pk").values_list("name", "name")
        form.fields["pool"].widget.choices = [*names, ("", "All, for a currency")]

    def act(document: dict[str, Any]) -> HttpResponse:
        entry = CorrectionSpec.parse(document)
        draft = preview_correction(principal, entry)
        if request.POST.get("previewed") == draft.detail:
            correction = correct_prices(principal, entry)
            messages.success(request, "The correction is saved.")
            return redirect(f"/usage/corrections/{correction.pk}/")
        return render(request, "portal/correction_form.html", {"form": form, "wrong": wrong} | _totals_of(draft))

    return handle_form(request, form, act, template="portal/correction_form.html", wrong=wrong)


def correction_page(request: HttpRequest, pk: str) -> HttpResponse:
    correction = get_object_or_404(Correction.objects.visible_to(principal_of(request)), pk=pk)
    return render(request, "portal/correction.html", _totals_of(correction))


def _price_named(key: str) -> PoolPrice | None:
    if not key:
        return None
    is_id = key.isascii() and key.isdigit() and len(key) < 18
    price = PoolPrice.objects.with_ends().filter(pk=key).first() if is_id else None
    if not price:
        raise NotFound("That price is not in the history any more. Choose it again under Prices.")
    return price


def _totals_of(correction: Correction) -> dict[str, Any]:
    totals = correction.totals
    return {
        "correction": correction,
        "months": summarise_by_month(totals),
        "totals": totals[:MAX_SHOWN],
        "left_out": len(totals[MAX_SHOWN:]),
    }
