"""Who may loosen a policy or an approval rule: what was set from above, only somebody one level up."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from quotas.models import Pool, RuleBound
from quotas.rules.policies import check_tightens, has_allowed_prefix
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Forbidden


def _at_most(value: int | None, bound: int) -> bool:
    return value is not None and value <= bound


def _has_all(values: list[Any], bound: list[Any]) -> bool:
    return set(values) >= set(bound)


# For each field that restricts work: whether a value restricts at least as much as a bound.
_IS_AS_TIGHT: dict[str, Callable[[Any, Any], bool]] = {
    "policy_default_time_limit": _at_most,
    "policy_max_time_limit": _at_most,
    "policy_gpus_per_person": _at_most,
    "policy_priorities": lambda values, bound: bool(values) and set(values) <= set(bound),
    "policy_image_prefixes": lambda values, bound: bool(values) and all(has_allowed_prefix(v, bound) for v in values),
    "approval_above_gpus": _at_most,
    "approval_above_gpu_hours": _at_most,
    "approval_priorities": _has_all,
    "approval_non_preemptible": lambda value, bound: bool(value),
    "approval_pools": _has_all,
}


class RuleChanges:
    """The policies and approval rules of one change to the organisation."""

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._stated: set[tuple[str, str]] = set()
        self._bounds: list[RuleBound] = []

    def stated_with(self, *, site_policy: bool = False, departments: Iterable[str] = ()) -> None:
        """Names policies that the same input has. Those inside may be looser, as after a department has tightened."""
        self._stated.update((Scope.Kind.DEPARTMENT, name.lower()) for name in departments)
        if site_policy:
            self._stated.add((Scope.Kind.SITE, Scope.objects.site().name.lower()))

    def note(self, scope: Scope, changed: Collection[str], *, is_new: bool = True) -> None:
        """Checks the columns of a saved scope that have changed, and remembers those that were set from above."""
        fields = [field for field in changed if field in _IS_AS_TIGHT]
        if any(field.startswith("policy_") for field in fields):
            check_tightens(scope, fields, unchecked=self._stated)
        if not fields:
            return
        if not self.principal.can_above(Permission.ORGANISE, scope):
            for bound in scope.rule_bounds.filter(field__in=fields).order_by("field"):
                _require_as_tight(scope, bound)
            return
        if not is_new:
            scope.rule_bounds.filter(field__in=fields).delete()
        values = {field: _stored(scope, field) for field in fields}
        self._bounds += [
            RuleBound(scope=scope, field=field, value=value)
            for field, value in values.items()
            if value is not None and value is not False and value != []
        ]

    def save(self) -> None:
        RuleBound.objects.bulk_create(self._bounds, batch_size=500)


def _stored(scope: Scope, field: str) -> Any:
    value = getattr(scope, field)
    if field == "approval_pools":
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
    shown = ", ".join(shown) if isinstance(shown, list) else str(shown).lower()
    assert scope.parent
    raise Forbidden(
        f"The {section}.{name} of {scope.label} was set to {shown} from above, so you can only tighten it. "
        f"To loosen it, ask an administrator of {scope.parent.label}.",
        place=scope,
    )
