"""What the files of a set have made and set, and what of it they no longer hold.

A record goes by its row's id, so a rename changes nothing. Every file that holds a row has a record of its own for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from portal.models import SiteFileRecord
from portal.sitefile.entries import GRANTS, Entry, ManagedBranches, entries_of, find_rows, rows_of, saved_entries
from portal.sitefile.fields import given_fields, quota_of, value_at
from portal.sitefile.file_sets import FileSet
from portal.sitefile.listed_roles import RoleLists
from quotas.models import Pool
from tenants.auth.principal import Principal
from workloads.services.data import FIXED_FIELDS

# These have no default to go back to, or would change past bills or where data is.
_NEVER_RESET = {
    "pools": ("earlier_price",),
    "data_sources": ("kind", "size", *(field for field in FIXED_FIELDS if field != "region")),
    "webhooks": ("url", "url_secret"),
}
_BUDGET_PERIOD = "budget.period", "budget.first_day", "budget.last_day"  # setting one can change the others
_COLUMNS = [column.attname for column in SiteFileRecord._meta.concrete_fields if not column.primary_key]


class RowKey(NamedTuple):
    section: str
    row_id: int


class _Held(NamedTuple):
    """A row that the files hold."""

    entry_path: str
    scope_path: str
    fields: list[str]


class Outcomes(NamedTuple):
    """What a prune has done to the rows that the files had made."""

    deleted: Collection[RowKey] = ()
    archived: Collection[RowKey] = ()
    kept: Collection[RowKey] = ()


class FileRecords:
    """Reads the site as it is before the files are applied. In memory, a quota's fields go by their pool's name."""

    def __init__(self, principal: Principal, files: FileSet) -> None:
        self.files = files
        self.branches = ManagedBranches(principal)
        self.entries = entries_of(files.site)
        self.rows = find_rows(self.entries, self.branches)  # by the paths of their entries
        self.roles = RoleLists(files.site)
        self.held = self._find_held(self.rows, self.roles)
        self._pool_names = {str(pk): name.lower() for pk, name in Pool.objects.values_list("pk", "name")}
        self._own: dict[RowKey, list[SiteFileRecord]] = defaultdict(list)
        self._others: dict[RowKey, list[SiteFileRecord]] = defaultdict(list)
        self._sort_records()
        self.dropped = self._find_dropped()  # the rows that the files no longer hold
        self._values_before = self._read_newly_set_values()

    @property
    def knows_all_rows(self) -> bool:
        """Whether applying the files makes and prunes no row, so that `save` need not wait for it."""
        all_exist = len(self.rows) == len(self.entries) and self.roles.listed.keys() <= self.roles.held.keys()
        return all_exist and not (self.files.prunes and self.dropped)

    def is_made_by_file(self, key: RowKey) -> bool:
        return any(record.is_made_by_file for record in self._own.get(key, ()))

    def is_pruned(self, key: RowKey) -> bool:
        return any(record.is_pruned for record in (*self._own.get(key, ()), *self._others.get(key, ())))

    def other_holders(self, key: RowKey) -> list[SiteFileRecord]:
        """The records of the files outside this set that hold the row."""
        return [record for record in self._others.get(key, ()) if record.is_held]

    def dropped_fields(self, key: RowKey) -> dict[str, Any]:
        """The fields that these files have set and that no file holds any more, with their former values."""
        held = set(self.held[key].fields if key in self.held else ())
        for record in self.other_holders(key):
            held.update(_with_pools(dict.fromkeys(record.held_fields), self._pool_names))
        former_values = self._former_values(self._own.get(key, []))
        return {field: value for field, value in former_values.items() if field not in held}

    def other_paths(self) -> list[str]:
        """The other files of the same repository that have made something."""
        records = (record for records in self._others.values() for record in records)
        made = (record for record in records if record.is_made_by_file and not record.is_pruned)
        return sorted({record.path for record in made if self._is_same_source(record)})

    def save(self, outcomes: Outcomes) -> None:
        """Writes only the records that change. Unless it `knows_all_rows`, call this once the files are applied."""
        held = self.held
        if not self.knows_all_rows:
            held = self._find_held(find_rows(self.entries, self.branches), RoleLists(self.files.site))
        pool_ids = {name.lower(): str(pk) for pk, name in Pool.objects.values_list("pk", "name")}
        records = [self._record_of_held(key, row) for key, row in held.items() if self.files.file_of(row.entry_path)]
        records += self._records_of_dropped(outcomes)
        for record in records:
            record.former_values = _with_pools(record.former_values, pool_ids)
            record.held_fields = sorted(_with_pools(dict.fromkeys(record.held_fields), pool_ids))

        outdated = {record.pk for own in self._own.values() for record in own}
        new_records = []
        for record in records:
            own = self._own.get(RowKey(record.section, record.row_id), ())
            same = next((saved for saved in own if _columns(saved) == _columns(record)), None)
            if same:
                outdated.remove(same.pk)
            else:
                new_records.append(record)
        for key, others in self._others.items():
            outdated.update(
                other.pk for other in others if key in outcomes.deleted or (other.is_pruned and key in held)
            )
        SiteFileRecord.objects.filter(pk__in=outdated).delete()
        SiteFileRecord.objects.bulk_create(new_records, batch_size=500)

    def _find_held(self, rows: Mapping[str, Any], roles: RoleLists) -> dict[RowKey, _Held]:
        held = {}
        for entry in self.entries:
            row = rows.get(entry.path)
            if row:
                scope_path = self.branches.scope_of(row).path
                held[RowKey(entry.section, row.pk)] = _Held(entry.path, scope_path, _resettable_fields(entry))
        for key, listed in roles.listed.items():
            grant = roles.held.get(key)
            if grant:
                held[RowKey(GRANTS, grant.grant_id)] = _Held(listed.entry_path, grant.scope_path, [])
        return held

    def _sort_records(self) -> None:
        covers = cache(self.files.covers)
        for record in SiteFileRecord.objects.order_by("pk"):
            key = RowKey(record.section, record.row_id)
            # A file that was applied before it had a repository is the same file, where it still holds the same row.
            has_moved_into_git = (
                not record.repository and record.branch_id in self.branches.root_ids and key in self.held
            )
            is_own = covers(record.path) and (self._is_same_source(record) or has_moved_into_git)
            (self._own if is_own else self._others)[key].append(record)

    def _is_same_source(self, record: SiteFileRecord) -> bool:
        """Without a repository, two files of one path are told apart by the branches of those who apply them."""
        if record.repository != self.files.repository:
            return False
        return bool(record.repository) or record.branch_id in self.branches.root_ids

    def _find_dropped(self) -> dict[RowKey, Any]:
        ids_by_section = defaultdict(list)
        for key in self._own:
            if key not in self.held:
                ids_by_section[key.section].append(key.row_id)
        dropped = {}
        for section, ids in ids_by_section.items():
            for row in rows_of(section).filter(pk__in=ids).order_by("pk"):
                key = RowKey(section, row.pk)
                if self.branches.hold(row):
                    dropped[key] = row
                else:  # it has been moved out of the caller's branches
                    self._others[key] += self._own.pop(key)
        return dropped

    def _read_newly_set_values(self) -> dict[RowKey, dict[str, Any]]:
        """The present values of the fields that the files are about to set for the first time."""
        new_fields = {}
        rows_by_section = defaultdict(list)
        for key, held in self.held.items():
            fields = held.fields and set(held.fields).difference(self._former_values(self._own.get(key, [])))
            if fields:
                new_fields[key] = fields
                rows_by_section[key.section].append(self.rows[held.entry_path])
        values = {}
        for section, rows in rows_by_section.items():
            for row_id, saved in saved_entries(section, rows, full=False).items():
                key = RowKey(section, row_id)
                values[key] = {field: value_at(saved, field) for field in new_fields[key]}
        return values

    def _former_values(self, records: list[SiteFileRecord]) -> dict[str, Any]:
        """The oldest record's value counts."""
        values = {field: value for record in reversed(records) for field, value in record.former_values.items()}
        return _with_pools(values, self._pool_names)

    def _record_of_held(self, key: RowKey, held: _Held) -> SiteFileRecord:
        """A file takes over from the other files of its branch, so that an entry can move to it."""
        branch_id = self.branches.root_above(held.scope_path) or min(self.branches.root_ids)
        own = self._own.get(key, [])
        peers = [record for record in self._others.get(key, ()) if record.branch_id == branch_id]
        known = self._values_before.get(key, {}) | self._former_values(own + peers)
        former_values = {} if self.files.prunes else self._former_values(own)
        former_values |= {field: known.get(field) for field in held.fields}
        is_new = key not in self.held or self.is_pruned(key)
        return SiteFileRecord(
            path=self.files.file_of(held.entry_path),
            repository=self.files.repository,
            branch_id=branch_id,
            section=key.section,
            row_id=key.row_id,
            is_made_by_file=is_new or any(record.is_made_by_file for record in own + peers),
            former_values=former_values,
            held_fields=held.fields,
        )

    def _records_of_dropped(self, outcomes: Outcomes) -> Iterator[SiteFileRecord]:
        for key in self.dropped:
            own = self._own[key]
            is_pruned = key in outcomes.archived or any(record.is_pruned for record in own)
            if self.files.prunes and not is_pruned and key not in outcomes.kept:
                continue
            yield SiteFileRecord(
                path=own[-1].path,
                repository=own[-1].repository,
                branch_id=own[-1].branch_id,
                section=key.section,
                row_id=key.row_id,
                is_made_by_file=self.is_made_by_file(key),
                is_held=False,
                is_pruned=is_pruned,
                former_values=self._former_values(own),
            )


def _resettable_fields(entry: Entry) -> list[str]:
    """A quota that the entry removes is nothing that it has made."""
    never_reset = _NEVER_RESET.get(entry.section, ())
    fields = given_fields(entry.section, entry.spec)
    if any(map(fields.get, _BUDGET_PERIOD)):
        fields = dict.fromkeys(_BUDGET_PERIOD) | fields
    return [
        field for field, value in fields.items() if field not in never_reset and (value or field != quota_of(field))
    ]


def _with_pools(values: Mapping[str, Any], new_keys: Mapping[str, str]) -> dict[str, Any]:
    """Changes how quotas' fields name their pools. Those of a pool that is gone are left out."""
    renamed = {}
    for field, value in values.items():
        if not quota_of(field):
            renamed[field] = value
            continue
        _, pool, *rest = field.split(".")
        if pool in new_keys:
            renamed[".".join(["quota", new_keys[pool], *rest])] = value
    return renamed


def _columns(record: SiteFileRecord) -> list[object]:
    return [getattr(record, column) for column in _COLUMNS]
