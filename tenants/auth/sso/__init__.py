"""Single sign-on: django-allauth speaks OIDC and SAML to browsers, and mozilla-django-oidc carries API tokens."""
