"""Records of what a change would do."""

from turnwell.records.base import Record


class PreviewEffect(Record):
    kind: str
    detail: str
    is_harmful: bool


class Preview(Record):
    dry_run: bool
    is_harmful: bool
    effects: list[PreviewEffect]
