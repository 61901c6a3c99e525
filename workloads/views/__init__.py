"""The HTML views of workloads, and of the catalog, data, maintenance and namespaces that they use.

Start with `submit` and `workloads`. A view parses the request, calls a service or a selector, and renders a template
from templates/workloads. Views may import any other package of this app. Within the app only `urls` imports them.
"""
