"""Authentication and authorisation: from a request to a `Principal`, and what that principal may do.

Start at `principal.py` and `roles.py`; `callers.py` builds a request's principal. Models import `principal`, so that
module imports them only inside functions. The other modules may import this app's models and services.
"""
