"""Backups of the database and the portal's own files.

Start at `archive.py`, which is the file's format. `making.py` writes a backup, and `restoring.py` puts one back.
This package may import any app, but `archive.py` must work without Django's settings.
"""
