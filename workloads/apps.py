from django.apps import AppConfig


class WorkloadsConfig(AppConfig):
    name = "workloads"

    def ready(self) -> None:
        from quotas.services.branches import namespace_bound
        from workloads.services.adoption import check_namespace

        namespace_bound.connect(check_namespace)
