from django.apps import AppConfig


class WorkloadsConfig(AppConfig):
    name = "workloads"

    def ready(self) -> None:
        from quotas.services.branches import namespace_bound
        from tenants.services.dependents import register_finder
        from workloads.selectors.dependents import find_dependencies
        from workloads.services.adoption import check_namespace
        from workloads.services.homes import settle_borrowed_homes
        from workloads.signals import moved

        namespace_bound.connect(check_namespace)
        moved.connect(settle_borrowed_homes)
        register_finder(find_dependencies)
