from datetime import datetime

from django.db import models


class Origin(models.Model):
    """Who made a credential, and with what. Empty for one that is older than this record."""

    made_by = models.ForeignKey("tenants.Account", models.SET_NULL, null=True, related_name="+")
    made_with = models.CharField(max_length=300, blank=True, default="", db_default="")
    # No foreign key, so that the record outlasts the token.
    made_with_token_id = models.BigIntegerField(null=True)

    class Meta:
        abstract = True


class Sponsored(Origin):
    """A credential that rests on somebody else's right. `tenants.standing` decides whether it still works."""

    # Set by an upgrade, so that a credential whose sponsor had already gone stops only after a notice.
    grace_until = models.DateTimeField(null=True)

    class Meta:
        abstract = True

    def is_in_grace(self, at: datetime) -> bool:
        return self.grace_until is not None and at < self.grace_until
