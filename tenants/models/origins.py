"""Abstract bases for credentials, which record who made them and on whose right they rest."""

from datetime import datetime

from django.db import models

from tenants.auth.principal import Principal

ORIGIN_FIELDS = ("made_by", "made_with", "made_with_token_id")


class Origin(models.Model):
    """Who made a credential, and with what. The fields are empty on a credential that is older than they are."""

    made_by = models.ForeignKey("tenants.Account", models.SET_NULL, null=True, related_name="+")
    made_with = models.CharField(max_length=300, blank=True, default="", db_default="")
    # No foreign key, so that the record outlasts the token.
    made_with_token_id = models.BigIntegerField(null=True)

    class Meta:
        abstract = True

    @property
    def origin(self) -> str:
        """Such as "Made by ann@example.com with token ci"."""
        if not self.made_by:
            return "Made on the server" if self.made_with else "Its maker is not recorded"
        if not self.made_with:
            return f"Made by {self.made_by.name}"
        return f"Made by {self.made_by.name} with {self.made_with}"

    def record_origin(self, principal: Principal) -> None:
        self.made_by = principal.account
        self.made_with = principal.signed_in_with if principal.account else "a server command"
        self.made_with_token_id = principal.token_id


class Sponsored(Origin):
    """A credential that rests on somebody else's right. See `tenants.auth.credential_validity`."""

    # Set by an upgrade, so that a credential whose sponsor had already gone stops only after a notice.
    grace_until = models.DateTimeField(null=True)

    class Meta:
        abstract = True

    def is_in_grace(self, at: datetime) -> bool:
        return self.grace_until is not None and at < self.grace_until
