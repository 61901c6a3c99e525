"""When somebody leaves: lists all that is theirs in every app, and hands it over or stops it.

Start at `belongings.py`, and then `services.py`. This package may read any app's models. It changes rows only through
the services of the app that owns them.
"""
