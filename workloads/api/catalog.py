"""Environments, presets and templates."""

from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import Order
from tenants.api.personal import SHARED_OR_PERSONAL_FILTERS, SharedOrPersonalViewSet
from workloads.api.serializers import EnvironmentSerializer, PresetSerializer, TemplateSerializer
from workloads.models import Environment, Preset, Template
from workloads.models.catalog import PRESET_GPUS
from workloads.services.catalog import delete_item, lock_catalog, save_environment, save_preset, save_template
from workloads.specs.workloads import EnvironmentSpec, PresetSpec, TemplateSpec


class CatalogViewSet(SharedOrPersonalViewSet):
    filter_sets = {"list": SHARED_OR_PERSONAL_FILTERS}

    def lock(self, item: Environment | Preset | Template) -> None:
        lock_catalog(type(item))

    def destroy(self, request: Request, name: str) -> Response:
        delete_item(self.principal, self.get_object())
        return Response(status=204)


class EnvironmentViewSet(CatalogViewSet):
    queryset = Environment.objects.select_related("scope")
    serializer_class = EnvironmentSerializer
    noun = "environment"
    spec_class = EnvironmentSpec
    save = save_environment


class PresetViewSet(CatalogViewSet):
    queryset = Preset.objects.select_related("scope")
    serializer_class = PresetSerializer
    noun = "preset"
    spec_class = PresetSpec
    save = save_preset
    filter_sets = {"list": SHARED_OR_PERSONAL_FILTERS.extended_with({"gpus": Order(PRESET_GPUS)})}


class TemplateViewSet(CatalogViewSet):
    queryset = Template.objects.select_related("scope")
    serializer_class = TemplateSerializer
    noun = "template"
    spec_class = TemplateSpec
    save = save_template
