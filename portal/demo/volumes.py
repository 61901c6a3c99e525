"""Example volumes, so that the demo's storage page has something to show. They are empty folders."""

from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.services.saving import SaveMode
from workloads.services.data import save_data_source
from workloads.specs.data import DataSourceSpec

# Who makes it, its project, its name and its size.
_VOLUMES = (
    ("scientist", "climate", "example-reanalysis", "6Ti"),
    ("scientist", "proteins", "example-structures", "2500Gi"),
    ("student", "climate", "example-radar", "800Gi"),
    ("student", "courses", "example-thesis", "200Gi"),
)


def make_volumes() -> None:
    for person, project, name, size in _VOLUMES:
        maker = Principal.of(Account.objects.get(name=f"{person}@demo.example"))
        spec = DataSourceSpec.parse({"name": name, "title": "A made-up example", "project": project, "size": size})
        save_data_source(maker, spec, SaveMode.CREATE)
