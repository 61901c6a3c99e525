"""Finds the folder that holds templates/, static/ and examples/."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]

# A wheel has them inside the package, and a checkout beside it.
ASSETS = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent
