"""Who may loosen a policy or an approval rule: a scope's own roles can only tighten what was set from above."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from quotas.models import Pool, RuleBound
from quotas.rules.labels import limits_as_tightly, name_values
from quotas.rules.policies import check_tightens, has_allowed_prefix
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Forbidden


def _is_at_most(value: int | None, bound: int) -> bool:
    return value is not None and value <= bound


def _includes_all(values: list[str], bound: list[str]) -> bool:
    return set(values) >= set(bound)


def _allows_only_among(values: list[str], bound: list[str]) -> bool:
    """An empty list allows everything."""
    return bool(values) and set(values) <= set(bound)


def _allows_only_under(prefixes: list[str], bound: list[str]) -> bool:
    return bool(prefixes) and all(has_allowed_prefix(prefix, bound) for prefix in prefixes)


# For each field that restricts work: whether a value restricts at least as much as a bound.
_IS_AS_TIGHT: dict[str, Callable[[Any, Any], bool]] = {
    "policy_default_time_limit": _is_at_most,
    "policy_max_time_limit": _is_at_most,
    "policy_gpus_per_person": _is_at_most,
    "policy_priorities": _allows_only_among,
    "policy_image_prefixes": _allows_only_under,
    "policy_required_labels": _includes_all,
    "policy_label_values": limits_as_tightly,
    "policy_protected_aliases": _includes_all,
    "policy_storage_classes": _allows_only_among,
    "approval_above_gpus": _is_at_most,
    "approval_above_gpu_hours": _is_at_most,
    "approval_above_time_limit": _is_at_most,
    "approval_priorities": _includes_all,
    "approval_non_preemptible": lambda value, bound: bool(value),
    "approval_pools": _includes_all,
}


class RuleChanges:
    """The policies and approval rules of one change to the organisation."""

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._policies_in_input: set[tuple[str, str]] = set()
        self._new_bounds: list[RuleBound] = []

    def add_policies_in_input(self, *, site_policy: bool = False, departments: Iterable[str] = ()) -> None:
        """Names the policies that the same input states.

        Policies inside those may be looser, since an export shows just that after a department has tightened its own.
        """
        self._policies_in_input.update((Scope.Kind.DEPARTMENT, name.lower()) for name in departments)
        if site_policy:
            self._policies_in_input.add((Scope.Kind.SITE, Scope.objects.site().name.lower()))

    def check_and_record(self, scope: Scope, changed: Collection[str], *, is_new: bool) -> None:
        """Checks the changed columns of a saved scope. Those that were set from above become its new bounds."""
        fields = [field for field in changed if field in _IS_AS_TIGHT]
        if "labels" in changed or any(field.startswith("policy_") for field in fields):
            check_tightens(scope, changed, unchecked=self._policies_in_input)
        if not fields:
            return
        if not self.principal.can_above(Permission.ORGANISE, scope):
            for bound in scope.rule_bounds.filter(field__in=fields).order_by("field"):
                _require_as_tight(scope, bound)
            return
        if not is_new:
            scope.rule_bounds.filter(field__in=fields).delete()
        for field in fields:
            value = _bound_value(scope, field)
            if value is not None and value is not False and value not in ([], {}):  # 0 is a bound, and these are none
                self._new_bounds.append(RuleBound(scope=scope, field=field, value=value))

    def save(self) -> None:
        RuleBound.objects.bulk_create(self._new_bounds, batch_size=500)


def _bound_value(scope: Scope, field: str) -> Any:
    value = getattr(scope, field)
    if field == "approval_pools":  # by id, so that the bound outlives a rename
        return sorted(Pool.objects.filter(name__in=value).values_list("pk", flat=True))
    return value


def _require_as_tight(scope: Scope, bound: RuleBound) -> None:
    value = bound.value
    if bound.field == "approval_pools":
        value = list(Pool.objects.filter(pk__in=value).order_by("name").values_list("name", flat=True))
    if _IS_AS_TIGHT[bound.field](getattr(scope, bound.field), value):
        return
    section, _, name = bound.field.partition("_")
    shown = Scope(**{bound.field: value}).settings_under(section)[name]
    if isinstance(shown, dict):
        shown = [f"{key}: {name_values(values)}" for key, values in shown.items()]
    shown = ", ".join(shown) if isinstance(shown, list) else str(shown).lower()
    assert scope.parent
    raise Forbidden(
        f"The {section}.{name} of {scope.label} was set to {shown} from above, so you can only tighten it. "
        f"To loosen it, ask an administrator of {scope.parent.label}.",
        place=scope,
    )
