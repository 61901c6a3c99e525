"""Lists the checks, and skips those whose settings or database are unusable."""

from collections.abc import Iterator, Mapping
from functools import partial

from django.conf import settings

from portal.doctor import access, addresses, progress, storage
from portal.doctor.broker import check_broker
from portal.doctor.clusters import check_cluster
from portal.doctor.database import DatabaseCheck
from portal.doctor.findings import Check, Finding, run_checks, skipped
from portal.doctor.mail import check_mail
from portal.doctor.settings import check_settings
from portal.settings.variables import BadSetting
from quotas.models import Cluster
from tenants.models import Provider

_DATABASE = "the database"
_KEYS = "TURNWELL_SECRET_KEY", "TURNWELL_ENCRYPTION_KEYS"


def examine(bad_settings: Mapping[str, BadSetting]) -> list[Finding]:
    """Runs two rounds, because the database says which clusters and providers the second has to check."""
    unusable = set(bad_settings)
    database = DatabaseCheck()
    clusters: list[Cluster] = []
    providers: list[Provider] = []

    def check_database() -> Iterator[Finding]:
        yield from database.check()
        if database.is_usable:
            clusters.extend(Cluster.objects.order_by("pk"))
            providers.extend(Provider.objects.select_related("client_secret").order_by("pk"))

    checks: dict[str, Check] = {}

    def add(name: str, check: Check, *prerequisites: str) -> None:
        missing = " and ".join(item for item in prerequisites if item in unusable)
        checks[name] = (lambda: [skipped(f"This needs {missing}.")]) if missing else check

    add("settings", partial(check_settings, bad_settings))
    add("database", check_database, "TURNWELL_DATABASE_URL")
    findings = run_checks(checks)

    checks.clear()
    if not database.is_usable:
        unusable.add(_DATABASE)
    add("broker", partial(check_broker, has_database=database.is_usable), "TURNWELL_REDIS_URL")
    add("watcher", progress.check_watcher, _DATABASE)
    add("sweep", progress.check_sweep, _DATABASE)
    for cluster in clusters:
        add(f"cluster {cluster.name}", partial(check_cluster, cluster), "TURNWELL_KUBECONFIG")
    if not clusters:
        add("cluster", partial(check_cluster, None), "TURNWELL_KUBECONFIG")
    add("folders", storage.check_folders, "TURNWELL_DATA_DIR")
    buckets = "TURNWELL_FILES_BUCKET", "TURNWELL_CHECKPOINT_BUCKET"
    if settings.FILES_BUCKET:
        add("files bucket", partial(storage.check_bucket, "TURNWELL_FILES_BUCKET", settings.FILES_BUCKET))
    if settings.CHECKPOINT_BUCKET:
        add(
            "checkpoint bucket", partial(storage.check_bucket, "TURNWELL_CHECKPOINT_BUCKET", settings.CHECKPOINT_BUCKET)
        )
    add("stored files", storage.check_stored_files, _DATABASE, "TURNWELL_DATA_DIR", *buckets)
    add("secrets", access.check_secrets, _DATABASE, *_KEYS)
    add("proxies", access.check_proxies, _DATABASE, "TURNWELL_KUBECONFIG")
    add("sign-in", access.check_sign_in, _DATABASE)
    for provider in providers:
        add(f"provider {provider.name}", partial(access.check_provider, provider), *_KEYS)
    add("mail", check_mail, "TURNWELL_SMTP_URL", "TURNWELL_EMAIL_FROM")
    add("public address", addresses.check_public_url, "TURNWELL_PUBLIC_URL")
    add("callback", addresses.check_callback, "TURNWELL_PUBLIC_URL", "TURNWELL_CALLBACK_URL")
    add("workspaces", addresses.check_workspaces, "TURNWELL_PUBLIC_URL", "TURNWELL_WORKSPACE_DOMAIN")
    return findings + run_checks(checks)
