"""The endpoints for the caller's own notifications and preferences."""

from functools import cached_property
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.urls import reverse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.serializers import serialized_instances, string_list_field
from events.models import Notification
from events.models.notifications import NotificationKind
from events.notifying.links import dead_pages
from events.services.notifications import lock_preferences, mark_read, preferences_of, save_preferences
from events.specs.notifications import PreferencesSpec, ReadSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, boolean_filter, choice_filter
from tenants.auth.callers import principal_of


class NotificationSerializer(serializers.Serializer[Notification]):
    id = serializers.CharField()
    kind = serializers.CharField(help_text=f"One of {', '.join(NotificationKind.values)}.")
    detail = serializers.CharField()
    url = serializers.SerializerMethodField(help_text="Its subject's page or, if that is gone, your notifications.")
    subject_gone = serializers.SerializerMethodField(help_text="Its subject was deleted, or you may no longer see it.")
    created_at = serializers.DateTimeField()
    read = serializers.BooleanField()

    @cached_property
    def dead_pages(self) -> set[str]:
        return dead_pages(principal_of(self.context["request"]), (row.page for row in serialized_instances(self)))

    def get_url(self, notification: Notification) -> str:
        page = reverse("notifications") if self.get_subject_gone(notification) else notification.page
        return settings.PUBLIC_URL + page

    def get_subject_gone(self, notification: Notification) -> bool:
        return notification.page in self.dead_pages


class MarkedSerializer(serializers.Serializer[Any]):
    read = serializers.IntegerField(help_text="How many notifications this request marked as read.")
    unread = serializers.IntegerField(help_text="How many are still unread.")


class PreferencesSerializer(serializers.Serializer[Any]):
    approval_wanted = string_list_field()
    approval_decided = string_list_field()
    started = string_list_field()
    preempted = string_list_field()
    moved = string_list_field()
    no_progress = string_list_field()
    succeeded = string_list_field()
    failed = string_list_field()
    stopped = string_list_field()
    about_to_time_out = string_list_field()
    storage_problem = string_list_field()
    budget = string_list_field()
    guarantee = string_list_field()
    access = string_list_field()
    quota = string_list_field()
    stranded = string_list_field()
    storage_limit = string_list_field()
    email = serializers.CharField(allow_null=True, help_text="Where email goes. Null if the portal sends none.")
    email_error = serializers.CharField(help_text="Why the last try failed, if it did.")
    slack = serializers.CharField(allow_null=True, help_text="The slack_url without its path. Null if there is none.")
    slack_error = serializers.CharField(help_text="Why the last try failed, if it did.")


class NotificationViewSet(ListViewSet):
    queryset = Notification.objects.all()
    serializer_class = NotificationSerializer
    filter_sets = {
        "list": FilterSet(
            {
                "unread": boolean_filter("Whether it has yet to be read.", Q(read=False)),
                "kind": choice_filter(NotificationKind.values, "kind"),
            }
        )
    }

    @extend_schema(summary="Mark notifications as read", request=ReadSpec, responses=MarkedSerializer)
    @action(detail=False, methods=["post"])
    def read(self, request: Request) -> Response:
        """Without `ids`, marks all the caller's notifications."""
        marked = mark_read(self.principal, ReadSpec.parse(request.data))
        return Response({"read": marked, "unread": self.get_queryset().unread().count()})


class NotificationPreferencesView(BaseAPIView):
    """For each kind of notification, the caller's channels, out of portal, email and slack."""

    def lock(self, row: object) -> None:
        lock_preferences(principal_of(self.request))

    @extend_schema(summary="Get how the caller is notified", responses=PreferencesSerializer)
    def get(self, request: Request) -> Response:
        return Response(PreferencesSerializer(preferences_of(principal_of(request))).data)

    @extend_schema(
        summary="Change how the caller is notified", request=PreferencesSpec, responses=PreferencesSerializer
    )
    def patch(self, request: Request) -> Response:
        save_preferences(principal_of(request), PreferencesSpec.parse(request.data))
        return self.get(request)
