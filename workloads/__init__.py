"""Workloads: a request for GPUs, from its submission through approval and the queue to its attempts, logs and files.

Start with `specs/workloads.py` for what can be asked for, `services/submission.py` for how a request is accepted, and
`specs/states.py` for its life after that. The app may import `quotas`, `tenants`, `core` and `turnwell`. Its packages
form layers, which `pyproject.toml` lists, and the apps above it learn of changes through `signals.py`.
"""
