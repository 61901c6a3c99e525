"""Every change to accounts, roles, tokens, providers and scopes, as a function that checks, saves and audits.

Pages, the API and the site file all call these. Start at `saving.py` and `audit.py`, which the services of every app
use. This package may import the app's models, specs and `auth`, but not its views or its API.
"""
