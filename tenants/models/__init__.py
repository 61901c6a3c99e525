from tenants.models.accounts import Account, Grant
from tenants.models.audit import AuditEntry
from tenants.models.installation import Installation
from tenants.models.scopes import Scope
from tenants.models.tokens import SignInLink, Token

__all__ = ["Account", "AuditEntry", "Grant", "Installation", "Scope", "SignInLink", "Token"]
