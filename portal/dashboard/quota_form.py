"""The form that edits one quota in its row of the dashboard, with a live preview."""

from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from core.http.form_fields import TextField
from portal.preview.comparison import ChangePreview, Comparison
from quotas.models import Pool, Quota
from quotas.selectors.pool_state import empty_pool_state
from quotas.services.branches import save_branch
from quotas.specs.branches import DepartmentSpec, ProjectSpec
from quotas.views.branch_form import QUOTA_COLUMNS, quota_form_values
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services.saving import SaveMode
from tenants.views.forms import SpecForm
from turnwell.errors import NotFound
from turnwell.previews import Risk


class QuotaForm(SpecForm):
    preview: ChangePreview | None = None

    def __init__(self, request: HttpRequest) -> None:
        """The query parameter `edit=KIND:NAME:POOL` says which quota is edited."""
        principal = principal_of(request)
        self.principal = principal
        kind, _, rest = request.GET.get("edit", "").partition(":")
        name, _, rest = rest.partition(":")
        pool_name = rest.partition(":")[0]
        scopes = Scope.objects.visible_to(principal).exclude(parent=None).filter(kind=kind)
        self.scope = scopes.fetch(name, "department or project")
        self.pool = Pool.objects.visible_to(principal).fetch(pool_name)
        assert self.scope.parent
        self.parent = self.scope.parent
        principal.require(Permission.ORGANISE, self.parent)
        quota = Quota.objects.filter(scope=self.scope, pool=self.pool).first()
        if not quota:
            raise NotFound(f"{self.scope.name} has no quota in {self.pool.name} any more.")
        super().__init__(request, quota_form_values(quota))
        self.saved_guarantee = quota.guaranteed
        self.aliases = {"quota": "guaranteed"}
        for column, default in QUOTA_COLUMNS.items():
            self.fields[column] = TextField(
                column.capitalize(), path=f"quota.{self.pool.name}.{column}", example=default
            )
            self.fields[column].widget.attrs |= {"inputmode": "numeric", "autofocus": column == "guaranteed"}
        self.merge_concurrent_edits()
        query = request.GET.copy()
        del query["edit"]
        self.return_url = f"{reverse('dashboard')}?{query.urlencode()}".rstrip("?")

    def describe_remainder(self) -> str:
        """Says how much of the parent's guarantee, or of the pool, the typed guarantee would leave."""
        quotas = self.pool.quotas.filter(scope__archived=False, scope__has_ended=False)
        sibling_quotas = quotas.filter(scope__parent=self.parent).exclude(scope=self.scope)
        given_to_siblings = sibling_quotas.aggregate(total=Sum("guaranteed", default=0))["total"]
        parent_quota = quotas.filter(scope=self.parent).first()
        if parent_quota:
            total = parent_quota.guaranteed
            source = f"{self.parent.name} is guaranteed {total}"
            spare_temporary = self._spare_temporary_quota()
        else:
            state = empty_pool_state(self.pool)
            total = state.healthy_capacity // state.shapes.scale  # a guarantee is whole GPUs
            source = f"Pool {self.pool.name} has {total}"
            spare_temporary = 0
        guarantee = self._typed_guarantee()
        available = total - given_to_siblings
        excess = guarantee - available
        if excess <= 0:
            outcome = f"leaves {-excess}"
        elif excess <= spare_temporary:
            outcome = f"is {available} for good, and {excess} until the department's temporary quota ends"
        else:
            outcome = f"is {excess} too many"
        return f"{source}, and the others in it have {given_to_siblings}. A guarantee of {guarantee} {outcome}."

    def describe_temporary_quotas(self) -> list[str]:
        rows = self.pool.temporary_quotas.active().filter(scope__in=[self.scope, self.parent]).with_related()
        return [f"{row.scope.name} has {row.addition} {row.until}." for row in rows.order_by("scope__path", "ends_at")]

    def save(self) -> HttpResponse | None:
        """Returns the redirect after a valid POST, and otherwise None."""

        def save_and_redirect(document: dict[str, Any]) -> HttpResponse:
            self._save_quota(document)
            messages.success(self.request, f"The quota of {self.scope.name} in {self.pool.name} is saved.")
            return redirect(self.return_url)

        return self.run_action(save_and_redirect)

    def run_preview(self) -> None:
        """Sets `preview`, or the form's errors. Nothing is saved."""

        def save_and_roll_back(document: dict[str, Any]) -> HttpResponse:
            comparison = Comparison(self.principal, Risk.WORK)
            self._save_quota(document)
            self.preview = comparison.preview()
            transaction.set_rollback(True)
            return HttpResponse()

        self.run_action(save_and_roll_back)

    def _typed_guarantee(self) -> int:
        """Falls back to the saved guarantee while the field holds no number."""
        text = str(self["guaranteed"].value() or 0).strip()
        is_number = text.isascii() and text.isdigit() and len(text) < 10
        return int(text) if is_number else self.saved_guarantee

    def _spare_temporary_quota(self) -> int:
        """How much of the parent's temporary quota it could still pass on to this scope."""
        active = self.pool.temporary_quotas.active()
        given = active.filter(scope__parent=self.parent).exclude(scope=self.scope, is_passed_on=True)
        return active.filter(scope=self.parent).total() - given.total()

    def _save_quota(self, document: dict[str, Any]) -> None:
        spec_class = ProjectSpec if self.scope.kind == Scope.Kind.PROJECT else DepartmentSpec
        save_branch(self.principal, spec_class.parse(document | {"name": self.scope.name}), SaveMode.UPDATE)
