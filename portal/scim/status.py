"""How far provisioning has got for a provider, as the page and the API show it."""

from dataclasses import dataclass

from django.conf import settings
from django.db.models import Count, Q

from portal.scim.responses import BASE_PATH
from tenants.models import Provider, ScimGroup, ScimToken, ScimUser

MAX_NAMED = 20


@dataclass(frozen=True)
class ScimStatus:
    url: str
    token: ScimToken | None
    users: int
    disabled_users: int
    users_without_account: int
    names_without_account: list[str]  # the first few
    groups: int


def scim_url() -> str:
    return settings.PUBLIC_URL + BASE_PATH


def status_of(provider: Provider) -> ScimStatus:
    users = ScimUser.objects.filter(provider=provider, is_deleted=False)
    counts = users.aggregate(
        users=Count("pk"),
        disabled_users=Count("pk", filter=Q(is_active=False)),
        users_without_account=Count("pk", filter=Q(account=None)),
    )
    names = users.filter(account=None).order_by("folded_name").values_list("name", flat=True)
    return ScimStatus(
        url=scim_url(),
        token=ScimToken.objects.select_related("made_by").filter(provider=provider).first(),
        names_without_account=list(names[:MAX_NAMED]),
        groups=ScimGroup.objects.filter(provider=provider).count(),
        **counts,
    )
