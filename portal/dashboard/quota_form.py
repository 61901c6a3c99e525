"""One quota, edited in its row of the dashboard."""

from typing import Any, Self

from django.contrib import messages
from django.db import transaction
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from core.http.form_fields import TextField
from portal.preview.comparison import Comparison, Preview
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
    preview: Preview | None = None

    def __init__(self, request: HttpRequest) -> None:
        """The address names it, as `edit=KIND:NAME:POOL`."""
        self.principal = principal = principal_of(request)
        kind, name, pool, *_ = *request.GET.get("edit", "").split(":"), "", ""
        scopes = Scope.objects.visible_to(principal).exclude(parent=None).filter(kind=kind)
        self.scope = scopes.fetch(name, "department or project")
        self.pool = Pool.objects.visible_to(principal).fetch(pool)
        assert self.scope.parent
        self.parent = self.scope.parent
        principal.require(Permission.ORGANISE, self.parent)
        if not (quota := Quota.objects.filter(scope=self.scope, pool=self.pool).first()):
            raise NotFound(f"{self.scope.name} has no quota in {self.pool.name} any more.")
        super().__init__(request, quota_form_values(quota))
        self.guaranteed, self.aliases = quota.guaranteed, {"quota": "guaranteed"}
        for column, default in QUOTA_COLUMNS.items():
            self.fields[column] = TextField(
                column.capitalize(), path=f"quota.{self.pool.name}.{column}", example=default
            )
            self.fields[column].widget.attrs |= {"inputmode": "numeric", "autofocus": column == "guaranteed"}
        self.merge_concurrent_edits()
        elsewhere = request.GET.copy()
        del elsewhere["edit"]
        self.back = f"/dashboard/?{elsewhere.urlencode()}".rstrip("?")

    def is_for(self, scope: Scope, pool: Pool) -> bool:
        return (scope, pool) == (self.scope, self.pool)

    def what_is_left(self) -> str:
        """In its parent, with what has been typed."""
        quotas = self.pool.quotas.filter(scope__archived=False)
        others = quotas.filter(scope__parent=self.parent).exclude(scope=self.scope)
        given = others.aggregate(total=Sum("guaranteed", default=0))["total"]
        if above := quotas.filter(scope=self.parent).first():
            has, owner = above.guaranteed, f"{self.parent.name} is guaranteed"
        else:
            has, owner = empty_pool_state(self.pool).capacity, f"Pool {self.pool.name} has"
        typed = str(self["guaranteed"].value() or 0).strip()
        own = int(typed) if typed.isascii() and typed.isdigit() and len(typed) < 10 else self.guaranteed
        left = f"leaves {has - given - own}" if own <= has - given else f"is {own + given - has} too many"
        spare = self._temporary_to_give() if above else 0
        if 0 < own + given - has <= spare:
            left = f"is {has - given} for good, and {own + given - has} until the department's temporary quota ends"
        return f"{owner} {has}, and the others in it have {given}. A guarantee of {own} {left}."

    def what_is_temporary(self) -> list[str]:
        rows = self.pool.temporary_quotas.active().filter(scope__in=[self.scope, self.parent]).with_related()
        return [f"{row.scope.name} has {row.addition} {row.until}." for row in rows.order_by("scope__path", "ends_at")]

    def _temporary_to_give(self) -> int:
        held = self.pool.temporary_quotas.active()
        given = held.filter(scope__parent=self.parent).exclude(scope=self.scope, is_passed_on=True)
        return held.filter(scope=self.parent).total() - given.total()

    def save(self) -> HttpResponse | None:
        def act(document: dict[str, Any]) -> HttpResponse:
            self._apply(document)
            messages.success(self.request, f"The quota of {self.scope.name} in {self.pool.name} is saved.")
            return redirect(self.back)

        return self.run_action(act)

    def previewed(self) -> Self:
        def act(document: dict[str, Any]) -> HttpResponse:
            comparison = Comparison(self.principal, Risk.WORK)
            self._apply(document)
            self.preview = comparison.preview()
            transaction.set_rollback(True)
            return HttpResponse()

        self.run_action(act)
        return self

    def _apply(self, document: dict[str, Any]) -> None:
        kind = ProjectSpec if self.scope.kind == Scope.Kind.PROJECT else DepartmentSpec
        save_branch(self.principal, kind.parse(document | {"name": self.scope.name}), SaveMode.UPDATE)
