"""Reads the variables that `catalog.py` declares. NAME_FILE names a file that holds the value, and overrides NAME."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from django.core.exceptions import ImproperlyConfigured

from portal.settings.catalog import VARIABLES_BY_NAME
from portal.settings.parsers import InvalidValue

T = TypeVar("T")


class BadSetting(ImproperlyConfigured):
    """A variable that is missing or refused. `needs` says what it should hold, where that is known."""

    def __init__(self, name: str, problem: str, needs: str = "") -> None:
        super().__init__(f"{problem} It needs {needs}." if needs else problem)
        self.name = name
        self.problem = problem
        self.needs = needs


def read_variable(name: str, parse: Callable[[str], T], *, default: str | None = None) -> T:
    """`default` replaces the declared one, where the default depends on other settings."""
    variable = VARIABLES_BY_NAME[name]
    if default is None:
        default = variable.default_value
    text = _read_text(name) or default
    if text is None:
        raise BadSetting(name, f"{name} is not set.", variable.needs)
    try:
        return parse(text)
    except ValueError as error:
        # A library's error may quote the value. Only variables that hold no secret come without `needs`.
        is_safe_to_show = isinstance(error, InvalidValue) or not variable.needs
        problem = f"{name} is not valid. {error}" if is_safe_to_show else f"{name} is not valid."
        raise BadSetting(name, problem, variable.needs) from None


def _read_text(name: str) -> str:
    path = os.environ.get(f"{name}_FILE")
    if not path:
        return os.environ.get(name, "")
    try:
        return Path(path).read_text().strip()
    except (OSError, UnicodeError):
        raise BadSetting(name, f"{name}_FILE names {path}, which cannot be read as text.") from None
