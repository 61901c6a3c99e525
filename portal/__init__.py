"""The Django project: settings, routes, the server's processes and commands, and the features that span the apps.

Start at `asgi.py` and `urls.py` for a request, or at `commands/` for a process. This is the top layer: it may import
every app, and no app imports it.
"""
