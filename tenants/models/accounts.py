"""The accounts of people and of automation, and who a person is at their identity provider."""

from collections.abc import Collection
from typing import Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.crypto import salted_hmac

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models.grants import Grant, GrantQuerySet
from tenants.models.named import NamedQuerySet, unique_name
from tenants.models.origins import Sponsored
from tenants.models.providers import Group
from tenants.models.scopes import Scope


def holding_any(grants: GrantQuerySet) -> Q:
    """Selects the accounts that hold one of these grants, directly or through a group."""
    by_group = Account.groups.through.objects.filter(group__in=grants.values("group")).values("account")
    return Q(pk__in=grants.values("account")) | Q(pk__in=by_group)


class AccountQuerySet(NamedQuerySet["Account"]):
    def visible_to(self, principal: Principal) -> Self:
        if principal.is_administrator:
            return self.all()
        made_here = principal.where(Permission.MANAGE_MEMBERS, "made_in") & Q(made_in__isnull=False)
        return self.filter(holding_any(Grant.objects.visible_to(principal)) | made_here)

    def counting_as(self, person_id: int) -> Self:
        """The person, and the service accounts that answer to them."""
        return self.filter(Q(pk=person_id) | Q(answers_to=person_id))

    def by_former_address(self, emails: Collection[str]) -> dict[str, "Account"]:
        """By address in lower case, the person who last gave it up. An address that somebody has now is left out."""
        former = FormerAddress.objects.filter(address__in=[email.lower() for email in emails], account__in=self)
        abandoned = former.exclude(address__in=Account.objects.values("name"))
        return {row.address: row.account for row in abandoned.select_related("account")}

    def resting_on(self, sponsor: "Account") -> Self:
        """The service accounts that rest on this account, directly or through one another."""
        found_ids: set[int] = set()
        sponsor_ids = {sponsor.pk}
        while sponsor_ids:
            direct = Account.objects.filter(Q(sponsor__in=sponsor_ids) | Q(sponsor=None, answers_to__in=sponsor_ids))
            sponsor_ids = set(direct.values_list("pk", flat=True)) - found_ids
            found_ids |= sponsor_ids
        return self.filter(pk__in=found_ids)

    def people(self) -> Self:
        return self.filter(kind=Account.Kind.PERSON)

    def services(self) -> Self:
        return self.filter(kind=Account.Kind.SERVICE)


AccountManager = BaseUserManager.from_queryset(AccountQuerySet)


class Account(AbstractBaseUser, Sponsored):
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
    # On whose right a service account rests: the account that made it, or the person whom it was handed over to.
    sponsor = models.ForeignKey("self", models.PROTECT, null=True, related_name="+")
    made_in = models.ForeignKey(Scope, models.PROTECT, null=True, related_name="+")  # for a service account
    groups = models.ManyToManyField(Group, related_name="members")
    totp_sealed = models.TextField(blank=True, default="")
    totp_step = models.PositiveBigIntegerField(default=0)  # the time step of the last code that was used
    session_epoch = models.PositiveIntegerField(default=0)  # raising it ends every session
    run_as = models.JSONField(default=dict)  # `uid`, `gid` and `groups`, as an administrator has assigned them
    created_at = models.DateTimeField(default=timezone.now)

    objects = AccountManager()

    is_newly_invited = False  # this instance has just been created, by giving its address a role

    USERNAME_FIELD = "name"

    class Meta:
        constraints = [unique_name("account")]

    @property
    def noun(self) -> str:
        return "person" if self.kind == self.Kind.PERSON else "service-account"

    @property
    def responsible_id(self) -> int:
        """The account that this one counts as, for approvals and personal limits."""
        return self.answers_to_id or self.pk

    @property
    def rests_on_id(self) -> int | None:
        """The sponsor's id. A row that an older release wrote during an upgrade has only `answers_to`."""
        return self.sponsor_id or self.answers_to_id

    @property
    def home(self) -> Scope:
        """The scope in whose audit log the account's changes are recorded."""
        return self.made_in or Scope.objects.site()

    def get_session_auth_hash(self) -> str:
        return salted_hmac("turnwell.session", f"{self.session_epoch}:{self.password}", algorithm="sha256").hexdigest()


class FormerAddress(models.Model):
    """An email address that a person has given up, so that nobody gives a role to it by mistake."""

    account = models.ForeignKey(Account, models.CASCADE, related_name="former_addresses")
    address = models.CharField(max_length=254, unique=True)  # in lower case
    changed_at = models.DateTimeField(default=timezone.now)


class Identity(models.Model):
    """Who a person is at a provider. Only the issuer and the subject identify them, and never an email address."""

    account = models.OneToOneField(Account, models.CASCADE, related_name="+")
    issuer = models.CharField(max_length=500)
    subject = models.CharField(max_length=255)
    # Entra ID gives each application another subject for one person. Its object id is the same for all of them.
    object_id = models.CharField(max_length=255, blank=True, default="", db_default="", db_index=True)
    # The names in their last claims. Null on a row that is older than SCIM, whose account has no other groups.
    claimed_groups = models.JSONField(null=True)
    groups_at = models.DateTimeField(null=True)  # when the provider last said which groups they have
    has_too_many_groups = models.BooleanField(default=False, db_default=False)  # so the provider leaves them out
    signed_in_at = models.DateTimeField(default=timezone.now)  # at the provider
    access_ended_at = models.DateTimeField(null=True)  # the provider's older access tokens no longer work
    run_as = models.JSONField(default=dict)  # from the claims of that sign-in

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="identity_is_unique")]
