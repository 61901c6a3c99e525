"""The base view of resources that are either shared or the caller's own."""

from typing import Any

from django.db.models import Q

from tenants.api.filters import SCOPED_FILTERS, boolean_filter
from tenants.api.owned import OwnedViewSet
from turnwell.references import PERSONAL, SHARED, split_ownership
from turnwell.schema import Flag, Spec

SHARED_OR_PERSONAL_FILTERS = SCOPED_FILTERS.extended_with(
    personal=boolean_filter("Whether it is the caller's own.", Q(owner__isnull=False))
)


class _Ownership(Spec):
    personal: Flag


class SharedOrPersonalViewSet(OwnedViewSet):
    # The URL also takes personal.NAME and shared.NAME.

    def addressed_name(self) -> str:
        """A change can also say in its body whether it means the caller's own row or the shared one."""
        name = super().addressed_name()
        data = self.request.data if self.action == "partial_update" else None
        if isinstance(data, dict) and data.get("personal") is not None and not split_ownership(name)[0]:
            is_personal = _Ownership.parse({"personal": data["personal"]}).personal
            name = f"{PERSONAL if is_personal else SHARED}.{name}"
        return name

    def names_its_owner(self, name: str) -> bool:
        ownership, rest = split_ownership(self.kwargs["name"])
        return ownership == PERSONAL or super().names_its_owner(rest)

    def how_to_move(self, row: Any) -> str:
        return f"To move your own, call it {row.reference}." if row.is_personal else super().how_to_move(row)
