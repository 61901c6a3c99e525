from django.apps import AppConfig


class EventsConfig(AppConfig):
    name = "events"

    def ready(self) -> None:
        from events.notifying import notifications  # noqa: F401  # it connects to a signal
        from events.recording import experiments, quotas, workloads  # noqa: F401  # they connect to signals
        from events.services.deleting import release_for_deletion
        from quotas.signals import deleting

        deleting.connect(release_for_deletion)
