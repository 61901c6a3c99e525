"""Filters that several of this app's lists have."""

from django.db.models import Q

from tenants.api.filters import boolean_filter, name_filter

IN_CLUSTER = name_filter("Only those in this cluster.", "cluster__name")


IS_ARCHIVED = boolean_filter("Whether it is archived.", Q(archived=True))
