"""The tag that lists temporary quota on a department's or a project's page, and in the quota editor."""

from typing import Any

from django import template
from django.db.models import Q
from django.template import RequestContext

from quotas.models import TemporaryQuota
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope

register = template.Library()

MAX_SHOWN = 100


@register.inclusion_tag("quotas/temporary.html", takes_context=True)
def temporary_quota_of(context: RequestContext, scope: Scope | None) -> dict[str, Any]:
    """Lists the temporary quota of the scope and of its children. The editor also lists that of its parent."""
    if not scope:
        return {}
    principal = principal_of(context.request)
    is_editor = "form" in context
    related = Q(scope=scope) | Q(scope__parent=scope)
    if is_editor:
        related |= Q(scope=scope.parent_id)
    quotas = TemporaryQuota.objects.visible_to(principal).active().filter(related).with_related()
    rows = []
    for quota in quotas.order_by("scope__path", "ends_at")[:MAX_SHOWN]:
        may_end = not is_editor and principal.can_above(Permission.ORGANISE, quota.scope)
        rows.append((quota, may_end))
    return {"rows": rows, "is_editor": is_editor, "csrf_token": context.get("csrf_token")}
