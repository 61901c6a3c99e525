"""SCIM 2.0, through which an identity provider creates and disables people, and keeps their groups.

Start at `endpoint.py`. `users.py` and `groups.py` make the changes. scim2-models parses bodies, paths and filters, and
applies patches; it is imported at the first SCIM request. `api.py` and `views.py` let administrators manage the token.
"""
