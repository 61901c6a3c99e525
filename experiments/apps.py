from django.apps import AppConfig


class ExperimentsConfig(AppConfig):
    name = "experiments"

    def ready(self) -> None:
        from experiments.waking import on_change
        from workloads.tracking import changed

        changed.connect(on_change)
