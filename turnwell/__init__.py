"""Turnwell's client commands, and the readers of the files that people write. Nothing here needs Django."""

__version__ = "0.1.0"
