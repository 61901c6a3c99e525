from typing import Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone

from tenants.models.named import NamedQuerySet, unique_name
from tenants.models.scopes import Scope
from tenants.principal import Principal
from tenants.roles import Permission


class AccountQuerySet(NamedQuerySet["Account"]):
    def visible_to(self, principal: Principal) -> Self:
        if principal.is_administrator:
            return self.all()
        return self.filter(pk__in=Grant.objects.visible_to(principal).values("account"))

    def people(self) -> Self:
        return self.filter(kind=Account.Kind.PERSON)

    def services(self) -> Self:
        return self.filter(kind=Account.Kind.SERVICE)


AccountManager = BaseUserManager.from_queryset(AccountQuerySet)


class Account(AbstractBaseUser):
    """A person, named by their email address, or a service account."""

    class Kind(models.TextChoices):
        PERSON = "person"
        SERVICE = "service"

    kind = models.CharField(max_length=10, choices=Kind)
    name = models.CharField(max_length=254, unique=True)
    title = models.CharField(max_length=200, blank=True, default="")
    is_active = models.BooleanField(default=True)
    # Whom a service account counts as, so that nobody approves their own request through one.
    answers_to = models.ForeignKey("self", models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    objects = AccountManager()

    USERNAME_FIELD = "name"

    class Meta:
        constraints = [unique_name("account")]

    @property
    def noun(self) -> str:
        return "person" if self.kind == self.Kind.PERSON else "service-account"

    @property
    def responsible_id(self) -> int:
        return self.answers_to_id or self.pk


class GrantQuerySet(models.QuerySet["Grant"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "scope"))


class Grant(models.Model):
    account = models.ForeignKey(Account, models.CASCADE, related_name="grants")
    role = models.CharField(max_length=63)
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="grants")

    objects = GrantQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["account", "role", "scope"], name="grant_is_unique")]
