"""Shows whom a change affects before it is saved: makes the change, compares before and after, and rolls it back.

No service needs to know that it is being previewed. Start at `comparison.py`, which chooses the watchers; each
watcher has a module. API dry runs, the pages' middleware and the site file use them. This package may import every app.
"""
