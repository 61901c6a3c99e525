"""The API's views of things that are named within their project or department."""

from functools import partial
from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.base import NamedResource
from tenants.services.saving import Saving
from tenants.services.scopes import scope_of
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import NotFound
from turnwell.overlays import folded
from turnwell.references import DEPARTMENT, PROJECT, Reference


class OwnedResource(NamedResource):
    # Its address takes NAME or OWNER.NAME, and its `save` takes the `row` that the address has picked.

    lookup_value_regex = "[^/]+"

    def get_object(self) -> Any:
        """A bare name means the one in the place that a change's body gives. So only OWNER.NAME can move one."""
        name = self.addressed_name()
        rows = self.get_queryset()
        place = self._place_in_body()
        if not place or self.names_its_owner(name) or not rows.called(name).exists():
            return rows.fetch(name, self.noun)
        scope = scope_of(self.principal, ScopedSpec.parse(place))
        there = rows.filter(scope=scope)
        if there.called(name).exists():
            return there.fetch(name, self.noun)
        elsewhere = rows.called(name).order_by("pk").first()
        missing = f"There is no {self.noun} '{elsewhere.name}' in {scope.label}. Create one there."
        raise NotFound(f"{missing} {self.how_to_move(elsewhere)}")

    def addressed_name(self) -> str:
        return str(self.kwargs["name"])

    def names_its_owner(self, name: str) -> bool:
        return not Reference.parse(name).is_bare

    def how_to_move(self, row: Any) -> str:
        return f"To move the one of {row.scope.label}, call it {row.full_name}."

    def _place_in_body(self) -> dict[str, Any]:
        if self.action != "partial_update" or not isinstance(self.request.data, dict):
            return {}
        return {field: value for field, value in folded(self.request.data).items() if field in (PROJECT, DEPARTMENT)}

    def partial_update(self, request: Request, name: str) -> Response:
        row = self.get_object()
        save: Any = type(self).save
        return self.saved(partial(save, row=row), self.changes_to(row), Saving.UPDATE)
