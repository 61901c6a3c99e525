"""The app's configuration, which sets a new installation up after its first migration."""

from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_migrate


class TenantsConfig(AppConfig):
    name = "tenants"

    def ready(self) -> None:
        from tenants.services import roles  # noqa: F401  Importing it registers its finder of dependents.

        post_migrate.connect(_initialize_installation, sender=self)
        # Django's own permissions are not used, and creating them would take much of the start-up time.
        post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")


def _initialize_installation(**kwargs: object) -> None:
    from tenants.services.installation import initialize_installation

    initialize_installation(production=not settings.DEMO)
