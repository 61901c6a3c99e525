"""Clusters, pools and their nodes, and who may use how much of them: quotas, loans, policies, prices and maintenance.

Start with `models/`, and then `scheduler/`, whose docstring walks through a scheduling cycle. Changes go through
`services/`. This app knows nothing of workloads: it may import `tenants`, `core` and `turnwell`, and tells the apps
above it what has changed through signals.
"""
