"""Where attempts run: on Kubernetes, or as local processes.

Start with `protocol.py`, which is all that the rest of Turnwell knows of a backend, and `plans.py`, which is what a
backend is told. `agent/` runs beside every worker on both backends.

This is the lowest layer of `workloads`. It imports no Django, and from other apps only plain values and specs.
"""
