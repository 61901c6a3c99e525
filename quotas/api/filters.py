from django.db.models import Q

from tenants.api.filters import (
    called,
    whether,
)

IN_CLUSTER = called("Only those in this cluster.", "cluster__name")


IS_ARCHIVED = whether("Whether it is archived.", Q(archived=True))
