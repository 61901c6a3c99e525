"""Builds the `list`, `show`, `set` and `delete` commands, which are alike for everything that a site file can hold."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.fields import parse_fields
from turnwell.cli.files import FILE, read_mapping
from turnwell.cli.options import MAX_PAGE_SIZE, combine_options, search_option
from turnwell.cli.output import Columns, json_option, print_line, print_record, print_result, print_rows
from turnwell.cli.portal import get_client
from turnwell.errors import NotFound
from turnwell.overlays import lowercase_keys
from turnwell.references import PERSONAL, bare_name, split_ownership

if TYPE_CHECKING:
    from turnwell.records import Record

# The portal replaces these mappings whole, so a change to one key is merged with their current value first.
_REPLACED_WHOLE = "env", "selector", "labels", "run_as", "kubernetes_service_account", "fabric", "workload"
_FIELDS_HELP = (
    "The fields are those of the site file, written as FIELD=VALUE. "
    "Dots lead into a mapping, a list is [a, b], and null clears a field."
)

_name_argument = click.argument("name")
_field_options = combine_options(
    click.argument("fields", nargs=-1, metavar="[FIELD=VALUE]..."),
    click.option("-f", "--file", "path", type=FILE, help="A YAML file of fields, or - for standard input."),
)


@dataclass(frozen=True)
class CrudCommands:
    """Adds commands to `group` for one collection of the SDK's client."""

    group: click.Group
    noun: str
    collection_name: str  # The client's attribute, such as `data_sources`.
    is_owned: bool = False  # Whether a resource belongs to a project or a department, and so can be moved.
    may_be_personal: bool = False
    example: str = ""  # The arguments of a typical `set`, for its help.

    def add_all(self, columns: Columns) -> None:
        self.add_list(columns)
        self.add_show()
        self.add_set(may_create=True)
        self.add_delete()

    def add_list(self, columns: Columns, *, with_title: bool = True) -> None:
        plural = self.collection_name.replace("_", " ")
        name_columns = {"NAME": "name", "TITLE": "title"} if with_title else {"NAME": "name"}

        @self.group.command("list", help=f"List the {plural} that you can see.")
        @search_option
        @json_option
        def list_resources(q: str | None, as_json: bool) -> None:
            rows = sorted(self._collection().list(page_size=MAX_PAGE_SIZE, q=q), key=lambda row: row.name.lower())
            if_empty = f"There are no {plural} that you can see."
            print_rows(rows, {**name_columns, **columns}, as_json, if_empty=if_empty)

    def add_show(self) -> None:
        @self.group.command(help=f"Show all the fields of {self._a_noun}.")
        @_name_argument
        @json_option
        def show(name: str, as_json: bool) -> None:
            print_record(self._collection().get(name), as_json)

    def add_create(self) -> None:
        self._add_save("create", f"Create {self._a_noun}.", may_create=True, may_update=False)

    def add_set(self, *, may_create: bool) -> None:
        summary = f"Create {self._a_noun}, or change it." if may_create else f"Change {self._a_noun}."
        self._add_save("set", summary, may_create=may_create, may_update=True)

    def add_delete(self) -> None:
        @self.group.command(help=f"Delete {self._a_noun}.")
        @_name_argument
        def delete(name: str) -> None:
            self._collection().delete(name)
            print_line(f"{self.noun.capitalize()} {name} is deleted.")

    def add_rename(self) -> None:
        @self.group.command(help=f"Rename {self._a_noun}. Its history, running work, volumes and stored files follow.")
        @click.argument("old")
        @click.argument("new")
        @json_option
        def rename(old: str, new: str, as_json: bool) -> None:
            renamed = self._collection().rename(old, new)
            print_result(renamed, f"{self.noun.capitalize()} {old} is now {renamed.name}.", as_json)

    def add_delete_or_archive(self) -> None:
        @self.group.command(help=f"Delete {self._a_noun}. One that has history is archived instead.")
        @_name_argument
        def delete(name: str) -> None:
            if self._collection().delete(name):
                advice = f"`turnwell {self.group.name} set {name} archived=false` restores it."
                print_line(f"{self.noun.capitalize()} {name} has history, so it is archived. {advice}")
            else:
                print_line(f"{self.noun.capitalize()} {name} is deleted.")

    @property
    def _a_noun(self) -> str:
        return f"an {self.noun}" if self.noun[0] in "aeiou" else f"a {self.noun}"

    def _collection(self) -> Any:
        return getattr(get_client(), self.collection_name)

    def _add_save(self, command_name: str, summary: str, *, may_create: bool, may_update: bool) -> None:
        can_move = self.is_owned and self.noun != "webhook"  # the portal refuses to move a webhook
        move_help = f"Move the {self.noun} to the project or department that the fields give."
        personal_help = f"Mean your own {self.noun}, which nobody else sees. Any researcher can make one."
        personal_options = (
            [click.option("--personal", is_flag=True, help=personal_help)] if self.may_be_personal else []
        )

        example = f"\n\n\b\n    turnwell {self.group.name} {command_name} {self.example}" if self.example else ""

        @self.group.command(command_name, help=f"{summary}\n\n{_FIELDS_HELP}{example}")
        @_name_argument
        @_field_options
        @click.option("--move", is_flag=True, hidden=not can_move, help=move_help)
        @combine_options(*personal_options)
        @json_option
        def save(
            name: str, fields: tuple[str, ...], path: str | None, move: bool, as_json: bool, personal: bool = False
        ) -> None:
            values = _read_values(fields, path)
            collection = self._collection()
            self._refuse_other_name(name, values.pop("name", bare_name(name)))
            from turnwell.sdk.resources import qualified_name

            key = qualified_name(name, values) if self.is_owned and not move else name
            if self.may_be_personal and (personal or _means_personal(name, values)):
                values["personal"] = True
                name = bare_name(name)
                key = f"{PERSONAL}.{name}"
            current = None
            if may_update:
                # OWNER.NAME names a resource that should exist, unless the fields say where to create it.
                must_exist = move or (key == name and "." in name)
                current = self._find(collection, key, may_create=may_create, must_exist=must_exist)
            if current is None:
                saved = collection.create(name=bare_name(name), **values)
            else:
                merged = _merge_with_current(current, fields, values)
                update = collection.move if move and self.is_owned else collection.update
                # A merged value depends on what was read, so the record is passed for its ETag to be checked.
                saved = update(current if merged else key, **values | merged)
            summary = f"{self.noun.capitalize()} {saved.name} is {'made' if current is None else 'saved'}."
            if saved.get("secret"):
                summary += f"\nIts secret, which cannot be shown again: {saved.secret}"
            print_result(saved, summary, as_json)

    def _refuse_other_name(self, name: str, name_in_fields: object) -> None:
        if str(name_in_fields).lower() == bare_name(name).lower():
            return
        if "rename" in self.group.commands:
            raise click.UsageError(f"To change a name, use `turnwell {self.group.name} rename OLD NEW`.")
        raise click.UsageError("A name never changes. Change the title instead.")

    def _find(self, collection: Any, key: str, *, may_create: bool, must_exist: bool) -> Record | None:
        """The resource to update, or None if it is to be created."""
        try:
            return collection.get(key)
        except NotFound as error:
            if may_create and not must_exist:
                return None
            if not may_create and "create" in self.group.commands:
                raise NotFound(f"{error.detail} `turnwell {self.group.name} create {key}` makes it.") from None
            raise


def settings_group(name: str, help_text: str, *, subject: str, attribute: str) -> click.Group:
    """A group with `show` and `set`, for settings that exist once. `attribute` is their dotted path on the client."""
    group = click.Group(name, help=help_text)
    get_settings = attrgetter(attribute)

    @group.command(help=f"Show {subject}.")
    @json_option
    def show(as_json: bool) -> None:
        print_record(get_settings(get_client()).get(), as_json)

    @group.command("set", help=f"Change {subject}.\n\nWrite each change as FIELD=VALUE. A list is [a, b].")
    @_field_options
    @json_option
    def update(fields: tuple[str, ...], path: str | None, as_json: bool) -> None:
        values = _read_values(fields, path)
        if not values:
            raise click.UsageError("Give FIELD=VALUE, or a file with -f.")
        print_record(get_settings(get_client()).update(**values), as_json)

    return group


def _read_values(fields: tuple[str, ...], path: str | None) -> dict[str, Any]:
    """The file's fields, with the typed ones laid over them."""
    from_file = {key.strip().lower(): value for key, value in read_mapping(path).items()}
    return _deep_merge(from_file, parse_fields(fields))


def _means_personal(name: str, values: dict[str, Any]) -> bool:
    return split_ownership(name)[0] == PERSONAL or str(values.get("personal")).lower() in ("true", "yes", "on")


def _deep_merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _deep_merge(base.get(key), value) for key, value in changes.items()}


def _merge_with_current(current: Record, fields: tuple[str, ...], values: dict[str, Any]) -> dict[str, Any]:
    """The whole new value of every mapping in `_REPLACED_WHOLE` that the typed fields change by key."""
    names = {field.partition(".")[0].lower() for field in fields}.intersection(_REPLACED_WHOLE)
    merged = {name: _merge_patch(current.get(name), values[name]) for name in names}
    if any(field.lower().startswith("policy.label_values.") for field in fields):
        allowed = (current.get("policy") or {}).get("label_values")
        policy = lowercase_keys(values["policy"])
        merged["policy"] = policy | {"label_values": _merge_patch(allowed, lowercase_keys(policy["label_values"]))}
    return merged


def _merge_patch(current: Any, changes: Any) -> Any:
    """Like `_deep_merge`, except that None removes a key, as in a JSON merge patch."""
    if not isinstance(changes, dict):
        return changes
    if not isinstance(current, dict):
        current = {}
    merged = current | {key: _merge_patch(current.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in merged.items() if value is not None}
