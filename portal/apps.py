"""Registers the portal's Celery application, tasks and signal receivers."""

from django.apps import AppConfig


class PortalConfig(AppConfig):
    name = "portal"

    def ready(self) -> None:
        import portal.celery
        import portal.monitoring.transitions
        import portal.offboarding.expiry_notices
        import portal.tasks  # noqa: F401
