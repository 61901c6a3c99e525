import json
from typing import Self

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Length, Lower
from django.utils import timezone

from core.crypto import decrypt
from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from tenants.models.named import unique_name
from tenants.models.owned import Owned, OwnedQuerySet
from turnwell.references import PERSONAL, SHARED, Reference, split_credential_reference


class CredentialQuerySet(OwnedQuerySet["Credential"]):
    def called(self, name: str) -> Self:
        """OWNER.NAME means a shared one, unless `personal.` stands before it."""
        sort, rest = _sort_and_rest(name)
        rows = super().called(rest)
        return rows.filter(owner__isnull=sort == SHARED) if sort else rows

    def fetch(self, name: str, noun: str = "") -> "Credential":
        """One's own comes before the shared ones of its name."""
        return self.called(name).exclude(owner=None).first() or super().fetch(name, noun)

    def nameable(self) -> Self:
        """The kinds that a request names. Logins are used without that."""
        return self.filter(kind__in=[Credential.Kind.ENV, Credential.Kind.S3])

    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where_or_above("scope"))._shared_or_of(principal.account)

    def usable_by(self, account: Account, project: Scope) -> Self:
        return self.filter(scope__in=project.lineage)._shared_or_of(account)

    def _shared_or_of(self, account: Account | None) -> Self:
        return self.filter(Q(owner=None) | Q(owner=account)).in_order_of_use()

    def in_order_of_use(self) -> Self:
        """One's own come first, and then the nearest, since the first of a name or a server is the one that counts."""
        return self.order_by(F("owner").asc(nulls_last=True), Length("scope__path").desc(), "-pk")


class Credential(Owned):
    """Write-only: workloads get its values, and no page or reply does."""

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
    sealed = models.TextField()
    changed_at = models.DateTimeField(default=timezone.now)

    objects = CredentialQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                "scope", Lower("name"), condition=Q(owner=None), name="shared_credential_name_is_unique"
            ),
            unique_name("personal_credential", "owner"),
        ]

    @property
    def is_personal(self) -> bool:
        return self.owner_id is not None

    @property
    def reference(self) -> str:
        return f"{PERSONAL if self.is_personal else SHARED}.{self.name}"

    def answers_to(self, name: str) -> bool:
        sort, rest = _sort_and_rest(name)
        return sort in ("", PERSONAL if self.is_personal else SHARED) and super().answers_to(rest)

    def reveal(self) -> dict[str, str]:
        return json.loads(decrypt(self.sealed)) if self.sealed else {}


def _sort_and_rest(reference: str) -> tuple[str, str]:
    sort, rest = split_credential_reference(reference)
    return sort or ("" if Reference.parse(rest).is_bare else SHARED), rest
