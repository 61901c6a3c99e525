from typing import Any

from rest_framework import serializers

from tenants.selectors.effects import Effect, EffectKind


class PreviewEffectSerializer(serializers.Serializer[Effect]):
    kind = serializers.ChoiceField([kind.value for kind in EffectKind])
    detail = serializers.CharField()
    is_harmful = serializers.BooleanField()


class PreviewSerializer(serializers.Serializer[Any]):
    """The reply to a dry run."""

    dry_run = serializers.BooleanField(default=True)
    is_harmful = serializers.BooleanField(
        help_text="Whether it stops work, cuts a guarantee, takes access away or changes past bills."
    )
    effects = PreviewEffectSerializer(many=True)
