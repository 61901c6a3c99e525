"""The API's representation of a preview."""

from rest_framework import serializers

from portal.preview.comparison import ChangePreview
from tenants.selectors.effects import Effect, EffectKind


class PreviewEffectSerializer(serializers.Serializer[Effect]):
    kind = serializers.ChoiceField([kind.value for kind in EffectKind])
    detail = serializers.CharField()
    is_harmful = serializers.BooleanField()


class PreviewSerializer(serializers.Serializer[ChangePreview]):
    """The response to a dry run."""

    dry_run = serializers.BooleanField(default=True)
    is_harmful = serializers.BooleanField(
        help_text="Whether the change stops work, cuts a guarantee, takes access away or changes past bills."
    )
    effects = PreviewEffectSerializer(many=True)
