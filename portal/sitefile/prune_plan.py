"""Works out what a prune is to reset and to remove, and what comes back. It changes nothing."""

from collections.abc import Mapping
from typing import Any, get_args

from django.utils import timezone

from portal.sitefile.entries import BRANCH_SECTIONS, GRANTS, identity_of, label_of, saved_entries
from portal.sitefile.fields import as_document, overlaid, quota_of, value_at
from portal.sitefile.records import FileRecords, RowKey
from portal.sitefile.specs import SINGLE_VALUE_SECTIONS, SiteFile
from quotas.models import PoolPrice
from quotas.services.prices import price_at
from tenants.models import Installation
from turnwell.errors import errors_under

_NEVER_REMOVED = *SINGLE_VALUE_SECTIONS, "people"  # workloads and the audit log name a person, so the account stays


class PrunePlan:
    """Resets and restorations are written into `site`, so they go through the same services as any other change."""

    def __init__(self, records: FileRecords) -> None:
        self.records = records
        self.removals: dict[RowKey, Any] = {}  # the rows that the files have made, and that no file holds
        self.resets: dict[RowKey, dict[str, Any]] = {}
        self.left_alone: dict[RowKey, str] = {}  # why a row that the files no longer hold is not theirs to remove
        self.added_labels: dict[str, str] = {}  # by path, for the entries of `site` that no file holds
        self._sections: dict[str, Any] = {
            section: value if section in SINGLE_VALUE_SECTIONS else list(value) for section, value in records.files.site
        }

    def build_site(self) -> SiteFile:
        """The files' entries, with what the plan adds to them."""
        records = self.records
        for key, held in records.held.items():
            if key.section == GRANTS:
                continue
            row = records.rows[held.entry_path]
            values = self._plan_resets(key, row) if records.files.prunes else {}
            if records.is_pruned(key) and row.archived:
                values = values | {"archived": False}
            if values:
                self._add_values(key.section, row, values, held.entry_path)
        for key, row in records.dropped.items() if records.files.prunes else ():
            if not records.is_pruned(key):
                self._plan_dropped(key, row)
        given = {section: value for section, value in self._sections.items() if value is not None}
        return SiteFile().model_copy(update=given)

    def _plan_dropped(self, key: RowKey, row: Any) -> None:
        holders = self.records.other_holders(key)
        if key.section not in _NEVER_REMOVED:
            if not self.records.is_made_by_file(key):
                self.left_alone[key] = "no file of these made it"
            elif holders:
                self.left_alone[key] = f"{holders[0].label} holds it"
            else:
                self.removals[key] = row
                return
        values = self._plan_resets(key, row)
        if values:
            self._add_values(key.section, row, values, entry_path=None)

    def _plan_resets(self, key: RowKey, row: Any) -> dict[str, Any]:
        """Only the fields that are not already as they were before."""
        values = self.records.dropped_fields(key)
        if not values:
            return {}
        saved = saved_entries(key.section, [row], full=False)[row.pk]
        resets = {field: value for field, value in values.items() if _needs_reset(field, values, saved)}
        if key.section == "pools" and price_at(row, timezone.now()).origin == PoolPrice.Origin.SCHEDULED:
            resets.pop("price", None)  # a scheduled price has replaced the file's
        if key.section in BRANCH_SECTIONS and key not in self.records.held and self.records.is_made_by_file(key):
            resets.pop("department", None)  # another file holds it, and means it to stay where it is
            resets.pop("parent", None)
        if "currency" in resets:
            resets["currency"] = resets["currency"] or Installation._meta.get_field("currency").get_default()
        if resets:
            self.resets[key] = resets
        return resets

    def _add_values(self, section: str, row: Any, values: Mapping[str, Any], entry_path: str | None) -> None:
        document = identity_of(section, row) | as_document(values)
        if section in SINGLE_VALUE_SECTIONS:
            self.added_labels[section] = f"the site's {section}"
            own = SiteFile().model_copy(update={section: self._sections[section]} if entry_path else {})
            self._sections[section] = getattr(overlaid(own, SiteFile.parse(document)), section)
            return
        specs = self._sections[section]
        path = entry_path or f"{section}.{len(specs)}"
        [spec_class] = get_args(SiteFile.model_fields[section].annotation)
        if not entry_path:
            self.added_labels[path] = label_of(section, row)
        with errors_under(path):
            overlay = spec_class.parse(document)
        if entry_path:
            index = int(entry_path.partition(".")[2])
            specs[index] = overlaid(specs[index], overlay)
        else:
            specs.append(overlay)


def _needs_reset(field: str, former_values: Mapping[str, Any], saved: Mapping[str, Any]) -> bool:
    quota = quota_of(field)
    if not quota:
        return bool(value_at(saved, field) != former_values[field])
    if not value_at(saved, quota):
        return False
    is_quota_removed = former_values.get(quota, True) is None
    if field == quota:
        return is_quota_removed
    return not is_quota_removed and value_at(saved, field) != former_values[field]
