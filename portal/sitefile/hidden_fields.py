"""The fields that a check does not compare, since its answer would confirm a guess at what the caller may not read."""

from functools import cached_property
from typing import Any

from tenants.auth.contents import with_values_hidden
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account

_OPEN_SECTIONS = "departments", "projects", "presets", "data_sources", "roles", "policy", "currency"


class HiddenFields:
    """Follows what the API shows of each section. One that is not named here is for administrators."""

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._names: set[str] = set()

    @property
    def warnings(self) -> list[str]:
        names = ", ".join(sorted(self._names))
        return (
            [f"Not compared, since you may not read them: {names}. An administrator can check them."] if names else []
        )

    def hides(self, section: str, row: Any, field: str, given: Any) -> bool:
        """Notes the field for `warnings` if so. `given` is the file's value: the answer never depends on the site's."""
        if section in _OPEN_SECTIONS or self.principal.is_administrator:
            return False
        name = f"{section}.{field}"
        match section:
            case "environments" | "templates":
                has_variables = with_values_hidden({field: given}) != {field: given}
                is_hidden = has_variables and not self.principal.can_read_contents(row.scope)
            case "pools":
                is_hidden = field in ("env", "pod_patch")
            case "people":
                is_hidden = field != "title" or row.pk not in self._visible_person_ids
            case "webhooks":
                name, is_hidden = section, not self.principal.can(Permission.MANAGE_CATALOG, row.scope)
            case _:
                name, is_hidden = section, True
        if is_hidden:
            self._names.add(name)
        return is_hidden

    @cached_property
    def _visible_person_ids(self) -> set[int]:
        return set(Account.objects.visible_to(self.principal).values_list("pk", flat=True))
