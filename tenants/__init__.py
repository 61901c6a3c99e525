"""Who people are and what they may do: accounts, the tree of departments and projects, roles, tokens and the audit log.

Start at `auth/principal.py`, which answers every question about permissions. This is the lowest Django app: it may
import `core` and the client, `turnwell`. Higher apps plug in through `signals` and the `register_*` functions.
"""
