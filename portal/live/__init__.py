"""Lets live pages and clients wait for a change, instead of asking again and again.

A response can carry a version (`versions.py`) of the topics (`topics.py`) that its route shows (`routes.py`). A client
sends its versions to `changes/` (`views.py`). That request waits on the event loop (`asgi.py`), until the process's
hub (`hub.py`) finds one of them out of date. This package may import any app.
"""
