"""API tokens, one-time sign-in links and pending logins. Only the digests of their secrets are stored."""

from typing import Self

from django.db import models
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models.accounts import Account
from tenants.models.origins import Origin, Sponsored
from tenants.models.scopes import Scope


class TokenQuerySet(models.QuerySet["Token"]):
    def visible_to(self, principal: Principal) -> Self:
        """The caller's own tokens, of which a limited one sees only itself. Reach others through their account."""
        if principal.is_limited:
            return self.filter(pk=principal.token_id or 0)
        return self.filter(account=principal.account) if principal.account else self.all()

    def unexpired(self) -> Self:
        return self.exclude(expires_at__lte=timezone.now())

    def with_related(self) -> Self:
        return self.select_related("account", "scope", "sponsor", "made_by")


class Token(Sponsored):
    account = models.ForeignKey(Account, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=200)
    digest = models.CharField(max_length=64, unique=True)
    # Where these are set, the token can do no more than this role could, and only inside this scope.
    role = models.CharField(max_length=63, blank=True)
    scope = models.ForeignKey(Scope, models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)
    # A `turnwell login` keeps one row, whose two secrets every refresh replaces. The token works until
    # `fresh_until`, and can be refreshed until `expires_at`.
    refresh_digest = models.CharField(max_length=64, blank=True, db_index=True)
    fresh_until = models.DateTimeField(null=True)
    # The token of the same account with which this one was made. Revoking it revokes this one.
    parent = models.ForeignKey("self", models.CASCADE, null=True, related_name="children")
    # Set where somebody made a token for a service account that does not rest on them, as an administrator may.
    sponsor = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")
    # True if the service account has been handed over, and the former sponsor may still hold this token.
    is_retiring = models.BooleanField(default=False, db_default=False)

    objects = TokenQuerySet.as_manager()

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class SignInLink(Origin):
    account = models.ForeignKey(Account, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()


class PendingLogin(Origin):
    """A `turnwell login` that waits for somebody to type its code into a browser."""

    digest = models.CharField(max_length=64, unique=True)
    code = models.CharField(max_length=16, unique=True)
    machine = models.CharField(max_length=200)
    address = models.GenericIPAddressField(null=True)
    account = models.ForeignKey(Account, models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField()
