from tenants.models.accounts import Account, FormerAddress, Identity
from tenants.models.audit import AuditEntry
from tenants.models.grants import CustomRole, Grant
from tenants.models.installation import Installation, RateLimitCounter
from tenants.models.providers import Group, Provider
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
    "Scope",
    "Secret",
    "SignInLink",
    "Token",
]
