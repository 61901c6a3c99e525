"""The API for people, roles, tokens, providers and the audit log, and the base classes of every app's API views.

Start at `base.py` and `filters.py`. A view parses a spec, calls a service and serializes the result. This package may
import everything in the app except `views`.
"""
