"""Logins, keys and secret variables, which are shared within a scope or are one person's own."""

import json
from typing import Self

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Length
from django.utils import timezone

from core.crypto import decrypt
from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from tenants.models.personal import SharedOrPersonal, SharedOrPersonalQuerySet, unique_shared_and_personal_names


class CredentialQuerySet(SharedOrPersonalQuerySet["Credential"]):
    def fetch(self, name: str, noun: str = "") -> "Credential":
        """A personal credential comes before the shared ones of the same name."""
        return self.called(name).exclude(owner=None).first() or super().fetch(name, noun)

    def nameable(self) -> Self:
        """The kinds that a workload file names. A login is used without being named."""
        return self.filter(kind__in=[Credential.Kind.ENV, Credential.Kind.S3])

    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where_or_above("scope"))._shared_or_of(principal.account)

    def usable_by(self, account: Account, project: Scope) -> Self:
        return self.filter(scope__in=project.lineage)._shared_or_of(account)

    def _shared_or_of(self, account: Account | None) -> Self:
        return self.filter(Q(owner=None) | Q(owner=account)).in_order_of_use()

    def in_order_of_use(self) -> Self:
        """Personal credentials first, and then the nearest. The first with a given name or server is the one used."""
        return self.order_by(F("owner").asc(nulls_last=True), Length("scope__path").desc(), "-pk")


class Credential(SharedOrPersonal):
    """The values are write-only: workloads get them, and no page or response does."""

    class Kind(models.TextChoices):
        REGISTRY = "registry", "Registry login"
        S3 = "s3", "S3 keys"
        GIT = "git", "Git login"
        ENV = "env", "Secret variables"

    kind = models.CharField(max_length=10, choices=Kind)
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="credentials")
    owner = models.ForeignKey(Account, models.PROTECT, null=True, related_name="credentials")  # of a personal one
    server = models.CharField(max_length=260, blank=True, default="")  # the only one that a login is sent to
    variables = models.JSONField(default=list)  # the names of secret variables
    sealed = models.TextField()  # the values, as encrypted JSON
    changed_at = models.DateTimeField(default=timezone.now)

    objects = CredentialQuerySet.as_manager()

    class Meta:
        constraints = unique_shared_and_personal_names("credential")

    def reveal(self) -> dict[str, str]:
        return json.loads(decrypt(self.sealed)) if self.sealed else {}
