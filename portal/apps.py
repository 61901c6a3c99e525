from django.apps import AppConfig


class PortalConfig(AppConfig):
    name = "portal"

    def ready(self) -> None:
        import portal.celery
        import portal.leaving.watch
        import portal.monitoring.moves
        import portal.tasks  # noqa: F401
