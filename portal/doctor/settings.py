"""Reads production's settings, going on past each one that is refused."""

import difflib
import os
import secrets
from collections.abc import Iterator, Mapping
from importlib import import_module

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from portal.doctor.findings import Finding, failure, ok, warning
from portal.settings.catalog import VARIABLES_BY_NAME
from portal.settings.variables import BadSetting
from turnwell.errors import Refusal

# So that Django starts. Whatever would use one of them is skipped.
_STAND_INS = {
    "TURNWELL_SECRET_KEY": secrets.token_hex(32),
    "TURNWELL_PUBLIC_URL": "http://localhost",
    "TURNWELL_DATABASE_URL": "postgres://localhost/none",
    "TURNWELL_REDIS_URL": "redis://localhost",
    "TURNWELL_KUBECONFIG": "in-cluster",
    "TURNWELL_DATA_DIR": os.devnull,
    "TURNWELL_EMAIL_FROM": "none@localhost",
}


def load(module: str) -> dict[str, BadSetting]:
    """Starts Django, and returns why each refused variable was."""
    refused: dict[str, BadSetting] = {}
    while True:
        try:
            import_module(module)
            break
        except ImproperlyConfigured as error:
            if not isinstance(error, BadSetting) or error.name in refused:
                raise Refusal(str(error)) from None
            name = error.name
            refused[name] = error
            os.environ.pop(f"{name}_FILE", None)
            os.environ[name] = _STAND_INS.get(name, "")
    os.environ["DJANGO_SETTINGS_MODULE"] = module
    settings.DATABASES["default"]["OPTIONS"].pop("pool")  # it would keep trying, and then hide the cause
    django.setup()
    return refused


def check_settings(refused: Mapping[str, BadSetting]) -> Iterator[Finding]:
    for name, error in refused.items():
        fix = f"Set it to {error.needs}." if error.needs else f"Mend {name}. Until then no process starts."
        yield failure(error.problem, fix)
    if not refused:
        yield ok("Production takes every setting.")
    known = {*VARIABLES_BY_NAME, *(f"{name}_FILE" for name in VARIABLES_BY_NAME)}
    # Not every other name is a slip: the client has its own, and Kubernetes adds some for each Service.
    for name in sorted(name for name in os.environ.keys() - known if name.startswith("TURNWELL_")):
        if close := difflib.get_close_matches(name, known, 1, cutoff=0.9):
            yield warning(f"{name} is not a setting, and has no effect.", f"Did you mean {close[0]}?")
    key = settings.SECRET_KEY
    if key in (key + key)[1:-1]:
        yield warning(
            "TURNWELL_SECRET_KEY is one short piece over and over.",
            "Put a key from `openssl rand -hex 32` in TURNWELL_ENCRYPTION_KEYS, run `turnwell rotate-keys`, and then "
            "replace the secret key with another.",
        )
