from django.apps import AppConfig


class EventsConfig(AppConfig):
    name = "events"

    def ready(self) -> None:
        from events.recording import experiments, quotas, workloads  # noqa: F401  # they connect to signals
