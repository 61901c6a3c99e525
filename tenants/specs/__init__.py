"""The pydantic specs that parse this app's input, whether it comes from the API, a form or the site file.

Start at `accounts.py`. A spec checks the shape of its input and never reads the database, so this package may import
only `tenants.auth.roles` and the client, `turnwell`.
"""
