"""The rules by which a request needs approval, in `rules.py`. Deciding a request is in `services/approvals.py`.

Of this app, the package imports only the models.
"""
