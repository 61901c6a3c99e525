from django.apps import AppConfig


class EventsConfig(AppConfig):
    name = "events"

    def ready(self) -> None:
        from events.notifying import notifications  # noqa: F401  # it connects to a signal
        from events.recording import experiments, quotas, workloads  # noqa: F401  # they connect to signals
