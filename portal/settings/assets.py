from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]

# Holds templates/, static/ and examples/: inside the package in a wheel, and beside it in a checkout.
ASSETS = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent
