"""What an identity provider has sent through SCIM, and the token with which it sends it."""

import re
import uuid

from django.db import models
from django.utils import timezone

from tenants.models.accounts import Account
from tenants.models.origins import Origin
from tenants.models.providers import Provider


def new_resource_key() -> str:
    return str(uuid.uuid4())


def is_object_id(text: str) -> bool:
    """Whether the text is a UUID, as Entra ID's object ids are."""
    return bool(re.fullmatch("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text.lower()))


class ScimToken(Origin):
    """Works only under /scim/. It outlasts its maker, since people would otherwise stop being disabled, unnoticed."""

    provider = models.OneToOneField(Provider, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(default=timezone.now)
    last_used_at = models.DateTimeField(null=True)


class ScimResource(models.Model):
    provider = models.ForeignKey(Provider, models.CASCADE, related_name="+")
    key = models.CharField(max_length=36, unique=True, default=new_resource_key)  # SCIM's `id`
    name = models.CharField(max_length=500)  # a user's `userName`, or a group's `displayName`
    folded_name = models.CharField(max_length=500)  # in lower case
    external_id = models.CharField(max_length=255, blank=True, default="", db_index=True)
    created_at = models.DateTimeField(default=timezone.now)
    modified_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True


class ScimUser(ScimResource):
    # Null while the user has no address in the provider's domains.
    account = models.OneToOneField(Account, models.SET_NULL, null=True, related_name="+")
    email = models.CharField(max_length=254, blank=True, default="", db_index=True)  # the primary one, in lower case
    document = models.JSONField(default=dict)  # the attributes as they were sent, without a password
    is_active = models.BooleanField(default=True)  # at the provider
    # True if the provider deactivated the account. Only then may it activate the account again.
    has_deactivated_account = models.BooleanField(default=False)
    # The row of a deleted user stays, to tell their return from a new person at their address.
    is_deleted = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["provider", "folded_name"], condition=models.Q(is_deleted=False), name="scim_user_is_unique"
            )
        ]


class ScimGroup(ScimResource):
    members = models.ManyToManyField(ScimUser, related_name="groups")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["provider", "folded_name"], name="scim_group_is_unique")]

    @property
    def grantable_names(self) -> set[str]:
        """The names by which a role can be granted to the group. No display name can pose as an object id."""
        names = set() if is_object_id(self.name) else {self.name}
        if self.external_id:
            names.add(self.external_id.lower() if is_object_id(self.external_id) else self.external_id)
        return names
