"""The tag that leads from a quota request to the what-if that it came of."""

import re

from django import template
from django.conf import settings
from django.template import RequestContext
from django.template.defaultfilters import linebreaksbr
from django.utils.html import format_html

from quotas.models import QuotaRequest
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission

register = template.Library()


@register.simple_tag(takes_context=True)
def justification_of(context: RequestContext, quota_request: QuotaRequest) -> str:
    """The text, in which only a what-if's address at its end becomes a link. That takes no query for each request."""
    text = quota_request.justification
    address = re.search(rf"{re.escape(settings.PUBLIC_URL)}(/what-if/[0-9]{{1,18}}/)\Z", text)
    if not address or not principal_of(context.request).can(Permission.ORGANISE, quota_request.scope):
        return linebreaksbr(text)
    return format_html(
        '{}<a class="in-text" href="{}">{}</a>', linebreaksbr(text[: address.start()]), address[1], address[0]
    )
