"""Whatever service a page reaches, a route of the API reaches too. Both are read from the code."""

import ast
import inspect
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from django.urls import get_resolver
from rest_framework.settings import api_settings

ROOT = Path(__file__).parents[3]
_BUTTONS = "It only says which buttons to show. A script tries, and is refused."
_LOGIN = "A person lets a terminal in from a browser, so that no token can make itself a login."
# Each is a function or a whole module, with why no route needs it.
FOR_BROWSERS_ONLY = {
    "tenants.services.passwords": "Passwords are for browsers. With a token, setting one would outlast that token.",
    "tenants.services.tokens.redeem_sign_in_link": "It starts a browser's session.",
    "tenants.services.logins.find_pending_login": _LOGIN,
    "tenants.services.logins.allow_login": _LOGIN,
    "tenants.services.secrets.store_form_secret": "It saves a form a step. A script calls secrets/ itself.",
    "experiments.services.control.actions_for": _BUTTONS,
    "experiments.services.control.make_check": "It previews an action on ticked rows. A script tries each one.",
    "experiments.registry.services.may_delete": _BUTTONS,
    "experiments.registry.services.may_delete_model": _BUTTONS,
    "quotas.services.loans.may_end_loan": _BUTTONS,
    "workloads.services.control.may_control": _BUTTONS,
}


def views(patterns, prefix=""):
    for each in patterns:
        route = prefix + str(each.pattern).removeprefix("^")
        yield from views(each.url_patterns, route) if hasattr(each, "url_patterns") else [(route, each)]


@cache
def definitions(module):
    """What each top-level name of one of our modules is made of."""
    path, found = Path(getattr(sys.modules.get(module), "__file__", None) or "/"), {}
    is_ours = path.is_relative_to(ROOT) and "site-packages" not in path.parts
    for node in ast.parse(path.read_text()).body if is_ours else ():
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                found |= {each.id: node for each in ast.walk(target) if isinstance(each, ast.Name)}
    return found


def address_of(thing):
    thing = inspect.unwrap(thing) if inspect.isroutine(thing) or hasattr(thing, "cache_info") else thing
    return (thing.__module__, thing.__name__) if inspect.isfunction(thing) or inspect.isclass(thing) else None


@cache
def named_in(module, name):
    scope, found = vars(sys.modules[module]), set()
    for node in ast.walk(definitions(module)[name]):
        if isinstance(node, ast.Name):
            found.add((module, node.id) if node.id in definitions(module) else address_of(scope.get(node.id)))
        elif isinstance(node, ast.Attribute) and isinstance(above := scope.get(ast.unparse(node.value)), ModuleType):
            found.add((above.__name__, node.attr))
    return {each for each in found if each and each[1] in definitions(each[0])}


def reached_from(things):
    found, left = set(), [each for each in map(address_of, things) if each and each[1] in definitions(each[0])]
    while left:
        if (each := left.pop()) not in found:
            found.add(each)
            left += named_in(*each)
    return {f"{module}.{name}" for module, name in found if _is_service(module, name)}


def _is_service(module, name):
    is_code = isinstance(definitions(module)[name], ast.FunctionDef | ast.ClassDef)
    return is_code and "services" in module.split(".") and not name.startswith("_")


def only_in_pages(without=""):
    routes = list(views(get_resolver().url_patterns))
    pages = [each for route, each in routes if not route.startswith("api/")]
    api = [each for route, each in routes if route.startswith("api/v1/") and not (without and without in route)]
    of_pages = reached_from(thing for each in pages for thing in (each.callback, *each.default_args.values()))
    bases = (base for each in api for base in each.callback.cls.__mro__)
    return of_pages - reached_from([*bases, api_settings.EXCEPTION_HANDLER])


def is_under(name, exemption):
    return f"{name}.".startswith(f"{exemption}.")


def test_every_service_of_the_pages_has_a_route():
    missing = only_in_pages()
    assert {name for name in missing if not any(is_under(name, each) for each in FOR_BROWSERS_ONLY)} == set()
    assert [each for each in FOR_BROWSERS_ONLY if not any(is_under(name, each) for name in missing)] == []


def test_a_route_that_is_taken_away_is_missed():
    assert "quotas.services.loans.end_loan" in only_in_pages(without="loans/") - only_in_pages()
    assert "workloads.services.catalog.delete_item" not in only_in_pages(without="presets/")  # others reach it
    assert "quotas.services.temporary.end_temporary_quota" in only_in_pages(without="temporary")
