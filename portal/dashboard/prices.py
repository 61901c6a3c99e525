"""The views that set and schedule prices, and that correct what has been charged."""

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

MAX_ROWS = 200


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
    """The first submission shows the totals that would change. A second one with the same values saves."""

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
        """An empty field is left out, which keeps that value. The word `none` removes the price."""
        document = {name: value for name, value in super().document().items() if value is not None}
        if document.get("price", "").lower() == "none":
            document["price"] = None
        return document


def edit_prices(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator("set prices")
    pools = list(Pool.objects.in_use().order_by("pk"))

    def save(document: dict[str, Any]) -> HttpResponse:
        spec = PricesSpec.parse(document)
        if spec.starts_at:
            # A field that was left alone holds today's price, which must not undo one that is scheduled before then.
            current_prices = {pool.name: pool.price for pool in pools}
            changed_prices = {name: price for name, price in spec.prices.items() if price != current_prices[name]}
            spec = spec.model_copy(update={"prices": changed_prices})
        set_prices(principal, spec)
        messages.success(request, "The prices are saved.")
        return redirect("prices")

    return handle_form(
        request,
        PricesForm(request, pools),
        save,
        template="portal/prices.html",
        history=PoolPrice.objects.with_ends().order_by("pool", "-starts_at")[:MAX_ROWS],
        corrections=Correction.objects.defer("changes").order_by("-pk")[:MAX_ROWS],
        now=timezone.now(),
    )


@require_POST
def cancel_scheduled_price(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    cancel_price(principal, get_object_or_404(PoolPrice.objects.visible_to(principal), pk=pk))
    messages.success(request, "The scheduled price is cancelled.")
    return redirect("prices")


def new_correction(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator("correct prices")
    form = CorrectionForm(request)
    wrong_price = _find_price(request.GET.get("replaces", ""))
    if wrong_price:  # the price's row already says which pool and period are meant
        for name in "pool", "since", "until":
            del form.fields[name]
    else:
        del form.fields["replaces"]
        pool_choices = Pool.objects.order_by("pk").values_list("name", "name")
        form.fields["pool"].widget.choices = [*pool_choices, ("", "All, for a currency")]
    template = "portal/correction_form.html"

    def preview_or_save(document: dict[str, Any]) -> HttpResponse:
        spec = CorrectionSpec.parse(document)
        draft = preview_correction(principal, spec)
        if request.POST.get("previewed") != draft.detail:
            return render(request, template, {"form": form, "wrong_price": wrong_price} | _totals_context(draft))
        correction = correct_prices(principal, spec)
        messages.success(request, "The correction is saved.")
        return redirect("correction", correction.pk)

    return handle_form(request, form, preview_or_save, template=template, wrong_price=wrong_price)


def correction_detail(request: HttpRequest, pk: str) -> HttpResponse:
    correction = get_object_or_404(Correction.objects.visible_to(principal_of(request)), pk=pk)
    return render(request, "portal/correction.html", _totals_context(correction))


def _find_price(price_id: str) -> PoolPrice | None:
    if not price_id:
        return None
    is_valid_id = price_id.isascii() and price_id.isdigit() and len(price_id) < 18
    price = PoolPrice.objects.with_ends().filter(pk=price_id).first() if is_valid_id else None
    if not price:
        raise NotFound("That price is not in the history any more. Choose it again under Prices.")
    return price


def _totals_context(correction: Correction) -> dict[str, Any]:
    totals = correction.totals
    return {
        "correction": correction,
        "months": summarise_by_month(totals),
        "totals": totals[:MAX_ROWS],
        "omitted_count": len(totals[MAX_ROWS:]),
    }
