"""The REST API of this app, with one module for each resource. `quotas/urls.py` has the routes.

A view parses a spec, calls a service or a selector, and serializes the result. It never imports `quotas.views`.
"""
