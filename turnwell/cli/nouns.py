"""`list`, `show`, `set` and `delete`, alike for everything that the site file can hold."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import click

from turnwell.cli import prices as price_commands
from turnwell.cli.fields import as_mapping, merged
from turnwell.cli.files import FILE, read_mapping
from turnwell.cli.options import search_option
from turnwell.cli.output import json_option, place_of, print_facts, print_json, print_rows, say
from turnwell.cli.portal import client
from turnwell.errors import NotFound
from turnwell.references import bare_name

# The portal replaces these whole, so a change to one of their keys is laid over what is there.
_WHOLE = "env", "selector", "labels", "run_as", "fabric", "workload"
_SAVING = {"set": "Make one, or change it.", "change": "Change one.", "create": "Make one."}
_HOW = """

Fields are the site file's, written FIELD=VALUE. Dots lead into a mapping, a list is [a, b], and null clears a field.
"""

_name = click.argument("name")
_fields = click.argument("fields", nargs=-1, metavar="[FIELD=VALUE]...")
_file = click.option("-f", "--file", "path", type=FILE, help="The fields, as YAML; - is standard input.")


def add_commands(
    group: click.Group, noun: str, collection: str, columns: Mapping[str, Any], verbs: str = "list show set delete"
) -> click.Group:
    """`collection` is an attribute of the client. `change` is a `set` that cannot create."""
    wanted = verbs.split()
    shown = {heading: pick for heading, pick in {"NAME": "name", "TITLE": "title", **columns}.items() if pick}

    @click.command("list", help="List them.")
    @search_option
    @json_option
    def list_all(q: str | None, as_json: bool) -> None:
        rows = sorted(getattr(client(), collection).list(page_size=1000, q=q), key=lambda row: row["name"].lower())
        print_rows(rows, shown, as_json, "There are none that you can see.")

    @click.command(help="Show one in full.")
    @_name
    @json_option
    def show(name: str, as_json: bool) -> None:
        print_facts(getattr(client(), collection).get(name), as_json)

    def saving(verb: str, about: str) -> click.Command:
        @click.command("create" if verb == "create" else "set", help=about + _HOW)
        @_name
        @_fields
        @_file
        @click.option(
            "--move", is_flag=True, hidden="IN" not in shown, help="Move it to the project or department that is given."
        )
        @json_option
        def save(name: str, fields: tuple[str, ...], path: str | None, move: bool, as_json: bool) -> None:
            from turnwell.sdk.resources import Owned, key_in_place  # slow to import

            values, things = _values(fields, path), getattr(client(), collection)
            if str(values.pop("name", bare_name(name))).lower() != bare_name(name).lower():
                if "rename" in group.commands:
                    raise click.UsageError(f"To change a name, use `turnwell {group.name} rename OLD NEW`.")
                raise click.UsageError("A name never changes. Change the title instead.")
            key = key_in_place(name, values) if isinstance(things, Owned) and not move else name
            try:
                present = verb != "create" and things.get(key)
            except NotFound as missing:
                if verb == "change":
                    making = f" `turnwell {group.name} create {name}` makes it." * ("create" in wanted)
                    raise NotFound(missing.detail + making) from None
                if move or (key == name and "." in name):
                    raise
                present = None
            if not present:
                row = things.create(name=bare_name(name), **values)
            else:
                dotted = {field.partition(".")[0].lower() for field in fields}.intersection(_WHOLE)
                whole = {field: merged(present.get(field), values[field]) for field in dotted}
                change = things.move if move and isinstance(things, Owned) else things.update
                row = change(present if whole else key, **values | whole)
            if as_json:
                print_json(row)
                return
            say(f"{noun.capitalize()} {row['name']} is {'saved' if present else 'made'}.")
            if row.get("secret"):
                say(f"Its secret, which cannot be shown again: {row['secret']}")

        return save

    @click.command(help="Delete one.")
    @_name
    def delete(name: str) -> None:
        getattr(client(), collection).delete(name)
        say(f"{noun.capitalize()} {name} is deleted.")

    for verb in wanted:
        group.add_command({"list": list_all, "show": show, "delete": delete}.get(verb) or saving(verb, _SAVING[verb]))
    return group


def setting(name: str, about: str, attribute: str) -> click.Group:
    """For what there is one of. `attribute` leads from the client to it."""
    group = click.Group(name, help=about)

    @group.command(help="Show the settings.")
    @json_option
    def show(as_json: bool) -> None:
        print_facts(attrgetter(attribute)(client()).get(), as_json)

    @group.command("set", help="Change some, written FIELD=VALUE. A list is [a, b].")
    @_fields
    @_file
    @json_option
    def change(fields: tuple[str, ...], path: str | None, as_json: bool) -> None:
        if not (values := _values(fields, path)):
            raise click.UsageError("Give FIELD=VALUE, or a file with -f.")
        print_facts(attrgetter(attribute)(client()).update(**values), as_json)

    return group


def _values(fields: tuple[str, ...], path: str | None) -> dict[str, Any]:
    def laid_over(under: Any, over: Any) -> Any:
        if not (isinstance(under, dict) and isinstance(over, dict)):
            return over
        return under | {key: laid_over(under.get(key), value) for key, value in over.items()}

    return laid_over({key.strip().lower(): value for key, value in read_mapping(path).items()}, as_mapping(fields))


def _group(noun: str, about: str, columns: Mapping[str, Any], verbs: str = "list show set delete") -> click.Group:
    return add_commands(click.Group(noun, help=about), noun, f"{noun}s", columns, verbs)


def _guarantees(row: Any) -> str | None:
    return ", ".join(f"{pool} {quota['guaranteed']}" for pool, quota in row["quota"].items()) or None


def _state(row: Any) -> str | None:
    return "archived" if row.get("archived") else None


def _pairs(mapping: Mapping[str, str]) -> str | None:
    return ",".join(f"{key}={value}" for key, value in mapping.items()) or None


_KEPT = "list show create change"  # with no `set` that creates, so that a slip in a name does not make another
provider = _group(
    "provider", "Identity providers, for SSO.", {"KIND": "kind", "DOMAINS": lambda row: " ".join(row["domains"])}
)


@provider.command()
@_name
def check(name: str) -> None:
    """Call it, and say what was found."""
    say(client().providers.check(name))


prices = setting("prices", "The currency, and each pool's price over time.", "prices")
for command in price_commands.COMMANDS:
    prices.add_command(command)

CATALOG = [
    _group("environment", "Images, with their defaults.", {"IN": place_of, "IMAGE": "image"}),
    _group("preset", "Sizes for a worker.", {"IN": place_of, "GPUS": "gpus", "CPU": "cpu", "MEMORY": "memory"}),
    _group("template", "Requests to start from.", {"IN": place_of, "SETS": lambda row: ", ".join(row["workload"])}),
]
ORGANISATION = [
    _group(
        "department",
        "Departments, with their quotas and rules.",
        {"PARENT": "parent", "GUARANTEED": _guarantees, "STATE": _state},
        _KEPT,
    ),
    _group(
        "project",
        "Projects, with their quotas and rules.",
        {"DEPARTMENT": "department", "GUARANTEED": _guarantees, "STATE": _state},
        _KEPT,
    ),
    _group(
        "pool",
        "Pools of nodes.",
        {"CLUSTER": "cluster", "SELECTOR": lambda row: _pairs(row["selector"]), "STATE": _state},
        _KEPT,
    ),
    _group("cluster", "Kubernetes clusters.", {"CONTEXT": "context", "TROUBLE": "trouble"}, _KEPT),
    setting("policy", "The whole site's policy.", "policy"),
    prices,
]
ACCESS = [
    provider,
    setting("access", "From where, and how, people sign in.", "access"),
    setting("outbound", "Which internal addresses the portal may call.", "outbound"),
]
