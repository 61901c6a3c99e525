"""The base view of resources that are named within their project or department."""

from functools import partial
from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.base import NamedViewSet
from tenants.services.saving import SaveMode
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import NotFound
from turnwell.overlays import lowercase_keys
from turnwell.references import DEPARTMENT, PROJECT, Reference


class OwnedViewSet(NamedViewSet):
    # The URL takes NAME or OWNER.NAME. On an update, `save` also gets the `row` that the URL has picked.

    lookup_value_regex = "[^/]+"

    def get_object(self) -> Any:
        """In an update, a bare name means the row in the scope that the body names. So only OWNER.NAME can move one."""
        name = self.addressed_name()
        rows = self.get_queryset()
        scope_fields = self._scope_fields_in_body()
        if not scope_fields or self.names_its_owner(name) or not rows.called(name).exists():
            return rows.fetch(name, self.noun)
        scope = resolve_scope(self.principal, ScopedSpec.parse(scope_fields))
        rows_in_scope = rows.filter(scope=scope)
        if rows_in_scope.called(name).exists():
            return rows_in_scope.fetch(name, self.noun)
        namesake = rows.called(name).order_by("pk").first()
        missing = f"There is no {self.noun} '{namesake.name}' in {scope.label}. Create one there."
        raise NotFound(f"{missing} {self.how_to_move(namesake)}")

    def partial_update(self, request: Request, name: str) -> Response:
        row = self.get_object()
        save: Any = type(self).save
        return self.save_and_respond(partial(save, row=row), self.parse_changes(row), SaveMode.UPDATE)

    def addressed_name(self) -> str:
        return str(self.kwargs["name"])

    def names_its_owner(self, name: str) -> bool:
        return not Reference.parse(name).is_bare

    def how_to_move(self, row: Any) -> str:
        return f"To move the one of {row.scope.label}, call it {row.full_name}."

    def _scope_fields_in_body(self) -> dict[str, Any]:
        if self.action != "partial_update" or not isinstance(self.request.data, dict):
            return {}
        return {
            field: value for field, value in lowercase_keys(self.request.data).items() if field in (PROJECT, DEPARTMENT)
        }
