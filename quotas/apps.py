"""The app's configuration. Every installation has a cluster called `default`."""

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class QuotasConfig(AppConfig):
    name = "quotas"

    def ready(self) -> None:
        post_migrate.connect(_add_default_cluster, sender=self)


def _add_default_cluster(**kwargs: object) -> None:
    from quotas.models.clusters import DEFAULT_CLUSTER, Cluster

    Cluster.objects.get_or_create(name=DEFAULT_CLUSTER)
