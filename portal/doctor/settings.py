"""Checks production's settings. Unlike other commands, the doctor goes on past each variable that is refused."""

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

# These replace refused values, so that Django starts. Every check that would use one of them is skipped.
_PLACEHOLDERS = {
    "TURNWELL_SECRET_KEY": secrets.token_hex(32),
    "TURNWELL_PUBLIC_URL": "http://localhost",
    "TURNWELL_DATABASE_URL": "postgres://localhost/none",
    "TURNWELL_REDIS_URL": "redis://localhost",
    "TURNWELL_KUBECONFIG": "in-cluster",
    "TURNWELL_DATA_DIR": os.devnull,
    "TURNWELL_EMAIL_FROM": "none@localhost",
}


def start_django_despite_errors(settings_module: str) -> dict[str, BadSetting]:
    """Returns the error of each variable that was refused, by the variable's name."""
    bad_settings: dict[str, BadSetting] = {}
    while True:
        try:
            import_module(settings_module)
            break
        except ImproperlyConfigured as error:
            if not isinstance(error, BadSetting) or error.name in bad_settings:
                raise Refusal(str(error)) from None
            bad_settings[error.name] = error
            os.environ.pop(f"{error.name}_FILE", None)
            os.environ[error.name] = _PLACEHOLDERS.get(error.name, "")
    os.environ["DJANGO_SETTINGS_MODULE"] = settings_module
    settings.DATABASES["default"]["OPTIONS"].pop("pool")  # the pool would keep retrying, and then hide the cause
    django.setup()
    return bad_settings


def check_settings(bad_settings: Mapping[str, BadSetting]) -> Iterator[Finding]:
    for name, error in bad_settings.items():
        fix = f"Set it to {error.needs}." if error.needs else f"Mend {name}. Until then no process starts."
        yield failure(error.problem, fix)
    if not bad_settings:
        yield ok("Production takes every setting.")
    yield from _check_for_typos()
    key = settings.SECRET_KEY
    if key in (key + key)[1:-1]:  # true exactly when the key is a shorter string repeated
        yield warning(
            "TURNWELL_SECRET_KEY is one short piece over and over.",
            "Put a key from `openssl rand -hex 32` in TURNWELL_ENCRYPTION_KEYS, run `turnwell rotate-keys`, and then "
            "replace the secret key with another.",
        )


def _check_for_typos() -> Iterator[Finding]:
    """Reports only near misses. The client has variables of its own, and Kubernetes adds some for each Service."""
    known = {*VARIABLES_BY_NAME, *(f"{name}_FILE" for name in VARIABLES_BY_NAME)}
    for name in sorted(os.environ.keys() - known):
        if name.startswith("TURNWELL_"):
            for similar in difflib.get_close_matches(name, known, n=1, cutoff=0.9):
                yield warning(f"{name} is not a setting, and has no effect.", f"Did you mean {similar}?")
