"""The input that marks notifications as read, and that chooses their channels."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from events.specs.addresses import Address
from turnwell.schema import Spec, any_case, matches_pattern, word_list

ChannelName = Literal["portal", "email", "slack"]


def _sort_channels(chosen: list[str]) -> list[str]:
    return [name for name in get_args(ChannelName) if name in chosen]


Channels = Annotated[
    list[Annotated[ChannelName, any_case]], word_list, Field(max_length=10), AfterValidator(_sort_channels)
]
NotificationId = Annotated[str, matches_pattern("[0-9]{1,18}", "a notification's id")]


class ReadSpec(Spec):
    ids: Annotated[list[NotificationId], Field(max_length=1000)] | None = None


class PreferencesSpec(Spec):
    """Null resets a kind to its default channels. A null slack_url removes the Slack address."""

    approval_wanted: Channels | None = None
    approval_decided: Channels | None = None
    started: Channels | None = None
    preempted: Channels | None = None
    moved: Channels | None = None
    no_progress: Channels | None = None
    succeeded: Channels | None = None
    failed: Channels | None = None
    stopped: Channels | None = None
    about_to_time_out: Channels | None = None
    storage_problem: Channels | None = None
    budget: Channels | None = None
    guarantee: Channels | None = None
    access: Channels | None = None
    quota: Channels | None = None
    stranded: Channels | None = None
    storage_limit: Channels | None = None
    slack_url: Address | None = None
