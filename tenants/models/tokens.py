"""Bearer secrets. Only their digests are stored."""

from typing import Self

from django.db import models
from django.utils import timezone

from tenants.models.accounts import Account
from tenants.principal import Principal


class TokenQuerySet(models.QuerySet["Token"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(account=principal.account) if principal.account else self.all()


class Token(models.Model):
    account = models.ForeignKey(Account, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=200)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)

    objects = TokenQuerySet.as_manager()


class SignInLink(models.Model):
    account = models.ForeignKey(Account, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()
