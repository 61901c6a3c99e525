from typing import Any

from rest_framework import serializers


class OriginSerializer(serializers.Serializer[Any]):
    made_by = serializers.CharField(
        source="made_by.name", allow_null=True, help_text="Who made it. For a webhook, who last set its address."
    )
    made_with = serializers.CharField(help_text="With which token or session. Empty if that is not recorded.")
