"""The app's models, and the abstract bases that other apps' models share (`named`, `owned`, `origins`, `renaming`).

Start at `scopes.py` and `grants.py`. A queryset's `visible_to` is the one rule for who sees its rows. Of the rest of
the app, this package may import only `auth.principal` and `auth.roles`.
"""

from tenants.models.accounts import Account, FormerAddress, Identity
from tenants.models.audit import AuditEntry
from tenants.models.grants import CustomRole, Grant
from tenants.models.installation import Installation, RateLimitCounter
from tenants.models.providers import Group, Provider
from tenants.models.provisioning import ScimGroup, ScimToken, ScimUser
from tenants.models.scopes import Scope
from tenants.models.secrets import Secret
from tenants.models.tokens import PendingLogin, SignInLink, Token

__all__ = [
    "Account",
    "AuditEntry",
    "CustomRole",
    "FormerAddress",
    "Grant",
    "Group",
    "Identity",
    "Installation",
    "PendingLogin",
    "Provider",
    "RateLimitCounter",
    "ScimGroup",
    "ScimToken",
    "ScimUser",
    "Scope",
    "Secret",
    "SignInLink",
    "Token",
]
