from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_migrate


class TenantsConfig(AppConfig):
    name = "tenants"

    def ready(self) -> None:
        post_migrate.connect(_found, sender=self)
        # Django's own permissions are not used, and making them is much of a start.
        post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")


def _found(**kwargs: Any) -> None:
    from tenants.services.installation import found_installation

    found_installation(production=not settings.DEMO)
