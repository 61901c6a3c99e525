"""Finds the environment, the preset or the template that a request names, and the templates that pages offer."""

from typing import Generic, NamedTuple, TypeVar

from django.db.models import F

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.owned import distinct_names
from turnwell.errors import Invalid
from turnwell.references import Reference
from workloads.models import Environment, Preset, Template

Item = TypeVar("Item", Environment, Preset, Template)


class Choice(NamedTuple, Generic[Item]):
    item: Item
    warnings: tuple[str, ...] = ()


def choose_item(model: type[Item], principal: Principal, project: Scope, name: str, field: str) -> Choice[Item]:
    """A bare name means the nearest shared item. It means the caller's own only where no shared one has that name."""
    usable = model.objects.usable_by(principal.account, project).select_related("scope")
    matches = list(usable.called(name))
    if not matches:
        elsewhere = list(model.objects.visible_to(principal).select_related("scope").called(name)[:2])
        if len(elsewhere) == 1:
            [other] = elsewhere
            detail = f"{other.name} is for {other.scope.label}, and not for {project.label}."
            namesake = usable.called(other.name).first()
            raise Invalid.at(field, f"{detail} Did you mean {namesake.full_name}?" if namesake else detail)
        return Choice(usable.resolve_nearest(name, field))  # it raises the usual error, with a suggestion
    return _with_warning(matches[0], matches[-1], name)


def choose_template_without_project(principal: Principal, name: str) -> Choice[Template]:
    """As in `choose_item`, a shared one comes first. Raises `Conflict` if the caller sees several shared ones."""
    visible = Template.objects.visible_to(principal).select_related("scope")
    matches = visible.called(name)
    chosen = (visible.shared() if matches.shared().exists() else visible).resolve(name, "template")
    return _with_warning(chosen, matches.exclude(owner=None).first() or chosen, name)


def _with_warning(chosen: Item, own: Item, name: str) -> Choice[Item]:
    """Warns if a bare name has passed over the caller's own item for a shared one."""
    if chosen.is_personal or not own.is_personal or not Reference.parse(name).is_bare:
        return Choice(chosen)
    warning = (
        f"It gets the {chosen.noun} {chosen.name} of {chosen.scope.label}, and not your personal one of that name. "
        f"Write {own.reference} for yours, or {chosen.reference} to say that you mean this one."
    )
    return Choice(chosen, (warning,))


def may_start_from(principal: Principal, template: Template) -> bool:
    return principal.can_within(Permission.SUBMIT, template.scope) and template.scope.is_open


def first_templates(principal: Principal, limit: int) -> list[tuple[str, str]]:
    """The label and the exact name of some templates that the principal can start from, with their own first."""
    visible = Template.objects.visible_to(principal).filter(scope__archived=False).select_related("scope")
    rows = visible.order_by(F("owner").asc(nulls_last=True), "name", "pk")[:limit]
    usable = [template for template in rows if may_start_from(principal, template)]
    return [(label, template.exact_name) for label, template in zip(distinct_names(usable), usable, strict=True)]
