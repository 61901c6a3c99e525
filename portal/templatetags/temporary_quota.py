from typing import Any

from django import template
from django.db.models import Q

from quotas.models import TemporaryQuota
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope

register = template.Library()

MAX_SHOWN = 100


@register.inclusion_tag("quotas/temporary.html", takes_context=True)
def temporary_quota_of(context: Any, scope: Scope | None) -> dict[str, Any]:
    """What it has, what it has given and, in its editor, what its department has."""
    if not scope:
        return {}
    principal = principal_of(context.request)
    is_editor = "form" in context
    related = Q(scope=scope) | Q(scope__parent=scope)
    if is_editor:
        related |= Q(scope=scope.parent_id)
    rows = TemporaryQuota.objects.visible_to(principal).active().filter(related).in_full()
    return {
        "rows": [
            (row, not is_editor and principal.can_above(Permission.ORGANISE, row.scope))
            for row in rows.order_by("scope__path", "ends_at")[:MAX_SHOWN]
        ],
        "is_editor": is_editor,
        "csrf_token": context.get("csrf_token"),
    }
