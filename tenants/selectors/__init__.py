"""Read-only questions that pages and the API share: who may decide, who holds which role, and what the audit log says.

Every module stands alone; `audit_search.py` is the largest. This package may import the app's models, specs, `auth`
and services, and it writes nothing.
"""
