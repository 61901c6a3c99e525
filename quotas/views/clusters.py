from typing import Any

from django.http import HttpRequest, HttpResponse

from core.http.form_fields import SecretField, TextField
from quotas.models import Cluster
from quotas.services.pools import save_cluster
from quotas.specs.clusters import ClusterSpec
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.services.saving import SaveMode
from tenants.services.secrets import store_form_secret
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import SpecForm


class ClusterForm(SpecForm):
    aliases = {"value": "token"}

    name = TextField("Name", "Letters, digits, - and _. It never changes.", required=True)
    title = TextField("Title")
    context = TextField("Context", "Of the portal's kubeconfig. Empty: its current one.", code=True)
    address = TextField(
        "Address for kubectl", "Where people reach its API server, if the portal reaches it elsewhere.", code=True
    )
    prometheus_url = TextField(
        "Prometheus",
        "One that scrapes NVIDIA's DCGM exporter. Turnwell then shows how busy the allocated GPUs are.",
        path="prometheus.url",
        example="http://prometheus-operated.monitoring:9090",
        code=True,
    )
    token = SecretField("Its token", "A bearer token, or USER:PASSWORD. Stored encrypted. Empty: it stays as it is.")

    def document(self) -> dict[str, Any]:
        document = super().document()
        del document["token"]
        return document if document["prometheus"]["url"] else document | {"prometheus": None}


def edit_cluster(request: HttpRequest, name: str = "") -> HttpResponse:
    principal_of(request).require_administrator("change clusters")
    cluster = Cluster.objects.all().fetch(name) if name else None
    shown = {field: getattr(cluster, field) for field in ("title", "context", "address", "prometheus_url") if cluster}
    form = ClusterForm(request, shown)

    def save(principal: Principal, entry: ClusterSpec, saving: SaveMode) -> Cluster:
        saved = save_cluster(principal, entry, saving)
        if saved.prometheus_url and (value := form.cleaned_data["token"]):
            held = store_form_secret(principal, value, saved.prometheus_token, f"prometheus-{saved.name}")
            save_cluster(
                principal, ClusterSpec.parse({"name": saved.name, "prometheus": {"token": held}}), SaveMode.UPDATE
            )
        return saved

    return handle_edit_form(request, form, cluster, noun="cluster", entry=ClusterSpec, save=save, back="/pools/")
