"""Turnwell's client: the Python SDK, the `turnwell` command, and the input formats that it shares with the portal.

    import turnwell

    client = turnwell.Client()
    workload = client.workloads.submit(project="llm", command="python train.py", resources={"gpus": 1}, code=".")
    client.workloads.wait(workload)

The names in `__all__` are public, and the modules are not. Start reading at `sdk/client.py` for the SDK, at `cli/` for
the command, and at `schema.py` for input validation. The modules in this folder are the ones that the portal imports
too. Researchers install this package by itself, so it must not import Django or any of the portal's apps.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from turnwell.errors import (
    Conflict,
    Expired,
    Forbidden,
    Invalid,
    NotFound,
    Refusal,
    Stale,
    TooLarge,
    TooMany,
    Unauthenticated,
    Unavailable,
    Unreachable,
    Unsuccessful,
)

__version__ = "0.1.0"
__all__ = [
    "Client",
    "Conflict",
    "Expired",
    "Forbidden",
    "Invalid",
    "NotFound",
    "Refusal",
    "Stale",
    "TooLarge",
    "TooMany",
    "Unauthenticated",
    "Unavailable",
    "Unreachable",
    "Unsuccessful",
    "records",
]

if TYPE_CHECKING:
    from turnwell import records
    from turnwell.sdk.client import Client
else:

    def __getattr__(name: str) -> object:
        """Imports the SDK on first use, so that the command line starts quickly."""
        if name == "records":
            return import_module("turnwell.records")
        if name == "Client":
            return import_module("turnwell.sdk.client").Client
        raise AttributeError(f"module 'turnwell' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
