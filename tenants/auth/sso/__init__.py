"""Single sign-on: django-allauth speaks OIDC and SAML to browsers, and mozilla-django-oidc carries API tokens.

Start at `views.py` for a browser, or at `bearer.py` for a provider's access token. Both read the provider's claims with
`claims.py`, and end in `tenants.services.identities`. This package may import the app's models and services.
"""
