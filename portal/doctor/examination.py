"""Which checks there are, and what each needs."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from django.conf import settings

from portal.doctor import access, addresses, progress, storage
from portal.doctor.broker import check_broker
from portal.doctor.clusters import check_cluster
from portal.doctor.database import Database
from portal.doctor.findings import Check, Finding, run, skipped
from portal.doctor.mail import check_mail
from portal.doctor.settings import check_settings
from quotas.models import Cluster
from tenants.models import Provider

_DATABASE = "the database"


def examine(refused: Mapping[str, Any]) -> list[Finding]:
    """`refused` says why each variable was that has a stand-in now."""
    lacking = {name.removeprefix("TURNWELL_"): name for name in refused}
    database, clusters, providers = Database(), list[Cluster](), list[Provider]()

    def check_database() -> Iterator[Finding]:
        yield from database.check()
        if database.is_usable:
            clusters.extend(Cluster.objects.order_by("pk"))
            providers.extend(Provider.objects.select_related("client_secret").order_by("pk"))

    def needing(check: Check, *needs: str) -> Check:
        lacks = [lacking[need] for need in needs if need in lacking]
        return (lambda: [skipped(f"This needs {' and '.join(lacks)}.")]) if lacks else check

    found = run({"settings": partial(check_settings, refused), "database": needing(check_database, "DATABASE_URL")})
    if not database.is_usable:
        lacking[_DATABASE] = _DATABASE
    keys = "SECRET_KEY", "ENCRYPTION_KEYS"
    by_name: dict[str, Cluster | None] = {f"cluster {each.name}": each for each in clusters}
    by_name = by_name or {"cluster": None}
    buckets = {"files": settings.FILES_BUCKET, "checkpoint": settings.CHECKPOINT_BUCKET}
    checks = {
        "broker": needing(partial(check_broker, has_database=database.is_usable), "REDIS_URL"),
        "watcher": needing(progress.check_watcher, _DATABASE),
        "sweep": needing(progress.check_sweep, _DATABASE),
        **{name: needing(partial(check_cluster, each), "KUBECONFIG") for name, each in by_name.items()},
        "folders": needing(storage.check_folders, "DATA_DIR"),
        **{
            f"{use} bucket": partial(storage.check_bucket, f"TURNWELL_{use.upper()}_BUCKET", where)
            for use, where in buckets.items()
            if where
        },
        "stored files": needing(storage.check_stored, _DATABASE, "DATA_DIR", "FILES_BUCKET", "CHECKPOINT_BUCKET"),
        "secrets": needing(access.check_secrets, _DATABASE, *keys),
        "proxies": needing(access.check_proxies, _DATABASE, "KUBECONFIG"),
        "sign-in": needing(access.check_sign_in, _DATABASE),
        **{f"provider {each.name}": needing(partial(access.check_provider, each), *keys) for each in providers},
        "mail": needing(check_mail, "SMTP_URL", "EMAIL_FROM"),
        "public address": needing(addresses.check_public_url, "PUBLIC_URL"),
        "callback": needing(addresses.check_callback, "PUBLIC_URL", "CALLBACK_URL"),
        "workspaces": needing(addresses.check_workspaces, "PUBLIC_URL", "WORKSPACE_DOMAIN"),
    }
    return found + run(checks)
